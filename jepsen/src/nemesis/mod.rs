//! Decides when which faults strike, from a seed.
//!
//! Faults come in episodes: one or a few begin, last a while and are healed. The next episode may begin before the
//! group has recovered.

mod alike;
mod consumers;
mod network;
mod operator;
mod process;
mod restore;
mod storage;
mod topics;

use std::thread::sleep;
use std::time::Duration;

use ferrymq_tests::NodeId;
use rand::prelude::*;

use crate::fault::{Fault, Kind};
use crate::history::{Recorder, SECOND};
use crate::options::Test;
use crate::testbed::{Group, PATIENCE};
use crate::workload::TestContext;

/// The group that a fault hits, and what the fault may choose from.
struct Target<'a> {
    context: &'a TestContext<'a>,
    group: &'a Group,
    rng: StdRng,
    /// The largest minority. No other node loses data or has a wrong clock until the group is whole again.
    victims: Vec<NodeId>,
}

impl Target<'_> {
    /// Returns the nodes in random order, but more often than not with the leader first.
    fn nodes(&mut self) -> Vec<NodeId> {
        let (leads, mut nodes) = (self.rng.random_bool(0.6), self.leader_first());
        if !leads {
            nodes.rotate_left(1);
        }
        nodes
    }

    fn leader_first(&mut self) -> Vec<NodeId> {
        let (mut nodes, leader) = (self.group.nodes(), self.group.leader());
        nodes.shuffle(&mut self.rng);
        nodes.sort_by_key(|&node| Some(node) != leader);
        nodes
    }

    fn first(&mut self, count: usize) -> Vec<NodeId> {
        self.nodes()[..count].to_vec()
    }

    fn majority(&self) -> usize {
        self.group.nodes().len() / 2 + 1
    }

    fn some_victims(&mut self) -> Vec<NodeId> {
        self.victims[..self.rng.random_range(1..=self.victims.len())].to_vec()
    }

    fn pause(&mut self, seconds: std::ops::Range<f64>) {
        sleep(Duration::from_secs_f64(self.rng.random_range(seconds)));
    }
}

/// A fault that is in force.
struct ActiveFault<'a> {
    nodes: Vec<NodeId>,
    detail: String,
    /// The function that ends the fault, and returns whether it took effect.
    heal: Box<dyn FnOnce() -> bool + 'a>,
}

impl<'a> ActiveFault<'a> {
    fn new(nodes: &[NodeId], heal: impl FnOnce() -> bool + 'a) -> Self {
        Self { nodes: nodes.to_vec(), detail: String::new(), heal: Box::new(heal) }
    }

    fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

fn inject<'a>(kind: Kind, target: &mut Target<'a>) -> ActiveFault<'a> {
    let (majority, all) = (target.majority(), target.group.nodes().len());
    match kind {
        Kind::KillOne => process::kill(target, 1),
        Kind::KillMajority => process::kill(target, majority),
        Kind::KillAll => process::kill(target, all),
        Kind::Pause => process::pause(target),
        Kind::LeftBehind => target.context.with_filler(|| process::leave_behind(target)),
        Kind::Clock => process::clock(target),
        Kind::Isolate => network::isolate(target),
        Kind::Halves => network::halves(target),
        Kind::Link => network::link(target),
        Kind::OneWay => network::one_way(target),
        Kind::Loss => network::loss(target),
        Kind::SlowLink => network::slow_link(target),
        Kind::PowerOne => storage::power(target, 1),
        Kind::PowerAll => storage::power(target, all),
        Kind::BitFlip => storage::damage(target, storage::flip_bit),
        Kind::Truncate => storage::damage(target, storage::truncate),
        Kind::Wipe => storage::damage(target, storage::wipe),
        Kind::LastCopy => storage::last_copy(target),
        Kind::FullDisk => storage::fill(target),
        Kind::FailingSync => storage::break_sync(target, ferrymq_tests::Disk::FailingSyncs),
        Kind::HangingSync => storage::break_sync(target, ferrymq_tests::Disk::Hanging),
        Kind::SlowDisk => storage::slow_syncs(target),
        Kind::Member => operator::member(target),
        Kind::Transfer => operator::transfer(target),
        Kind::RollingRestart => operator::rolling_restart(target),
        Kind::SharedJump => alike::shared_jump(target),
        Kind::LongStop => alike::long_stop(target),
        Kind::AllFull => alike::all_full(target),
        Kind::OddSetting => alike::odd_setting(target),
        Kind::Grow => topics::grow(target),
        Kind::Shrink => topics::shrink(target),
        Kind::Recreate => topics::recreate(target),
        Kind::AddGroup => topics::add_group(target),
        Kind::Seek => topics::seek(target),
        Kind::Restore => restore::restore(target),
        Kind::RestartConsumers => consumers::restart(target),
        Kind::PauseConsumers => consumers::pause(target),
        Kind::Expire => consumers::expire(target),
    }
}

