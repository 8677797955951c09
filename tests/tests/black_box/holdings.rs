//! For the tests of storage: something of every kind that a group holds, and a check that a node serves it all.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use ferrymq_tests::frames::{HALF, IN_FIVE_HOURS, bodies, commit, send};
use ferrymq_tests::{Cluster, ClusterBuilder, NodeId, Raw, wait};
use ferrymq_wire::Frame;
use ferrymq_wire::record::Record;
use parking_lot::Mutex;

/// Each body repeats this and its number, to about 8 KiB.
pub const MARKER: &str = "an order of ";
const LOAD_PAUSE: Duration = Duration::from_millis(10);

/// About the last 64 messages are kept.
pub fn keeping_little() -> ClusterBuilder {
    Cluster::serve().trimming_often().with_own_clocks().set("retention.size", "512KiB")
}

/// Messages in `orders`, an offset in it, a timer in `later` and an open transaction in `payments`.
pub struct Holdings {
    half: Frame,
    sent: AtomicU64,
    /// The number of each acknowledged message, by offset.
    acknowledged: Mutex<BTreeMap<u64, u64>>,
}

impl Holdings {
    pub fn new(cluster: &Cluster, messages: u64) -> Self {
        let raw = cluster.raw();
        ["orders", "later", "payments"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
        raw.ask(send("later", "timer", IN_FIVE_HOURS));
        let half = raw.ask(send("payments", "half", HALF));
        let holdings = Self { half, sent: 0.into(), acknowledged: Mutex::default() };
        holdings.add(&raw, messages);
        raw.ask(Raw::offset_request("billing", "orders", 0, messages));
        assert!(raw.committed("billing", "orders", 0) >= Some(messages));
        holdings
    }

    pub fn body(number: u64) -> String {
        format!("{MARKER}{number:04}").repeat(512)
    }

    #[track_caller]
    pub fn add(&self, raw: &Raw, messages: u64) {
        for _ in 0..messages {
            let number = self.sent.fetch_add(1, Ordering::Relaxed);
            let offset = raw.ask(send("orders", &Self::body(number), "")).fields.require("queueOffset").unwrap();
            assert_eq!(self.acknowledged.lock().insert(offset, number), None, "two messages have offset {offset}");
        }
    }

    pub fn count(&self) -> usize {
        self.acknowledged.lock().len()
    }

    /// Keeps sending through `raw` while `steps` run.
    pub fn under_load<T: Send>(&self, raw: &Raw, steps: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let steps = scope.spawn(steps);
            while !steps.is_finished() {
                self.add(raw, 1);
                thread::sleep(LOAD_PAUSE);
            }
            steps.join().unwrap()
        })
    }

    /// During [`Self::under_load`].
    #[track_caller]
    pub fn wait_for_more(&self, messages: usize) {
        let goal = self.count() + messages;
        wait::until("more sends", || self.count() >= goal);
    }

    /// Every acknowledged message that has not expired, and the offset. Returns the first offset.
    #[track_caller]
    pub fn assert_served_by(&self, cluster: &Cluster, node: NodeId) -> u64 {
        let (raw, acknowledged) = (cluster.raw_to(node), self.acknowledged.lock().clone());
        let (mut served, mut next) = (BTreeMap::new(), 0);
        wait::until("every message", || {
            let answer = raw.call(Raw::pull_request("orders", 0, next));
            next = answer.fields.require("nextBeginOffset").unwrap_or_else(|_| panic!("at {next}: {answer:?}"));
            let records = Record::decode_all(answer.body).unwrap();
            served.extend(records.into_iter().map(|record| (record.queue_offset as u64, record.body)));
            acknowledged.last_key_value().is_none_or(|(&last, _)| next > last)
        });
        let start = raw.min_offset("orders", 0);
        assert!(acknowledged.range(start..).count() >= acknowledged.len().min(32), "all before {start} has expired");
        for (offset, &number) in acknowledged.range(start..) {
            assert!(served.get(offset).is_some_and(|body| *body == Self::body(number)), "node {node}, offset {offset}");
        }
        assert!(raw.committed("billing", "orders", 0).is_some(), "node {node} lacks the offset");
        start
    }

    /// Has the node lead, serve everything, and deliver the transaction and the timer. It needs clocks of its own.
    #[track_caller]
    pub fn assert_complete_on(&self, cluster: &Cluster, node: NodeId) {
        cluster.make_leader(node);
        self.assert_served_by(cluster, node);
        let raw = cluster.raw_to(node);
        assert_eq!(["later", "payments"].map(|topic| raw.max_offset(topic, 0)), [0, 0]);
        raw.call(commit(&self.half));
        cluster.set_clocks(&cluster.nodes(), 6);
        for (topic, body) in [("payments", "half"), ("later", "timer")] {
            wait::for_value(topic, vec![body.to_owned()], || bodies(raw.pull(topic, 0, 0)));
        }
    }
}
