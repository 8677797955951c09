//! Decides when which faults strike, from a seed.
//!
//! Faults come in episodes: one or a few begin, last a while and are healed. The next episode may begin before the
//! group has recovered.

mod alike;
mod consumers;
mod kind;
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
use serde::{Deserialize, Serialize};

pub use self::kind::{Choice, Kind};
use crate::bed::Group;
use crate::history::{Micros, Recorder, SECOND};
use crate::options::Test;
use crate::workload::Stage;

/// How long a group may take to recover, and its consumers to catch up. It bounds a hang, and says nothing of speed.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: Kind,
    pub group: usize,
    pub nodes: Vec<NodeId>,
    pub detail: String,
    /// When the harness set about it.
    pub begun: Micros,
    /// It was fully in force from `start` to `end`.
    pub start: Micros,
    pub end: Micros,
    /// There is evidence of that, such as a dropped packet or a lost write.
    pub took_effect: bool,
}

/// What a fault may choose from.
struct Scene<'a> {
    stage: &'a Stage<'a>,
    group: &'a Group,
    rng: StdRng,
    /// The largest minority. No other node loses data or has a wrong clock until the group is whole again.
    victims: Vec<NodeId>,
}

impl Scene<'_> {
    /// In random order, but more often than not with the leader first.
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
struct Strike<'a> {
    nodes: Vec<NodeId>,
    detail: String,
    /// Returns whether the fault took effect.
    heal: Box<dyn FnOnce() -> bool + 'a>,
}

impl<'a> Strike<'a> {
    fn new(nodes: &[NodeId], heal: impl FnOnce() -> bool + 'a) -> Self {
        Self { nodes: nodes.to_vec(), detail: String::new(), heal: Box::new(heal) }
    }

    fn saying(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }
}

fn strike<'a>(kind: Kind, scene: &mut Scene<'a>) -> Strike<'a> {
    let (majority, all) = (scene.majority(), scene.group.nodes().len());
    match kind {
        Kind::KillOne => process::kill(scene, 1),
        Kind::KillMajority => process::kill(scene, majority),
        Kind::KillAll => process::kill(scene, all),
        Kind::Pause => process::pause(scene),
        Kind::LeftBehind => scene.stage.with_ballast(|| process::leave_behind(scene)),
        Kind::Clock => process::clock(scene),
        Kind::Isolate => network::isolate(scene),
        Kind::Halves => network::halves(scene),
        Kind::Link => network::link(scene),
        Kind::OneWay => network::one_way(scene),
        Kind::Loss => network::loss(scene),
        Kind::SlowLink => network::slow_link(scene),
        Kind::PowerOne => storage::power(scene, 1),
        Kind::PowerAll => storage::power(scene, all),
        Kind::BitFlip => storage::damage(scene, storage::flip_bit),
        Kind::Truncate => storage::damage(scene, storage::truncate),
        Kind::Wipe => storage::damage(scene, storage::wipe),
        Kind::LastCopy => storage::last_copy(scene),
        Kind::FullDisk => storage::fill(scene),
        Kind::FailingSync => storage::break_sync(scene, ferrymq_tests::Disk::FailingSyncs),
        Kind::HangingSync => storage::break_sync(scene, ferrymq_tests::Disk::Hanging),
        Kind::SlowDisk => storage::slow_syncs(scene),
        Kind::Member => operator::member(scene),
        Kind::Transfer => operator::transfer(scene),
        Kind::RollingRestart => operator::rolling_restart(scene),
        Kind::SharedJump => alike::shared_jump(scene),
        Kind::LongStop => alike::long_stop(scene),
        Kind::AllFull => alike::all_full(scene),
        Kind::OddSetting => alike::odd_setting(scene),
        Kind::Grow => topics::grow(scene),
        Kind::Shrink => topics::shrink(scene),
        Kind::Recreate => topics::recreate(scene),
        Kind::AddGroup => topics::add_group(scene),
        Kind::Seek => topics::seek(scene),
        Kind::Restore => restore::restore(scene),
        Kind::RestartConsumers => consumers::restart(scene),
        Kind::PauseConsumers => consumers::pause(scene),
        Kind::Expire => consumers::expire(scene),
    }
}

pub struct Nemesis<'a> {
    stage: &'a Stage<'a>,
    test: &'a Test,
    kinds: &'a [Kind],
    groups: &'a [Group],
    recorder: &'a Recorder,
    /// Only for the schedule, which so does not depend on what the groups do.
    rng: StdRng,
    /// Every kind comes once before any comes again.
    deck: Vec<Kind>,
    /// For each group. Empty while it is whole.
    victims: Vec<Vec<NodeId>>,
    pub faults: Vec<Fault>,
    /// Of each group, just before the last heal. Only with a limit on elections.
    pub terms_at_heal: Vec<u64>,
}

impl<'a> Nemesis<'a> {
    pub fn new(stage: &'a Stage<'a>, kinds: &'a [Kind]) -> Self {
        let Stage { test, groups, recorder, .. } = *stage;
        let (rng, victims) = (StdRng::seed_from_u64(test.seed), vec![Vec::new(); groups.len()]);
        Self {
            stage,
            test,
            kinds,
            groups,
            recorder,
            rng,
            deck: Vec::new(),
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
            // Never twice in a row, so that the clients get some work done.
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
        let (mut strikes, home) = (Vec::new(), self.rng.random_range(0..self.groups.len()));
        for kind in kinds {
            let group = if self.rng.random_bool(0.7) { home } else { self.rng.random_range(0..self.groups.len()) };
            let (begun, mut scene) = (self.recorder.now(), self.scene(group));
            let Strike { nodes, detail, heal } = strike(kind, &mut scene);
            let start = self.recorder.now();
            strikes.push((Fault { kind, group, nodes, detail, begun, start, end: start, took_effect: false }, heal));
            scene.pause(0.0..0.5);
        }
        // Short ones are the more common, since most happens at a fault's two ends.
        let usual = 0.5 + 5.5 * self.rng.random::<f64>().powi(2);
        sleep(Duration::from_secs_f64(self.test.hold.map_or(usual, f64::from)));
        if self.test.elections_max.is_some() {
            self.terms_at_heal = self.groups.iter().map(Group::term).collect();
        }
        for (fault, heal) in strikes.into_iter().rev() {
            self.faults.push(Fault { end: self.recorder.now(), took_effect: heal(), ..fault });
        }
        Ok(())
    }

    fn draw(&mut self) -> Vec<Kind> {
        let (count, mut kinds) = (self.rng.random_range(1..=self.test.together) as usize, Vec::new());
        if self.deck.is_empty() {
            self.deck = self.kinds.to_vec();
            self.deck.shuffle(&mut self.rng);
        }
        while kinds.len() < count && !kinds.iter().any(|kind: &Kind| kind.comes_alone()) {
            let Some(kind) = self.deck.pop_if(|kind| kinds.is_empty() || !kind.comes_alone()) else { break };
            kinds.push(kind);
        }
        kinds.sort_by_key(|kind| kind.stage());
        kinds
    }

    fn scene(&mut self, group: usize) -> Scene<'a> {
        let rng = StdRng::from_rng(&mut self.rng);
        let mut scene = Scene { stage: self.stage, group: &self.groups[group], rng, victims: Vec::new() };
        if self.victims[group].is_empty() {
            self.victims[group] = scene.first(scene.majority() - 1);
        }
        scene.victims.clone_from(&self.victims[group]);
        scene
    }
}
