//! Applications on stock consumers, with their stock timings, and an operator who watches their lag.

mod hosts;
mod producers;
mod watch;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Scope, sleep};
use std::time::{Duration, Instant};

use ferrymq_wire::{Frame, request};
use parking_lot::Mutex;
use serde_json::json;

pub use self::hosts::Host;
pub use self::producers::Stream;
use self::watch::Watch;
use super::filler::Pin;
use super::{TestContext, Worker};
use crate::application::{Application, TOPICS};
use crate::check;
use crate::client::topic_name;
use crate::fault;
use crate::history::{Event, Micros, Op, Protocol, Status};
use crate::names::Topic;
use crate::options::Workload;

const QUEUES_AT_FIRST: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_secs(3);
const SETTLE_POLL_PAUSE: Duration = Duration::from_secs(2);
/// How long the applications may get nothing of what they are owed. Stock clients can wait out a route poll of 30 s, a
/// dead member's lock or lease of 60 s and a rebalance of 20 s, one after the other.
const STALL_MAX: Duration = Duration::from_secs(180);

pub struct Applications {
    pub hosts: Vec<Host>,
    /// The streams of messages, by topic and broker group.
    pub streams: BTreeMap<(Topic, usize), Stream>,
    watch: Mutex<Watch>,
    is_producing: AtomicBool,
}

impl Applications {
    pub(super) fn new(groups: usize) -> Self {
        let keys = TOPICS.into_iter().flat_map(|topic| (0..groups).map(move |group| (topic, group)));
        let streams = keys.map(|key| (key, Stream::default())).collect();
        Self { hosts: Host::all(), streams, watch: Mutex::default(), is_producing: false.into() }
    }
}

pub(super) fn start<'scope>(context: &'scope TestContext<'_>, scope: &'scope Scope<'scope, '_>) -> Result<(), String> {
    context.pins.hold(Pin::Applications, 0);
    // The last group is left without the topics until the operator adds it.
    let has_spare = context.groups.len() > 1 && context.test.nemesis.kinds.contains(&fault::Kind::AddGroup);
    for (&(topic, group), stream) in &context.applications.streams {
        let cluster = &context.groups[group].cluster;
        if !has_spare || group + 1 < context.groups.len() {
            let message_type = if topic == Topic::Orders { "FIFO" } else { "NORMAL" };
            cluster.create_typed_topic(&topic_name(topic), QUEUES_AT_FIRST, message_type);
            context.groups[0].cluster.name_port(1).wait_for_route(&topic_name(topic), cluster.group());
            stream.set_queues(QUEUES_AT_FIRST);
        }
        if topic == Application::JavaPop.topic() {
            let mode = json!({"topic": topic_name(topic), "consumerGroup": Application::JavaPop, "mode": "POP"});
            cluster.raw().ask(Frame::request(request::SET_MESSAGE_REQUEST_MODE).with_body(mode.to_string()));
        }
    }
    // From here on, every consumer group is one that has read its topic.
    context.settle()?;
    context.applications.is_producing.store(true, Ordering::Relaxed);
    for &(topic, group) in context.applications.streams.keys() {
        let mut worker = Worker::new(context, group, None);
        scope.spawn(move || producers::keep_sending(&mut worker, topic));
    }
    scope.spawn(|| {
        while context.applications.is_producing.load(Ordering::Relaxed) && context.is_loading() {
            _ = context.look_at_all();
            sleep(LOOK_INTERVAL);
        }
    });
    Ok(())
}

impl TestContext<'_> {
    /// Ends the load, sends a last message to every queue, and waits until the applications have had all that they are
    /// owed and their lag is zero. A slow machine is no failure: only a stall ends the wait.
    pub fn settle(&self) -> Result<(), String> {
        self.applications.is_producing.store(false, Ordering::Relaxed);
        self.start_hosts(&Vec::from_iter(&self.applications.hosts));
        producers::send_to_every_queue(self)?;
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        loop {
            self.applications.hosts.iter().for_each(|host| host.collect(self));
            let looked = self.look_at_all();
            let open = check::outstanding(&self.recorder.ops());
            if open < fewest {
                (fewest, since) = (open, Instant::now());
            }
            if open == 0 && looked.is_ok() {
                return Ok(());
            }
            if since.elapsed() > STALL_MAX {
                return looked.and(Err(format!("the applications have got no further for {STALL_MAX:?}")));
            }
            sleep(SETTLE_POLL_PAUSE);
        }
    }

    /// Starts those of the hosts that are not running.
    pub fn start_hosts(&self, hosts: &[&Host]) {
        thread::scope(|scope| hosts.iter().for_each(|host| _ = scope.spawn(|| host.start(self))));
    }

    /// Filler would let an application's messages expire while it waits out a stock client's round. So it flows only
    /// for the faults that need it.
    pub fn with_filler<T>(&self, work: impl FnOnce() -> T) -> T {
        self.pins.release(Pin::Applications);
        let result = work();
        if self.test.workload == Workload::Application {
            self.pins.hold(Pin::Applications, 0);
        }
        result
    }

    /// Records what a stock client or the operator did, from `start` to `end`.
    pub fn note(&self, group: usize, [start, end]: [Micros; 2], status: Status, event: Event) {
        self.recorder.record(Op { start, end, client: 0, group, node: None, protocol: Protocol::Stock, status, event });
    }
}