pub struct Nemesis<'a> {
    context: &'a TestContext<'a>,
    test: &'a Test,
    kinds: &'a [Kind],
    groups: &'a [Group],
    recorder: &'a Recorder,
    /// The generator of the schedule alone, so that the schedule does not depend on what the groups do.
    rng: StdRng,
    /// Every kind comes once before any comes again.
    remaining: Vec<Kind>,
    /// The victims in each group. A group that is whole has none.
    victims: Vec<Vec<NodeId>>,
    pub faults: Vec<Fault>,
    /// The term of each group just before the last heal. It is noted only if the test limits elections.
    pub terms_at_heal: Vec<u64>,
}

impl<'a> Nemesis<'a> {
    pub fn new(context: &'a TestContext<'a>, kinds: &'a [Kind]) -> Self {
        let TestContext { test, groups, recorder, .. } = *context;
        let (rng, victims) = (StdRng::seed_from_u64(test.seed), vec![Vec::new(); groups.len()]);
        Self {
            context,
            test,
            kinds,
            groups,
            recorder,
            rng,
            remaining: Vec::new(),
            victims,
            faults: Vec::new(),
            terms_at_heal: Vec::new(),
        }
    }

    /// Returns with every group whole, or with why one has not recovered.
    pub fn run(&mut self) -> Result<(), String> {
        let end = self.recorder.now() + self.test.seconds * SECOND;
        let mut is_whole = true;
        loop {
            let (now, count) = (self.recorder.now(), self.faults.iter().filter(|fault| fault.took_effect).count());
            if now >= end && (count >= self.test.faults || now >= 10 * end) {
                return self.recover();
            }
            sleep(Duration::from_secs_f64(self.rng.random_range(if is_whole { 0.5..2.0 } else { 0.0..0.7 })));
            self.episode()?;
            // Recovery is never skipped twice in a row, so that the clients get some work done.
            is_whole = self.rng.random_bool(0.6) || !is_whole;
            if is_whole {
                self.recover()?;
            }
        }
    }

    fn recover(&mut self) -> Result<(), String> {
        self.groups.iter().try_for_each(|group| group.wait_until_whole(PATIENCE))?;
        self.victims.iter_mut().for_each(Vec::clear);
        Ok(())
    }

    fn episode(&mut self) -> Result<(), String> {
        let kinds = self.draw();
        if kinds.iter().any(|kind| kind.comes_alone() || kind.is_about_applications()) {
            self.recover()?;
        }
        let (mut active, home) = (Vec::new(), self.rng.random_range(0..self.groups.len()));
        for kind in kinds {
            let group = if self.rng.random_bool(0.7) { home } else { self.rng.random_range(0..self.groups.len()) };
            let (begun, mut target) = (self.recorder.now(), self.target(group));
            let ActiveFault { nodes, detail, heal } = inject(kind, &mut target);
            let start = self.recorder.now();
            active.push((Fault { kind, group, nodes, detail, begun, start, end: start, took_effect: false }, heal));
            target.pause(0.0..0.5);
        }
        // Short ones are the more common, since most happens at a fault's two ends.
        let usual = 0.5 + 5.5 * self.rng.random::<f64>().powi(2);
        sleep(Duration::from_secs_f64(self.test.hold.map_or(usual, f64::from)));
        if self.test.elections_max.is_some() {
            self.terms_at_heal = self.groups.iter().map(Group::term).collect();
        }
        for (fault, heal) in active.into_iter().rev() {
            self.faults.push(Fault { end: self.recorder.now(), took_effect: heal(), ..fault });
        }
        Ok(())
    }

    fn draw(&mut self) -> Vec<Kind> {
        let (count, mut kinds) = (self.rng.random_range(1..=self.test.together) as usize, Vec::new());
        if self.remaining.is_empty() {
            self.remaining = self.kinds.to_vec();
            self.remaining.shuffle(&mut self.rng);
        }
        while kinds.len() < count && !kinds.iter().any(|kind: &Kind| kind.comes_alone()) {
            let Some(kind) = self.remaining.pop_if(|kind| kinds.is_empty() || !kind.comes_alone()) else { break };
            kinds.push(kind);
        }
        kinds.sort_by_key(|kind| kind.start_order());
        kinds
    }

    fn target(&mut self, group: usize) -> Target<'a> {
        let rng = StdRng::from_rng(&mut self.rng);
        let mut target = Target { context: self.context, group: &self.groups[group], rng, victims: Vec::new() };
        if self.victims[group].is_empty() {
            self.victims[group] = target.first(target.majority() - 1);
        }
        target.victims.clone_from(&self.victims[group]);
        target
    }
}
