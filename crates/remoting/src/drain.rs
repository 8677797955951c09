//! Moves the clients of a stopping node off the broker ports, at a moment when they have no request in flight.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_net::Listener;
use ferrymq_wire::{Connection, Frame, Hook, Language, Server, request, response};
use tokio::time::{Instant, sleep};

/// How long a busy connection may wait for a quiet moment.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a client that lands on this node again is served. Java fails a request that is sent away twice.
const STAY: Duration = Duration::from_secs(1);
/// The version of Java 5.3.2. Earlier clients take GO_AWAY for a failure, or mishandle it.
const GO_AWAY_SINCE: i32 = 476;
const REMARK: &str = "this node is stopping";

pub(crate) async fn move_clients_off(listener: &Listener, servers: &[Server]) -> Infallible {
    listener.shutdown.drain.cancelled().await;
    let mut opened_by = Instant::now();
    loop {
        servers.iter().for_each(|server| server.retire_connections(opened_by, PATIENCE));
        opened_by = Instant::now();
        sleep(STAY).await;
    }
}

/// A hook that brings about the quiet moment that a retiring connection waits for.
pub(crate) struct SendAway {
    pub has_group_address: bool,
}

impl Hook for SendAway {
    fn before(&self, connection: &Connection, request: &Frame) -> Result<(), Frame> {
        // The client dials the same address again, and repeats the request there.
        let code = if self.has_group_address && request.language == Language::Java && request.version >= GO_AWAY_SINCE {
            response::GO_AWAY
        // After an error a consumer pauses. Otherwise the reset would hit its next poll, which Go waits out for 30 s.
        } else if matches!(request.code, request::PULL_MESSAGE | request::LITE_PULL_MESSAGE | request::POP_MESSAGE) {
            response::SERVICE_NOT_AVAILABLE
        } else {
            return Ok(());
        };
        connection.spare();
        if connection.is_retiring() && !request.flags.is_oneway() { Err(Frame::error(code, REMARK)) } else { Ok(()) }
    }
}
