//! What a node needs before it listens where others can reach it.

use std::net::IpAddr;

use anyhow::{anyhow, bail};
use ferrymq_broker::Anonymous;

use super::{Peer, Report, Role, Settings};

const PEER_FIX: &str = "a peer credential: run `openssl rand -hex 32 > peer.secret`, give every node that file, and \
                        pass --set peer.secret_file=peer.secret";
const USERS_FIX: &str = "users: run `openssl rand -hex 16 > admin.secret`, and pass --set auth.admin_key=admin \
                         --set auth.admin_secret_file=admin.secret; or pass --allow-anonymous, to let anyone do anything";
const NOBODY: &str = "allow_anonymous is false, so nobody can sign in unless this node joins a cluster that has users; \
                      set auth.admin_key and auth.admin_secret_file";

impl Settings {
    fn exposed_at(&self) -> Option<IpAddr> {
        self.listeners.iter().map(|listener| listener.listen).find(|ip| !ip.to_canonical().is_loopback())
    }

    pub fn anonymous(&self) -> Anonymous {
        match self.security.allow_anonymous {
            Some(true) => Anonymous::Always,
            None if self.exposed_at().is_none() => Anonymous::UntilThereAreUsers,
            Some(false) | None => Anonymous::Never,
        }
    }

    /// Why the node cannot go on, if it turns out to have no users.
    pub fn lack_of_users(&self) -> Option<anyhow::Error> {
        let ip =
            self.exposed_at().filter(|_| self.security.allow_anonymous.is_none() && self.security.admin.is_none())?;
        Some(anyhow!("listening on {ip} needs {USERS_FIX}"))
    }

    /// Whether data that exists holds users shows only once the node has caught up. It lets nobody in until then.
    pub fn check_exposure(&self, report: &mut Report) -> anyhow::Result<()> {
        let mut files = std::fs::read_dir(&self.data_dir).into_iter().flatten().flatten();
        let has_data = self.role == Role::Broker && files.any(|file| file.file_name() != "lost+found");
        if self.security.allow_anonymous == Some(false) && self.security.admin.is_none() && !has_data {
            report.warnings.push(NOBODY.to_owned());
        }
        let Some(ip) = self.exposed_at() else { return Ok(()) };
        match (self.security.peer == Peer::None, self.lack_of_users().filter(|_| !has_data)) {
            (true, Some(_)) => bail!("listening on {ip} needs {PEER_FIX}. It also needs {USERS_FIX}"),
            (true, None) => bail!("listening on {ip} needs {PEER_FIX}"),
            (false, lack) => lack.map_or(Ok(()), Err),
        }
    }
}
