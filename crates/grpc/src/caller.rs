//! Reads a call's metadata: who has signed it, which client has sent it, and its deadline. No handler runs before this
//! has authenticated the call.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ferrymq_access::{Credentials, Denied, Guard};
use ferrymq_broker::Broker;
use ferrymq_model::Excerpt;
use ferrymq_model::limits::CLIENT_ID_LEN_MAX;
use ferrymq_model::signature::{Authorization, Secret, TIME_HEADER, is_recent};
use tonic::Request;

use crate::api::Code;
use crate::clients::{Client, Peer};
use crate::failure::{Failure, Result};
use crate::intake::Refusal;

const CLIENT_ID: &str = "x-mq-client-id";
/// A poll ends this long before its deadline, so that the answer still arrives.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(20);

pub(crate) struct Caller {
    pub client: Arc<Client>,
    /// Who has signed the call.
    pub user: ferrymq_access::Caller,
    timeout: Option<Duration>,
}

impl Caller {
    pub fn of<T>(broker: &Broker, guard: &Guard, request: &Request<T>) -> Result<Self> {
        let header = |name| request.metadata().get(name).map(|value| String::from_utf8_lossy(value.as_encoded_bytes()));
        let peer = request.extensions().get::<Arc<Peer>>().expect("every socket has its peer");
        if let Some(refusal) = &peer.refusal {
            return Err(Failure::new(Code::TooManyRequests, refusal));
        }
        let (authorization, time) =
            (header("authorization").unwrap_or_default(), header(TIME_HEADER).unwrap_or_default());
        let given = Authorization::parse(&authorization).filter(|given| !given.access_key.is_empty());
        // The group's time counts as well, so that one node's wrong clock locks nobody out.
        let group_time = || UNIX_EPOCH + Duration::from_millis(broker.now().0);
        let is_fresh = || is_recent(&time, SystemTime::now()) || is_recent(&time, group_time());
        let proves = |secret: &Secret| given.as_ref().is_some_and(|given| given.proves(secret, &time)) && is_fresh();
        let credentials = given.as_ref().map(|given| Credentials { access_key: given.access_key, proves: &proves });
        let call = std::any::type_name::<T>().trim_end_matches('>').rsplit("::").next().unwrap_or_default();
        let user = guard.authenticate(peer.origin, credentials, call).map_err(|denied| match given {
            Some(_) if !is_fresh() => Denied::Unauthenticated(format!(
                "the call was signed at {}, which is not the present time; check the clocks of the client and the node",
                Excerpt::from(&*time)
            )),
            _ => denied,
        })?;
        peer.inflow.share.set_untrusted(false);
        if let Some(failure) = request.extensions().get::<Refusal>().and_then(|refusal| refusal.get()) {
            return Err(failure.clone());
        }
        let id = header(CLIENT_ID).filter(|id| (1..=CLIENT_ID_LEN_MAX).contains(&id.len())).ok_or_else(|| {
            let cause = format!("give from 1 to {CLIENT_ID_LEN_MAX} bytes");
            Failure::in_field(Code::ClientIdRequired, CLIENT_ID, cause)
        })?;
        let is_node = || header("user-agent").is_some_and(|agent| agent.contains("grpc-node-js"));
        Ok(Self {
            client: peer.client(&id, is_node)?,
            user,
            timeout: header("grpc-timeout").and_then(|it| parse_timeout(&it)),
        })
    }

    /// Returns how long a poll waits. Go's simple consumer says so only through its deadline.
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
