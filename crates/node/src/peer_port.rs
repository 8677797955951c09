//! Both ends of the connections between nodes. No byte of Raft or of the control plane passes before the handshake.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use ferrymq_access::Guard;
use ferrymq_control::Dial;
use ferrymq_net::Admission;
use ferrymq_net::dial::over_tls;
use ferrymq_net::tls::{Acceptor, Connector, Reloading};
use ferrymq_raft::{Dialer, peer_endpoint, peer_server};
use futures::FutureExt;
use tokio::net::TcpListener;
use tonic::service::Routes;

use crate::settings::Peer;

#[derive(Clone)]
pub struct PeerPort {
    acceptor: Arc<Reloading<Acceptor>>,
    /// It is `None` if the nodes speak plain text.
    connector: Option<Arc<Reloading<Connector>>>,
}

fn explain(cause: io::Error) -> String {
    format!("the handshake has failed; do both ends have the same peer credential? ({cause})")
}

impl PeerPort {
    pub fn new(peer: &Peer, needs_tls: bool) -> anyhow::Result<Self> {
        fn follow<T: Clone + Send + Sync + 'static>(
            peer: &Peer,
            pick: fn((Acceptor, Connector)) -> T,
        ) -> anyhow::Result<Arc<Reloading<T>>> {
            let (files, peer) = (peer.files(), peer.clone());
            Reloading::new(files, move || peer.load().map(pick)).context("cannot use the peer credential")
        }
        let connector = (needs_tls || *peer != Peer::None).then(|| follow(peer, |ends| ends.1)).transpose()?;
        Ok(Self { acceptor: follow(peer, |ends| ends.0)?, connector })
    }

    pub async fn keep_reloading(&self) -> Infallible {
        let Some(connector) = self.connector.clone() else { return std::future::pending().await };
        futures::future::join(self.acceptor.clone().keep_reloading(), connector.keep_reloading()).await.0
    }

    /// The channels of Raft connect when they are first used.
    pub fn dialer(&self) -> Dialer {
        match self.connector.clone() {
            None => Arc::new(|endpoint| endpoint.connect_lazy()),
            Some(tls) => Arc::new(move |endpoint| {
                let tls = tls.clone();
                endpoint.connect_with_connector_lazy(over_tls(move || tls.get(), explain))
            }),
        }
    }

    /// The channels of the control plane and of the admin API connect at once, so that a failure shows.
    pub fn control_dialer(&self) -> Arc<Dial> {
        let tls = self.connector.clone();
        let dial = move |address: &str| {
            let (endpoint, tls) = (peer_endpoint(address), tls.clone());
            let connected = async {
                match tls {
                    None => endpoint?.connect().await,
                    Some(tls) => endpoint?.connect_with_connector(over_tls(move || tls.get(), explain)).await,
                }
            };
            connected.boxed()
        };
        Arc::new(dial)
    }

    /// The listener is shared, because the routes grow once the broker has started.
    pub async fn serve(self, listener: Arc<TcpListener>, guard: Arc<Guard>, routes: Routes) -> anyhow::Result<()> {
        let needs_tls = self.connector.is_some();
        let admit = move |address: SocketAddr, ended: io::Result<bool>| {
            let cause = match ended {
                Ok(is_encrypted) if is_encrypted || !needs_tls => return Some(()),
                Ok(_) => "it has shown no peer credential".to_owned(),
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => explain(cause),
                // A probe, or a peer that checks whether this process is alive, closes without a word.
                Err(_) => return None,
            };
            guard.log_refused_connection(address, "connect as a peer", &cause);
            None
        };
        let admission = Admission::new(ferrymq_net::INTERNAL_CONNECTIONS_MAX, Default::default(), Some(self.acceptor));
        let served = peer_server()
            .add_routes(routes)
            .serve_with_incoming(ferrymq_net::internal_connections(listener, admission, admit));
        served.await.context("the peer port has failed")
    }
}
