//! What a seed decides before the run starts: the group, its settings, and how quick its machines are.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use clap::ValueEnum;
use ferrymq_raft::NodeId;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use crate::{net, os};

const FOR_EVER: Duration = Duration::from_hours(1000);
pub const GRACE_MILLIS: u64 = 2000;
pub const RESERVE_LEN: u64 = 1 << 20;
const AMPLE_LEN: u64 = 1 << 39;

thread_local! {
    static FREE_LEN: Cell<u64> = const { Cell::new(AMPLE_LEN) };
}

/// Sets the free space of every volume, whatever is written to it. `None` gives ample room.
pub fn set_free_len(len: Option<u64>) {
    FREE_LEN.set(len.unwrap_or(AMPLE_LEN));
}

/// A breach of the rules, to show that the checks notice what follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sabotage {
    /// Every disk skips its syncs.
    LyingDisks,
    /// Every node is put back to an earlier copy of its disk.
    Rollback,
    /// Clients read the end of a queue without the barrier.
    NoBarrier,
    /// Clients send some messages twice.
    Resend,
    /// Timers are recalled behind their producers' backs.
    SecretRecall,
    /// Every clock jumps ahead.
    FastClocks,
    /// One node stays cut off.
    NoHeal,
    /// Clients hardly send.
    Idle,
}

#[derive(Debug)]
pub struct Setup {
    pub founders: NodeId,
    pub tick_millis: u64,
    pub net_millis: u64,
    pub disk_millis: u64,
    /// The chance that the next segment is pre-written after a sync.
    pub spare_chance: f64,
    pub retention_millis: u64,
    pub keeps_unconsumed: bool,
    /// An error that all wall clocks share.
    pub shared_skew_millis: Arc<AtomicI64>,
    pub sabotage: Option<Sabotage>,
    heartbeat_millis: u64,
    segment_len: usize,
    flush_millis: u64,
    scrub_millis: u64,
    snapshot_rate: u64,
}

impl Setup {
    pub fn draw(rng: &mut impl Rng, sabotage: Option<Sabotage>) -> Self {
        let mut one_of = |choices: &[u64]| *choices.choose(rng).expect("there are choices");
        Self {
            founders: one_of(&[3, 3, 3, 3, 3, 5]) as NodeId,
            tick_millis: one_of(&[2, 3, 5]),
            net_millis: one_of(&[0, 4, 10]),
            disk_millis: one_of(&[1, 5, 15]),
            retention_millis: one_of(&[500, 1000, 2500, FOR_EVER.as_millis() as u64]),
            heartbeat_millis: one_of(&[50, 100, 100]),
            segment_len: one_of(&[2 << 10, 8 << 10, 16 << 10]) as usize,
            flush_millis: one_of(&[1500, 5000, 5000]),
            scrub_millis: one_of(&[3000, 60_000]),
            snapshot_rate: one_of(&[64 << 10, 64 << 20]),
            spare_chance: if rng.random_bool(0.2) { 0.01 } else { 1.0 },
            keeps_unconsumed: rng.random_bool(0.4),
            shared_skew_millis: Arc::default(),
            sabotage,
        }
    }

    pub fn has(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub fn raft(&self, node: NodeId, skew_millis: Arc<AtomicI64>, is_odd: bool) -> ferrymq_raft::Options {
        let skews = [skew_millis, self.shared_skew_millis.clone()];
        let peers = (1..=self.founders).chain([node]).map(|node| (node, net::address(node))).collect();
        ferrymq_raft::Options {
            segment_len: self.segment_len,
            flush_interval: Duration::from_millis(self.flush_millis),
            heartbeat: Duration::from_millis(self.heartbeat_millis),
            election_timeout: Duration::from_millis(3 * self.heartbeat_millis),
            clock: Arc::new(move || {
                os::now().saturating_add_signed(skews.iter().map(|it| it.load(Ordering::Relaxed)).sum())
            }),
            uptime: Arc::new(os::now),
            // Members tell each other their room, so the real volume's would spoil a replay.
            space: |_| Ok(ferrymq_raft::Space { free_len: FREE_LEN.get(), total_len: 1 << 40 }),
            index_len: |_| Default::default(),
            level: ferrymq_broker::LEVEL,
            settings: ferrymq_broker::announce(&self.policy(is_odd)),
            snapshot_rate: self.snapshot_rate,
            scrub_interval: Duration::from_millis(self.scrub_millis),
            reserve_len: Some(RESERVE_LEN),
            ..ferrymq_raft::Options::new("simulated", "broker-a", node, peers)
        }
    }

    fn policy(&self, is_odd: bool) -> ferrymq_broker::Policy {
        let unless_odd = |usual| if is_odd { 0 } else { usual };
        ferrymq_broker::Policy {
            age_millis: unless_odd(self.retention_millis),
            is_deadline: is_odd || !self.keeps_unconsumed,
            len_max: is_odd.then_some(1),
            grace_millis: unless_odd(GRACE_MILLIS),
            half_age_max_millis: unless_odd(FOR_EVER.as_millis() as u64),
            checks_max: if is_odd { 0 } else { u32::MAX },
            check_interval_millis: 500,
            texts: Default::default(),
        }
    }

    pub fn broker(&self) -> ferrymq_broker::Options {
        let second = Duration::from_secs(1);
        ferrymq_broker::Options {
            create_topics: false,
            create_consumer_groups: true,
            client_grace: second,
            heartbeat_timeout: FOR_EVER,
            delay_levels: vec![second],
            delay_max: FOR_EVER,
            first_check: second / 2,
            push_lease: second,
            retention_interval: second,
            parked_len_max: u64::MAX,
            guard: ferrymq_access::Guard::new(Default::default()),
            polls_max: 1 << 20,
            names_max: u32::MAX,
            self_created_max: u32::MAX,
        }
    }
}
