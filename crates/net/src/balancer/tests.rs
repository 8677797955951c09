//! A balancer between real sockets on loopback.

use std::future::ready;
use std::io::ErrorKind;
use std::net::SocketAddr;

use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use super::*;

const PATIENCE: Duration = Duration::from_secs(20);

/// A balancer in front of three listeners that share a port.
struct Group {
    address: SocketAddr,
    nodes: Vec<TcpListener>,
    ready_nodes: watch::Sender<Vec<IpAddr>>,
}

impl Group {
    async fn start(node_close: NodeClose, hold: Duration) -> Self {
        let listener = TcpListener::bind("127.77.250.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut nodes = Vec::new();
        for host in 2..=4 {
            nodes.push(TcpListener::bind(SocketAddr::from(([127, 77, 250, host], address.port()))).await.unwrap());
        }
        let (sender, receiver) = watch::channel(Vec::new());
        let ready_nodes = move || ready(receiver.borrow().clone());
        tokio::spawn(Balancer { ready_nodes, port: address.port(), node_close, hold }.serve(listener));
        Self { address, nodes, ready_nodes: sender }
    }

    fn set_ready(&self, indexes: &[usize]) {
        self.ready_nodes.send_replace(indexes.iter().map(|&it| self.nodes[it].local_addr().unwrap().ip()).collect());
    }

    /// Both ends of a new connection, which must arrive at `self.nodes[index]`.
    async fn connect(&self, index: usize) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.address).await.unwrap();
        (client, self.accept(index).await)
    }

    async fn accept(&self, index: usize) -> TcpStream {
        timeout(PATIENCE, self.nodes[index].accept()).await.expect("the connection went elsewhere").unwrap().0
    }
}

async fn connection(node_close: NodeClose) -> (TcpStream, TcpStream) {
    let group = Group::start(node_close, PATIENCE).await;
    group.set_ready(&[0]);
    group.connect(0).await
}

async fn read_to_end(stream: &mut TcpStream) -> Result<Vec<u8>, ErrorKind> {
    let mut bytes = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.unwrap().map_err(|error| error.kind())?;
    Ok(bytes)
}

async fn assert_carries(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_u32(42).await.unwrap();
    assert_eq!(timeout(PATIENCE, to.read_u32()).await.unwrap().unwrap(), 42);
}

fn large_payload() -> Vec<u8> {
    (0..1_000_000_u32).flat_map(u32::to_le_bytes).collect()
}

#[tokio::test]
async fn the_preferred_node_gets_new_connections() {
    let group = Group::start(NodeClose::Reset, PATIENCE).await;
    group.set_ready(&[2, 1, 0]);
    let (mut client, mut node) = group.connect(2).await;
    assert_carries(&mut client, &mut node).await;

    group.set_ready(&[1]);
    let (mut second_client, mut second_node) = group.connect(1).await;
    assert_carries(&mut second_client, &mut second_node).await;
    // A node that drains is unready, and keeps its connections.
    assert_carries(&mut node, &mut client).await;
}

#[tokio::test]
async fn a_dead_leader_is_passed_over() {
    let mut group = Group::start(NodeClose::Reset, PATIENCE).await;
    group.set_ready(&[2, 1]);
    group.nodes.pop();
    let (mut client, mut node) = group.connect(1).await;
    assert_carries(&mut client, &mut node).await;
}

#[tokio::test]
async fn a_connection_is_held_until_a_node_is_ready() {
    let group = Group::start(NodeClose::Reset, PATIENCE).await;
    group.set_ready(&[]);
    let mut client = TcpStream::connect(group.address).await.unwrap();
    client.write_u8(7).await.unwrap();
    assert!(timeout(5 * RETRY_INTERVAL, client.read_u8()).await.is_err(), "the connection was not held");

    group.set_ready(&[2]);
    assert_eq!(group.accept(2).await.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn a_connection_is_reset_when_the_hold_ends() {
    let group = Group::start(NodeClose::Reset, Duration::from_millis(200)).await;
    let mut client = TcpStream::connect(group.address).await.unwrap();
    assert_eq!(read_to_end(&mut client).await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn a_node_that_closes_resets_its_client() {
    let (mut client, mut node) = connection(NodeClose::Reset).await;
    assert_carries(&mut client, &mut node).await;
    drop(node);
    assert_eq!(read_to_end(&mut client).await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn an_answer_that_ends_with_a_close_arrives_whole() {
    let (mut client, mut node) = connection(NodeClose::Forward).await;
    tokio::spawn(async move { node.write_all(&large_payload()).await.unwrap() });
    assert!(read_to_end(&mut client).await == Ok(large_payload()));
}

#[tokio::test]
async fn a_client_that_has_finished_sending_gets_its_answer() {
    let (mut client, mut node) = connection(NodeClose::Reset).await;
    tokio::spawn(async move {
        let request = read_to_end(&mut node).await.unwrap();
        node.write_all(&request).await.unwrap();
    });
    client.write_all(&large_payload()).await.unwrap();
    client.shutdown().await.unwrap();
    assert!(read_to_end(&mut client).await == Ok(large_payload()));
}

#[tokio::test]
async fn a_client_that_dies_is_closed_on_the_node() {
    let (mut client, mut node) = connection(NodeClose::Reset).await;
    assert_carries(&mut client, &mut node).await;
    client.set_zero_linger().unwrap();
    drop(client);
    assert_eq!(read_to_end(&mut node).await, Ok(Vec::new()));
}
