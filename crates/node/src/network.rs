//! What every connection to a node passes: the connection limits, TLS and the guard.
//!
//! It outlasts the node's instances, so that a restart within the process keeps the users, the quotas and a self-signed
//! certificate.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ferrymq_access::{Guard, GuardOptions};
use ferrymq_control::{Control, OwnGroup};
use ferrymq_model::budget::Budget;
use ferrymq_net::Admission;
use ferrymq_net::flow::Flow;
use ferrymq_net::tls::{Acceptor, Certificate, ClientCertificates, Reloading, Roots};

use crate::PeerPort;
use crate::settings::{Peer, Settings};

#[derive(Clone)]
pub struct Network {
    pub guard: Arc<Guard>,
    /// The limits that all client ports share.
    pub clients: Admission,
    pub http: Admission,
    pub peers: PeerPort,
    /// The hosts that routes name, which are the only ones that a browser may use without credentials.
    pub hosts: Arc<[String]>,
    tls: Arc<Reloading<Acceptor>>,
}

impl Network {
    /// Reads every file that the settings name.
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let Settings { security, limits, .. } = settings;
        let admin = security.admin.as_ref().map(|(key, secret)| anyhow::Ok((key.clone(), secret.read()?)));
        let guard = Guard::new(GuardOptions {
            cluster: settings.cluster.clone(),
            anonymous: settings.anonymous(),
            admin: admin.transpose().context("cannot use auth.admin_secret_file")?,
            needs_tls: security.needs_tls,
            has_open_routes: security.has_open_routes,
        });
        let tls = acceptor(settings).context("cannot use tls.certificate, tls.key and tls.client_ca")?;
        let peers = PeerPort::new(&security.peer, security.needs_tls)?;
        if let (Some(clients), Peer::Certificate { authority, .. }) = (&security.client_ca, &security.peer) {
            ensure!(
                !Roots::load(clients)?.overlap(&Roots::load(authority)?),
                "peer.ca and tls.client_ca share an authority, so any client could pose as a node; give the nodes their own"
            );
        }
        let [requests, responses] = [limits.request_memory, limits.response_memory].map(Budget::new);
        let flow = Flow { requests, responses, patience: limits.patience, ..Flow::default() };
        let clients = Admission::new(limits.connections, flow, Some(tls.clone()));
        let http = Admission::new(ferrymq_net::INTERNAL_CONNECTIONS_MAX, Flow::default(), Some(tls.clone()));
        Ok(Self { guard, clients, http, peers, hosts: hosts(settings).into(), tls })
    }

    /// Makes the control plane of a node, which has a group unless its role is `name`.
    pub fn control(&self, group: Option<Arc<dyn OwnGroup>>) -> Arc<Control> {
        Control::new(group, self.peers.control_dialer(), self.guard.directory().clone())
    }

    /// Follows changes to the files of certificates and of the peer credential.
    pub async fn keep_reloading(&self) -> Infallible {
        tokio::select! {
            never = self.tls.clone().keep_reloading() => never,
            never = self.peers.keep_reloading() => never,
        }
    }

    /// Tells the guard the name of every cluster that the control plane knows, so that it protects their reply topics.
    pub async fn keep_adding_clusters(&self, control: &Control) -> Infallible {
        let mut changes = control.changes();
        loop {
            control.clusters().iter().for_each(|cluster| self.guard.add_cluster(cluster));
            // The sender lives in `control`, so the wait does not fail.
            _ = changes.changed().await;
        }
    }
}

fn hosts(settings: &Settings) -> Vec<String> {
    let hosts = settings.listeners.iter().flat_map(|it| [&it.advertise].into_iter().chain(&it.group_address));
    Vec::from_iter(BTreeSet::from_iter(hosts.cloned()))
}

fn acceptor(settings: &Settings) -> io::Result<Arc<Reloading<Acceptor>>> {
    let (security, hosts) = (settings.security.clone(), hosts(settings));
    let files = security.certificate.iter().flat_map(|files| [&files.chain, &files.key]).chain(&security.client_ca);
    Reloading::new(files.cloned().collect(), move || {
        let own =
            security.certificate.as_ref().map_or_else(|| Certificate::self_signed(hosts.clone()), Certificate::load)?;
        let (roots, are_required) = (security.client_ca.as_deref().map(Roots::load), security.needs_client_certificate);
        Acceptor::new(&own, roots.transpose()?.map(|roots| ClientCertificates { roots, are_required }))
    })
}
