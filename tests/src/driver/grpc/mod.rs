//! The stock gRPC SDKs, each in a driver process that takes its orders from the test.

pub mod requests;

mod clients;
mod forwarder;
mod message;
mod stubs;

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};

pub use self::clients::{Producer, PushConsumer, Receipt, SimpleConsumer};
pub use self::forwarder::Forwarder;
pub use self::message::Message;
pub use self::stubs::Stubs;
use super::link::{Handle, Link, succeeded};
use super::{Failure, Filter, unique};
use crate::{Caller, Sandbox, programs, wait};

/// tests/java/pom.xml and the lock files under tests/grpc pin the versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sdk {
    Java,
    Go,
    Python,
    Node,
    Rust,
}

impl Sdk {
    /// The Node SDK cannot dial a list, so it gets the first address and has to learn the others from a route.
    pub fn endpoint_list(self, addresses: impl IntoIterator<Item = SocketAddr>) -> String {
        let addresses = addresses.into_iter().take(if self == Self::Node { 1 } else { usize::MAX });
        Vec::from_iter(addresses.map(|address| address.to_string())).join(if self == Self::Rust { "," } else { ";" })
    }
}

/// Makes a test for each SDK out of `fn name(sdk: Sdk)`.
#[macro_export]
macro_rules! for_sdks {
    ($name:ident) => { $crate::for_sdks!($name: java Java, go Go, python Python, node Node, rust Rust); };
    ($name:ident: $($test:ident $sdk:ident),+) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$name($crate::grpc::Sdk::$sdk);
            })+
        }
    };
}

/// One process, which holds any number of clients. They have the SDK's default settings.
#[derive(Clone)]
pub struct Driver {
    pub sdk: Sdk,
    link: Arc<Link>,
    endpoints: String,
    plaintext: bool,
    caller: Caller,
}

impl Driver {
    /// Starts a driver for nodes that are no [`Cluster`](crate::Cluster). Otherwise see
    /// [`Cluster::sdk`](crate::Cluster::sdk).
    pub fn start(sandbox: &Arc<Sandbox>, sdk: Sdk, endpoints: String) -> Self {
        Self::start_as(&Caller::nobody(), sandbox, sdk, endpoints, "UTC")
    }

    pub(crate) fn start_as(caller: &Caller, sandbox: &Arc<Sandbox>, sdk: Sdk, endpoints: String, zone: &str) -> Self {
        let folder = sandbox.folder(&format!("{sdk:?}-sdk").to_lowercase());
        let mut command = programs::sdks::driver(sdk, &folder);
        command.env("TZ", zone).envs(caller.tls.iter().map(|tls| ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", &tls.authority)));
        let link = Link::open(&mut command, &folder, sandbox.clone());
        Self { sdk, link, endpoints, plaintext: false, caller: caller.clone() }
    }

    /// The same process, with new clients calling as another. Only [`Self::plaintext`] turns TLS off in Java and Go.
    pub fn calling_as(&self, caller: &Caller) -> Self {
        Self { caller: caller.clone(), ..self.clone() }
    }

    /// The same process, with new clients going to other endpoints.
    pub fn through(&self, endpoints: &str) -> Self {
        Self { endpoints: endpoints.into(), ..self.clone() }
    }

    /// Turns off the TLS that Java and Go default to. In Go that holds for all later connections of the process.
    pub fn plaintext(&self) -> Self {
        Self { plaintext: true, ..self.clone() }
    }

    pub fn pid(&self) -> u32 {
        self.link.pid()
    }

    /// Crashes the application: SIGKILL, so that its clients say no goodbye.
    pub fn kill(&self) {
        self.link.kill();
    }

    /// Starts a producer whose transaction checker answers as [`Message::check`] says.
    #[track_caller]
    pub fn producer(&self, topic: &str) -> Producer {
        Producer(self.create("producer", json!({"topic": topic, "lite_topics": []})))
    }

    /// Makes one attempt to start a producer.
    #[track_caller]
    pub fn try_producer(&self, topic: &str) -> Result<Producer, Failure> {
        self.try_create("producer", json!({"topic": topic, "lite_topics": []})).map(Producer)
    }

    /// Makes one attempt to start a simple consumer.
    #[track_caller]
    pub fn try_simple_consumer(&self, group: &str, topic: &str) -> Result<SimpleConsumer, Failure> {
        self.try_create("simple_consumer", subscription(group, topic, Filter::All, &[])).map(SimpleConsumer)
    }

    #[track_caller]
    pub fn simple_consumer(&self, group: &str, topic: &str, filter: Filter) -> SimpleConsumer {
        SimpleConsumer(self.create("simple_consumer", subscription(group, topic, filter, &[])))
    }

    /// Starts a push consumer whose listener fails as [`Message::fail_first`] says. The Rust SDK has none.
    #[track_caller]
    pub fn push_consumer(&self, group: &str, topic: &str, filter: Filter) -> PushConsumer {
        PushConsumer(self.create("push_consumer", subscription(group, topic, filter, &[])))
    }

    /// Works like [`Self::push_consumer`], for all messages of several topics.
    #[track_caller]
    pub fn push_consumer_of(&self, group: &str, topics: &[&str]) -> PushConsumer {
        let mut options = subscription(group, topics[0], Filter::All, &[]);
        options["more_topics"] = json!(topics[1..]);
        PushConsumer(self.create("push_consumer", options))
    }

    /// Only the Java and Python SDKs have this consumer.
    #[track_caller]
    pub fn lite_simple_consumer(&self, group: &str, topic: &str, lite_topics: &[&str]) -> SimpleConsumer {
        SimpleConsumer(self.create("simple_consumer", subscription(group, topic, Filter::All, lite_topics)))
    }

    /// The Rust SDK lacks this consumer.
    #[track_caller]
    pub fn lite_push_consumer(&self, group: &str, topic: &str, lite_topics: &[&str]) -> PushConsumer {
        PushConsumer(self.create("push_consumer", subscription(group, topic, Filter::All, lite_topics)))
    }

    #[track_caller]
    fn create(&self, kind: &str, options: Value) -> Handle {
        succeeded(kind, past_timeouts(|| self.try_create(kind, options.clone())))
    }

    #[track_caller]
    fn try_create(&self, kind: &str, mut options: Value) -> Result<Handle, Failure> {
        options["credentials"] = json!(self.caller.credentials);
        options["tls"] = json!(self.caller.tls.is_some());
        options["endpoints"] = json!(self.endpoints);
        options["plaintext"] = json!(self.plaintext);
        let handle = Handle { link: self.link.clone(), name: unique(kind) };
        handle.try_call::<()>(kind, options).map(|()| handle)
    }
}

fn subscription(group: &str, topic: &str, filter: Filter, lite_topics: &[&str]) -> Value {
    let (expression, sql) = (&filter.on(topic)["expression"], matches!(filter, Filter::Sql(_)));
    json!({"group": group, "topic": topic, "filter": expression, "sql": sql, "lite_topics": lite_topics})
}

/// Whether an error is one that a busy machine causes: a call misses the SDKs' 3 s deadline, or its connection is closed
/// by a node that has lost touch with the others.
pub fn is_timeout(error: &str) -> bool {
    let error = error.to_lowercase();
    ["deadline", "timeout", "timed out", "within 10s", "50002", "unavailable"].iter().any(|sign| error.contains(sign))
}

/// Repeats a call that times out. Other failures stand.
#[track_caller]
fn past_timeouts<T>(mut call: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    wait::for_ok("a call to meet its deadline", || match call() {
        Err(failure) if is_timeout(&failure.text) => Err(failure),
        result => Ok(result),
    })
}
