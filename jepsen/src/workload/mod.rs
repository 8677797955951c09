//! What the clients do while the faults strike.

mod applications;
mod filler;
mod leases;
mod locks;
mod offsets;
mod producers;
mod readers;
mod stock;
mod topics;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::thread::Scope;

use ferrymq_client::requests::create_topic;
use ferrymq_tests::NodeId;
use serde_json::json;

use self::applications::Applications;
pub use self::applications::{Host, Stream};
use self::filler::Pins;
pub use self::filler::offsets as filler_offsets;
pub use self::leases::ATTEMPTS_MAX;
pub use self::readers::read_everything;
use self::worker::Worker;
use crate::client::{CONSUMER_GROUP, QUEUES, TOPIC, topic_name};
use crate::history::Recorder;
use crate::names::{Id, Queue, Topic};
use crate::options::{Test, Workload};
use crate::testbed::Group;

/// What the clients of one test share.
pub struct TestContext<'a> {
    pub test: &'a Test,
    pub groups: &'a [Group],
    pub recorder: &'a Recorder,
    /// The applications, which run only in the application workload.
    pub applications: Applications,
    pins: Pins,
    ids: AtomicU64,
    workers: AtomicU32,
    is_loading: AtomicBool,
    is_running: AtomicBool,
}

/// Ends the clients when it is dropped, so that a panic does not wait for them.
pub struct Running<'a>(&'a TestContext<'a>);

impl Running<'_> {
    /// Producers stop, and consumers go on.
    pub fn drain(&self) {
        self.0.is_loading.store(false, Ordering::Relaxed);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.drain();
        self.0.is_running.store(false, Ordering::Relaxed);
    }
}

impl<'a> TestContext<'a> {
    /// Creates the topics and the consumer group.
    pub fn set_up(test: &'a Test, groups: &'a [Group], recorder: &'a Recorder) -> Self {
        for Group { cluster, .. } in groups {
            cluster.create_topic(filler::TOPIC, 1);
            cluster.create_topic(TOPIC, QUEUES);
            cluster.create_topic(&topic_name(Topic::DeadLetters), 1);
            let retries = if test.workload == Workload::Leases { ATTEMPTS_MAX - 1 } else { 1_000_000 };
            let is_ordered = test.workload == Workload::Ordered;
            cluster.configure_group(
                json!({"groupName": CONSUMER_GROUP, "retryMaxTimes": retries, "consumeMessageOrderly": is_ordered}),
            );
            if test.workload == Workload::Dedup {
                cluster.raw().ask(create_topic(TOPIC, QUEUES).with("attributes", "+dedup.window=1h"));
            }
        }
        let (pins, ids, workers) = Default::default();
        let applications = Applications::new(groups.len());
        Self {
            test,
            groups,
            recorder,
            applications,
            pins,
            ids,
            workers,
            is_loading: true.into(),
            is_running: true.into(),
        }
    }

    /// Returns once the clients are at work.
    pub fn start<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<Running<'scope>, String> {
        let running = Running(self);
        scope.spawn(|| filler::keep_sending(self));
        let spawn = |group, home, work: fn(&mut Worker<'_>)| {
            let mut worker = Worker::new(self, group, home);
            scope.spawn(move || work(&mut worker));
        };
        // One client stays with each node, whatever happens to that, and two go where they are served.
        let everywhere = |work| self.homes().for_each(|(group, home)| spawn(group, home, work));
        match self.test.workload {
            Workload::Application => applications::start(self, scope)?,
            _ if self.test.client.is_stock() => stock::start(self, scope),
            Workload::Queue => everywhere(producers::plain),
            Workload::Dedup => everywhere(producers::resending),
            Workload::Timers => everywhere(producers::timers),
            Workload::Transactions => {
                [producers::transactions, producers::answer_checks].into_iter().for_each(everywhere)
            }
            Workload::Leases => [leases::produce, leases::consume].into_iter().for_each(everywhere),
            Workload::Ordered => [leases::produce_in_order, leases::consume].into_iter().for_each(everywhere),
            Workload::Locks => everywhere(locks::contend),
            Workload::Offsets => [offsets::commit, offsets::query].into_iter().for_each(everywhere),
        }
        (0..self.groups.len()).for_each(|group| spawn(group, None, topics::keep_creating));
        for queue in self.queues() {
            let mut worker = Worker::new(self, queue.group, None);
            self.pins.hold(filler::Pin::Reader(queue), 0);
            scope.spawn(move || readers::follow(&mut worker, queue));
        }
        if !self.queues().is_empty() {
            self.homes()
                .filter(|(_, home)| home.is_some())
                .for_each(|(group, home)| spawn(group, home, readers::browse));
        }
        Ok(running)
    }

    fn homes(&self) -> impl Iterator<Item = (usize, Option<NodeId>)> {
        let homes = || (1..=self.test.nodes as NodeId).map(Some).chain([None; 2]);
        (0..self.groups.len()).flat_map(move |group| homes().map(move |home| (group, home)))
    }

    /// Returns the queues that get messages.
    fn queues(&self) -> Vec<Queue> {
        let topics: &[_] = match self.test.workload {
            Workload::Locks | Workload::Offsets | Workload::Application => &[],
            Workload::Leases => &[(Topic::Main, QUEUES), (Topic::DeadLetters, 1)],
            _ => &[(Topic::Main, QUEUES)],
        };
        let of =
            |group| topics.iter().flat_map(move |&(topic, ids)| (0..ids).map(move |id| Queue { group, topic, id }));
        (0..self.groups.len()).flat_map(of).collect()
    }

    /// Returns an id that is larger than every earlier one.
    fn next_id(&self) -> Id {
        self.ids.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn is_loading(&self) -> bool {
        self.is_loading.load(Ordering::Relaxed)
    }

    fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Relaxed)
    }
}
