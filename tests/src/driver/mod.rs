//! Stock clients, each kind in a driver process that takes its orders from the test.

pub mod grpc;

mod admin;
mod browser;
mod events;
mod link;
mod load;
mod message;
mod mqadmin;
mod options;
mod producer;
mod pull_consumers;
mod push_consumer;
mod spring;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

pub use self::admin::{Admin, QueueOffset, TopicConfig};
pub use self::browser::{Browser, Tab};
pub use self::events::{
    Check, Delivery, Failure, Outcome, Response, Sent, Verdict, acknowledged, numbers, sorted_numbers, texts,
};
use self::link::{Handle, Link, succeeded};
pub use self::load::{Load, Mode, RunningLoad};
pub use self::message::{Message, Queue, now_ms};
pub use self::mqadmin::{MqAdmin, Tools};
pub use self::options::{Consume, Filter, Produce, Start, Tuning};
pub use self::producer::Producer;
pub use self::pull_consumers::{LiteConsumer, PullConsumer, PullStatus, Pulled};
pub use self::push_consumer::{PushConsumer, wait_for_balance, wait_for_numbers};
pub use self::spring::Spring;
use crate::sandbox::Sandbox;
use crate::{Caller, programs};

/// A kind of stock client. tests/java/pom.xml, tests/go/go.mod and tests/cpp/requirements.txt pin the versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Java4,
    Java5,
    Go,
    /// It has producers, push consumers and pull consumers, with tag filters only. It tells neither its assignment nor
    /// the broker of a delivery, and of the properties only the usual ones and those that its own driver has sent.
    Cpp,
}

/// Where a driver runs, and what it connects to.
pub(crate) struct Site {
    pub sandbox: Arc<Sandbox>,
    pub name_server: String,
    pub broker: SocketAddr,
}

impl Site {
    #[track_caller]
    fn open(&self, command: &mut Command, folder: &Path, tuning: Tuning) -> Arc<Link> {
        let link = Link::open(command, folder, self.sandbox.clone());
        let mut configuration = json!(tuning);
        configuration["name_server"] = json!(self.name_server);
        succeeded("a driver's start", link.reply::<()>(link.request("", "configure", configuration), "configure"));
        link
    }
}

/// One process, which holds any number of clients. It is killed once it and all of those are dropped.
pub struct Driver {
    /// Its home directory, in which a broadcasting consumer keeps its offsets.
    pub home: PathBuf,
    link: Arc<Link>,
    broker: SocketAddr,
    caller: Caller,
}

impl Driver {
    #[track_caller]
    pub(crate) fn start(site: Site, client: Client, tuning: Tuning) -> Self {
        Self::start_as(&Caller::nobody(), site, client, tuning)
    }

    #[track_caller]
    pub(crate) fn start_as(caller: &Caller, site: Site, client: Client, tuning: Tuning) -> Self {
        let folder = site.sandbox.folder(&format!("{client:?}").to_lowercase());
        let java = |program| {
            let mut java = programs::java(program, &folder);
            java.arg("ferrymq.Driver");
            java
        };
        let mut command = match client {
            Client::Java4 => java("v4"),
            Client::Java5 => java("v5"),
            Client::Go => programs::go_driver(&folder, caller.tls.is_some()),
            Client::Cpp => programs::cpp_driver(&folder),
        };
        let link = site.open(&mut command, &folder, tuning);
        Self { home: folder, link, broker: site.broker, caller: caller.clone() }
    }

    /// The same process, with new clients calling as another. In Go, TLS is on or off for all later connections.
    pub fn calling_as(&self, caller: &Caller) -> Self {
        Self { home: self.home.clone(), link: self.link.clone(), broker: self.broker, caller: caller.clone() }
    }

    /// Starts a driver for nodes that are no [`Cluster`](crate::Cluster). `broker` gets the requests of an [`Admin`].
    #[track_caller]
    pub fn at(sandbox: &Arc<Sandbox>, name_server: &str, broker: SocketAddr, client: Client) -> Self {
        Self::start(
            Site { sandbox: sandbox.clone(), name_server: name_server.into(), broker },
            client,
            Tuning::default(),
        )
    }

    /// Starts a producer with the stock settings, in a producer group of its own.
    #[track_caller]
    pub fn producer(&self) -> Producer {
        self.producer_with(Produce::group(&unique("producers")))
    }

    #[track_caller]
    pub fn producer_with(&self, options: Produce) -> Producer {
        Producer(succeeded("a producer's start", self.create("producer", options.0)))
    }

    #[track_caller]
    pub fn push_consumer(&self, options: Consume) -> PushConsumer {
        succeeded("a push consumer's start", self.try_push_consumer(options))
    }

    #[track_caller]
    pub fn try_push_consumer(&self, options: Consume) -> Result<PushConsumer, Failure> {
        self.create("push_consumer", options.0).map(PushConsumer)
    }

    #[track_caller]
    pub fn pull_consumer(&self, options: Consume) -> PullConsumer {
        PullConsumer(succeeded("a pull consumer's start", self.create("pull_consumer", options.0)))
    }

    #[track_caller]
    pub fn lite_consumer(&self, options: Consume) -> LiteConsumer {
        LiteConsumer(succeeded("a lite consumer's start", self.create("lite_consumer", options.0)))
    }

    #[track_caller]
    pub fn admin(&self) -> Admin {
        let handle = succeeded("an admin client's start", self.create("admin", json!({"common": {}})));
        Admin { handle, broker: self.broker }
    }

    pub fn pid(&self) -> u32 {
        self.link.pid()
    }

    /// Crashes the application: SIGKILL, so that its clients say no goodbye.
    pub fn kill(&self) {
        self.link.kill();
    }

    #[track_caller]
    fn create(&self, kind: &str, mut options: Value) -> Result<Handle, Failure> {
        options["common"]["credentials"] = json!(self.caller.credentials);
        options["common"]["tls"] = json!(self.caller.tls.is_some());
        let handle = Handle { link: self.link.clone(), name: unique(kind) };
        handle.try_call::<()>(kind, options).map(|()| handle)
    }
}

/// Unique across drivers too, because a client's name is its instance name and so part of its client id.
fn unique(prefix: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}
