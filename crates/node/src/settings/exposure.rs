//! Keeps a node that other hosts can reach from starting without a peer credential and without users.

use std::net::IpAddr;

use anyhow::{anyhow, bail};
use ferrymq_access::Anonymous;

use super::{Peer, Report, Role, Settings};

const PEER_FIX: &str = "a peer credential: run `openssl rand -hex 32 > peer.secret`, give every node that file, and \
                        pass --set peer.secret_file=peer.secret";
const USERS_FIX: &str = "users: run `openssl rand -hex 16 > admin.secret`, and pass --set auth.admin_key=admin \
                         --set auth.admin_secret_file=admin.secret; or pass --allow-anonymous, to let anyone do anything";
const NOBODY: &str = "allow_anonymous is false, so nobody can sign in unless this node joins a cluster that has users; \
                      set auth.admin_key and auth.admin_secret_file";

/// What a name resolves to can change, and can differ from host to host, so the only name that counts is `localhost`.
fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

impl Settings {
    fn open_listener(&self) -> Option<String> {
        let ip = self.listeners.iter().map(|listener| listener.listen).find(|ip| !ip.to_canonical().is_loopback())?;
        Some(format!("listening on {ip}"))
    }

    /// Names the setting that lets other hosts reach the peer port. A proxy or a tunnel can lead them to a port on loopback.
    fn peer_exposure(&self) -> Option<String> {
        let is_remote = |address: &&String| address.rsplit_once(':').is_some_and(|(host, _)| !is_loopback(host));
        let own = self.peers.get(&self.node_id).filter(is_remote);
        self.open_listener().or_else(|| Some(format!("the peer address {}, which is not loopback,", own?)))
    }

    /// Names the setting that lets other hosts reach a client port.
    fn exposure(&self) -> Option<String> {
        let mut hosts = self.listeners.iter().flat_map(|listener| {
            let group = listener.group_address.iter().map(|host| (listener.key("group_address"), host));
            group.chain([(listener.key("advertise"), &listener.advertise)])
        });
        self.open_listener().or_else(|| {
            let (key, host) = hosts.find(|(_, host)| !is_loopback(host))?;
            Some(format!("{key} {host}, which is not loopback,"))
        })
    }

    pub fn anonymous(&self) -> Anonymous {
        match self.security.allow_anonymous {
            Some(true) => Anonymous::Always,
            None if self.exposure().is_none() => Anonymous::UntilThereAreUsers,
            Some(false) | None => Anonymous::Never,
        }
    }

    /// The error with which the node must stop if it turns out to have no users.
    pub fn lack_of_users(&self) -> Option<anyhow::Error> {
        let exposure =
            self.exposure().filter(|_| self.security.allow_anonymous.is_none() && self.security.admin.is_none())?;
        Some(anyhow!("{exposure} needs {USERS_FIX}"))
    }

    /// A node that has data passes without users, because only catching up shows whether that data holds any. It lets
    /// nobody in until then.
    pub fn check_exposure(&self, report: &mut Report) -> anyhow::Result<()> {
        let mut files = std::fs::read_dir(&self.data_dir).into_iter().flatten().flatten();
        let has_data = self.role == Role::Broker && files.any(|file| file.file_name() != "lost+found");
        if self.security.allow_anonymous == Some(false) && self.security.admin.is_none() && !has_data {
            report.warnings.push(NOBODY.to_owned());
        }
        let open_peer_port = self.peer_exposure().filter(|_| self.security.peer == Peer::None);
        match (open_peer_port, self.lack_of_users().filter(|_| !has_data)) {
            (Some(exposure), Some(_)) => bail!("{exposure} needs {PEER_FIX}. It also needs {USERS_FIX}"),
            (Some(exposure), None) => bail!("{exposure} needs {PEER_FIX}"),
            (None, lack) => lack.map_or(Ok(()), Err),
        }
    }
}
