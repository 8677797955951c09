//! Connections with TLS, whose streams have buffers of their own.

use ferrymq_net::Admission;
use ferrymq_net::flow::Flow;
use ferrymq_net::tls::{Acceptor, Certificate, Connector, Reloading, Trust};
use ferrymq_wire::{CloseReason, Connection, ConnectionOptions, Frame, Router, connect_over};
use futures::future::try_join_all;
use tokio::net::TcpStream;

use crate::loopback::{Fixture, HOLD, PATIENCE, echo, next, router, soon};

async fn start(router: Router) -> Fixture {
    let load = || Acceptor::new(&Certificate::self_signed(vec!["localhost".into()])?, None);
    Fixture::with_admission(
        router,
        Admission::new(10, Flow::default(), Some(Reloading::new(Vec::new(), load).unwrap())),
    )
    .await
}

async fn client(fixture: &Fixture) -> Connection {
    let (connector, socket) = (Connector::new(Trust::Anyone, None).unwrap(), TcpStream::connect(fixture.address).await);
    let stream = soon(connector.connect(socket.unwrap(), "localhost")).await.unwrap();
    connect_over(stream, Router::new(), ConnectionOptions::default()).unwrap()
}

#[tokio::test]
async fn one_port_answers_pipelined_calls_with_tls_and_without() {
    let mut fixture = start(router(1).0).await;
    // Around the size of a record, and more in all than the sockets hold.
    let sizes = [0, 1, 100, 16_300, 16_384, 70_000, 1 << 20].repeat(10);
    let bodies = Vec::from_iter(sizes.into_iter().zip(0..).map(|(size, byte)| vec![byte; size]));
    for is_encrypted in [true, false] {
        let client = if is_encrypted { client(&fixture).await } else { fixture.client().await };
        let calls = bodies.iter().map(|body| client.start_call(echo("").with_body(body.clone()), PATIENCE).unwrap());
        assert!(try_join_all(calls).await.unwrap().iter().map(|answer| &answer.body).eq(&bodies));
        assert_eq!(next(&mut fixture.accepted).await.is_encrypted(), is_encrypted);
    }
}

#[tokio::test]
async fn one_way_requests_sent_just_before_a_close_are_all_handled() {
    // With a limit of one, the server has stopped reading by then, and it is the server that closes.
    for held_max in [1000, 1] {
        let (router, mut held) = router(held_max);
        let mut fixture = start(router).await;
        let client = client(&fixture).await;
        (0..500).for_each(|_| client.oneway(Frame::request(HOLD)).unwrap());
        client.close();
        soon(client.closed()).await;
        let _first = next(&mut held).await;
        if held_max == 1 {
            fixture.server.close_connections();
        }
        next(&mut fixture.closed).await;
        assert_eq!(held.len(), 499);
    }
}

#[tokio::test]
async fn a_broken_handshake_closes_its_connection_and_no_other() {
    let mut fixture = start(router(1).0).await;
    let (client, mut peer) = (client(&fixture).await, fixture.raw_client().await);
    peer.write(b"\x16\x03\x01\x00\x04\x01\x00\x00\x00").await;
    assert!(matches!(next(&mut fixture.closed).await, CloseReason::Tls(_)));
    assert_eq!(client.call(echo("fine"), PATIENCE).await.unwrap().body, "fine");
}
