//! What a call's metadata says.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::limits::CLIENT_ID_LEN_MAX;
use tonic::Request;

use crate::api::Code;
use crate::clients::{Client, Peer};
use crate::failure::{Failure, Result};

const CLIENT_ID: &str = "x-mq-client-id";
/// A poll ends this long before its deadline, so that the answer still arrives.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(20);

pub(crate) struct Caller {
    pub client: Arc<Client>,
    timeout: Option<Duration>,
}

impl Caller {
    pub fn of<T>(request: &Request<T>) -> Result<Self> {
        let header = |name| request.metadata().get(name).map(|value| String::from_utf8_lossy(value.as_encoded_bytes()));
        let id = header(CLIENT_ID).filter(|id| (1..=CLIENT_ID_LEN_MAX).contains(&id.len())).ok_or_else(|| {
            Failure::in_field(
                Code::ClientIdRequired,
                CLIENT_ID,
                format_args!("give from 1 to {CLIENT_ID_LEN_MAX} bytes"),
            )
        })?;
        let peer = request.extensions().get::<Arc<Peer>>().expect("every socket has its peer");
        let is_node = || header("user-agent").is_some_and(|agent| agent.contains("grpc-node-js"));
        Ok(Self {
            client: peer.client(&id, is_node)?,
            timeout: header("grpc-timeout").and_then(|it| parse_timeout(&it)),
        })
    }

    /// How long a poll waits. Go's simple consumer says so only through its deadline.
    pub fn wait(&self, asked: Option<Duration>) -> Duration {
        let allowed = self.timeout.map(|timeout| timeout - DEADLINE_MARGIN.min(timeout / 2));
        asked.into_iter().chain(allowed).fold(WAIT_MAX, Duration::min)
    }
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count: u64 = count.parse::<u32>().ok()?.into();
    match unit {
        "H" => Some(Duration::from_hours(count)),
        "M" => Some(Duration::from_mins(count)),
        "S" => Some(Duration::from_secs(count)),
        "m" => Some(Duration::from_millis(count)),
        "u" => Some(Duration::from_micros(count)),
        "n" => Some(Duration::from_nanos(count)),
        _ => None,
    }
}
