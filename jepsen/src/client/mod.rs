//! Clients that make one attempt on one node, and tell a failure from an unknown outcome. Stock clients do neither.

pub mod body;
mod grpc;
mod remoting;

use std::sync::LazyLock;
use std::time::Duration;

use ferrymq_client::Error;
use tokio::runtime::{Builder, Runtime};

pub use self::grpc::{Grpc, connect};
pub use self::remoting::{Remoting, field};
use crate::history::{Leased, Seen, Status};
use crate::names::{Id, Queue, Topic};

/// Also the producer group, which is how gRPC has it.
pub const TOPIC: &str = "chaos";
pub const CONSUMER_GROUP: &str = "workers";
pub const QUEUES: u32 = 2;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A little more than the time for which a node holds a request.
const CALL_TIMEOUT: Duration = Duration::from_millis(3200);
/// How long a pull, a receive or a wait for checks is parked.
const POLL: Duration = Duration::from_millis(300);
const PULL_BATCH: u32 = 256;
const RECEIVE_BATCH: i32 = 8;

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("cannot start tokio"));

/// The outcome of an operation. Its error is never [`Status::Ok`].
pub type Answer<T> = Result<T, Status>;

pub trait Client {
    fn send(&mut self, draft: &Draft) -> Answer<Receipt>;
    fn pull(&mut self, queue: Queue, from: u64) -> Answer<Pulled>;
    /// The offset that the next message gets.
    fn end(&mut self, queue: Queue) -> Answer<u64>;
    fn committed(&mut self, queue: Queue) -> Answer<Option<u64>>;
    fn recall(&mut self, handle: &str) -> Answer<()>;
    fn decide(&mut self, handle: &str, commit: bool) -> Answer<()>;
    /// Stands by as a producer, and returns the halves that the node asks about, with their handles.
    fn checks(&mut self) -> Answer<Vec<(Option<Id>, String)>>;
    fn receive(&mut self, invisible: Duration) -> Answer<Vec<Lease>>;
    fn ack(&mut self, lease: &Lease) -> Answer<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub id: Id,
    pub key: Option<u32>,
    pub due_unix_millis: Option<u64>,
    pub is_half: bool,
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub queue: Option<u32>,
    pub offset: u64,
    /// The handle with which a timer is recalled or a half is decided. Each protocol takes the other's handles too.
    pub handle: String,
}

#[derive(Clone, Debug, Default)]
pub struct Pulled {
    pub messages: Vec<Seen>,
    pub moved_to: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub leased: Leased,
    queue: u32,
    offset: u64,
    handle: String,
}

/// Only a refusal is a failure. Whatever else goes wrong, the request may have taken effect.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused { code, reason } => Self::Failed(format!("{code}: {reason}")),
            Error::Unknown(cause) | Error::Transport(cause) => Self::Unknown(cause),
            Error::Malformed(cause) => panic!("a node has broken the protocol: {cause}"),
        }
    }
}

pub fn topic_name(topic: Topic) -> String {
    match topic {
        Topic::Main => TOPIC.to_owned(),
        Topic::DeadLetters => ferrymq_model::names::dead_letter_topic(CONSUMER_GROUP),
        Topic::Events => "events".to_owned(),
        Topic::Orders => "orders".to_owned(),
        Topic::Retries => unreachable!("each application has a retry topic of its own"),
    }
}

pub fn message_id(id: Id) -> String {
    format!("{id:032X}")
}
