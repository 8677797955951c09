//! The port on which one node serves one other, so that each direction can be cut alone.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ferrymq_proto::raft::Envelope;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::{InterceptorLayer, Routes};

const BUFFER_LEN: usize = 64 << 10;
/// A slow link carries this many bytes on each connection, and then pauses.
const SLOW_STEP: (usize, Duration) = (1 << 10, Duration::from_millis(60));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Open,
    /// Each connection carries about 16 KiB a second.
    Slow,
    /// Bytes wait, and arrive late if their connection outlasts the cut.
    Silent,
    /// Connections are closed and refused, as if the process were dead.
    Refusing,
}

pub struct Link {
    /// Bound but not listening: it refuses connections, and keeps the port from others while the node is down.
    reservation: TcpSocket,
    state: watch::Sender<LinkState>,
    calls: AtomicUsize,
}

impl Link {
    pub fn new() -> Self {
        let reservation = TcpSocket::new_v4().unwrap();
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        // Only now, or the port could be one that another link has.
        reservation.set_reuseport(true).unwrap();
        Self { reservation, state: watch::Sender::new(LinkState::Open), calls: AtomicUsize::new(0) }
    }

    pub fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    pub fn set(&self, state: LinkState) {
        self.state.send_replace(state);
    }

    /// How many calls have arrived, greetings apart. Between two followers, each is a request for a vote or a pre-vote.
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    pub async fn serve(self: Arc<Self>, routes: Routes) {
        let (connections, incoming) = mpsc::unbounded_channel();
        let link = self.clone();
        let count = InterceptorLayer::new(move |request: tonic::Request<()>| {
            let envelope = request.metadata().get_bin("ferrymq-envelope-bin").unwrap().to_bytes().unwrap();
            link.calls.fetch_add((Envelope::decode(envelope).unwrap().recipient != 0).into(), Ordering::Relaxed);
            Ok(request)
        });
        let server = ferrymq_raft::peer_server().layer(count).add_routes(routes);
        tokio::spawn(server.serve_with_incoming(UnboundedReceiverStream::new(incoming)));
        let mut state = self.state.subscribe();
        while state.wait_for(|&state| state != LinkState::Refusing).await.is_ok() {
            tokio::select! {
                () = self.listen(&connections) => {}
                _ = state.wait_for(|&state| state == LinkState::Refusing) => {}
            }
        }
    }

    async fn listen(self: &Arc<Self>, connections: &mpsc::UnboundedSender<io::Result<DuplexStream>>) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).unwrap();
        socket.bind(self.address()).unwrap();
        let listener = socket.listen(128).unwrap();
        let mut carriers = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            let (near, far) = tokio::io::duplex(BUFFER_LEN);
            let _ = connections.send(Ok(far));
            carriers.spawn(self.clone().carry(client, near));
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, server: DuplexStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), tokio::io::split(server));
        tokio::select! {
            end = self.copy(from_client, to_server) => end,
            end = self.copy(from_server, to_client) => end,
        }
    }

    async fn copy(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        let (mut buffer, mut state) = (vec![0; BUFFER_LEN], self.state.subscribe());
        loop {
            let is_slow = *state.borrow() == LinkState::Slow;
            let read = from.read(&mut buffer[..if is_slow { SLOW_STEP.0 } else { BUFFER_LEN }]).await;
            if is_slow && read.as_ref().is_ok_and(|&len| len == SLOW_STEP.0) {
                tokio::time::sleep(SLOW_STEP.1).await;
            }
            let _ = state.wait_for(|&state| matches!(state, LinkState::Open | LinkState::Slow)).await;
            match read? {
                0 => return Ok(()),
                len => to.write_all(&buffer[..len]).await?,
            }
        }
    }
}
