//! Asks a node for its role over its health port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use ferrymq_admin::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::roster::Role;

const TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_LEN_MAX: u64 = 64 << 10;

pub async fn role(address: SocketAddr) -> Role {
    match timeout(TIMEOUT, status(address)).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(Status { ready: true, leader: true, term, .. }) => Role::Leader { term },
        Ok(Status { ready: true, .. }) => Role::Follower,
        Ok(Status { reason, .. }) => Role::Unready { reason: reason.unwrap_or_else(|| "not ready".to_owned()) },
        Err(error) => Role::Unready { reason: format!("no health answer from {address}: {error}") },
    }
}

async fn status(address: SocketAddr) -> anyhow::Result<Status> {
    let mut stream = TcpStream::connect(address).await?;
    // In HTTP/1.0 the body is never chunked, and ends with the connection.
    stream.write_all(b"GET /health/live HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    stream.take(RESPONSE_LEN_MAX).read_to_string(&mut response).await?;
    let (_, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    Ok(serde_json::from_str(body)?)
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::Arc;

    use ferrymq_access::Guard;
    use ferrymq_admin::{Metrics, Node};
    use tokio::net::TcpListener;

    use super::*;

    struct Fixed(Status, Arc<Guard>);

    impl Node for Fixed {
        fn guard(&self) -> &Arc<Guard> {
            &self.1
        }

        fn status(&self) -> Status {
            self.0.clone()
        }

        async fn metrics(&self) -> Metrics {
            Metrics::default()
        }
    }

    pub async fn always_answer(status: Status) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(ferrymq_admin::serve(
            listener,
            Default::default(),
            Arc::new(Fixed(status, Guard::new(Default::default()))),
            Default::default(),
            Default::default(),
        ));
        address
    }

    #[tokio::test]
    async fn the_role_follows_the_status() {
        let unready = Role::Unready { reason: "no majority".into() };
        for (ready, leader, expected) in
            [(true, true, Role::Leader { term: 4 }), (true, false, Role::Follower), (false, true, unready)]
        {
            let status = Status { ready, leader, term: 4, reason: Some("no majority".into()), ..Status::default() };
            assert_eq!(role(always_answer(status).await).await, expected);
        }
    }
}
