//! The kinds of fault. Each ends by itself after a while, so they overlap.

use std::sync::atomic::Ordering;

use clap::ValueEnum;
use ferrymq_raft::{Change, NodeId};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::Schedule;
use crate::node::Death;
use crate::{net, os};

const YEAR_MILLIS: i64 = 365 * 86_400_000;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Fault {
    Crash,
    PowerLoss,
    Restart,
    Pause,
    Partition,
    Delay,
    SlowLink,
    Reset,
    ClockJump,
    SlowDisk,
    FailingDisk,
    BitFlip,
    Truncation,
    DeletedFile,
    RuinedIndex,
    Wipe,
    Membership,
    Transfer,
    SharedJump,
    LongStop,
    FullVolumes,
    OddSetting,
}

use Fault::*;

impl Fault {
    pub const OUTAGES: [Self; 4] = [Crash, PowerLoss, Pause, Partition];
}

impl Schedule {
    /// Says what it has done. `None` if there is nothing to inject it into now.
    pub(super) fn inject(&mut self, fault: Fault) -> Option<String> {
        let longest = *[300, 1200, 3500].choose(&mut self.world.rng)?;
        // Slowness does its harm, and is noticed, only after a while.
        let longest = if matches!(fault, SlowDisk | SlowLink) { 3 * longest } else { longest };
        let millis = self.world.rng.random_range(0..longest);
        let (node, until) = (self.target()?, os::now() + millis);
        let detail = match fault {
            Crash => self.kill(node, Death::Crash, until),
            PowerLoss => self.kill(node, Death::PowerLoss, until),
            Partition => self.partition(node, until),
            SlowDisk => self.slow_disks(node, until)?,
            BitFlip | Truncation | DeletedFile | RuinedIndex | Wipe => self.harm(fault, until)?,
            ClockJump => self.jump_clock(until)?,
            SharedJump => self.jump_all_clocks(until)?,
            LongStop => self.stop_for_long()?,
            FullVolumes => self.fill_volumes(until)?,
            OddSetting => self.set_oddly()?,
            Membership => self.change_members()?,
            _ => self.disturb(fault, node, until).map(|()| format!("node {node}"))?,
        };
        Some(format!("{detail}, for {millis} ms"))
    }

    /// A node that is up, and as often as not the leader.
    fn target(&mut self) -> Option<NodeId> {
        let up = Vec::from_iter(self.world.nodes.iter().filter(|node| node.is_up()).map(|node| node.id));
        self.world.leader().filter(|_| self.world.rng.random_bool(0.4)).or(up.choose(&mut self.world.rng).copied())
    }

    fn disturb(&mut self, fault: Fault, id: NodeId, until: u64) -> Option<()> {
        let (ids, world) = (self.world.ids(), &mut self.world);
        let (other, amount) = (*ids.choose(&mut world.rng)?, world.rng.random_range(0..20));
        match fault {
            Restart => {
                world[id].broker()?;
                world[id].stop();
                world[id].until.down = until;
            }
            Pause => world[id].until.paused = until,
            Delay => net::with(|net| {
                for (from, to) in ids.iter().flat_map(|&other| [(id, other), (other, id)]) {
                    let link = net.link(from, to);
                    (link.slow_until, link.slow_millis) = (until, world.rng.random_range(0..=40 * amount));
                }
            }),
            Reset => net::with(|net| net.reset(id, || world.rng.random_bool(0.7))).then_some(())?,
            SlowLink => net::with(|net| {
                for from in ids.iter().filter(|&&from| from != id) {
                    let link = net.link(*from, id);
                    (link.narrow_until, link.narrow_rate) = (until, 1000 * (amount + 1));
                }
            }),
            FailingDisk => {
                world[id].drive.memory.fail_after(amount);
                world[id].until.disk_failing = Some(until);
            }
            Transfer => {
                let change = Change::Lead((amount > 5).then_some(other));
                world[id]
                    .spawn(|client| async move { _ = client.supervisor.replica.change(change).await })
                    .then_some(())?;
            }
            _ => unreachable!("{fault:?} is no disturbance of one node"),
        }
        Some(())
    }

    /// One node, several or all: at once, or each in the middle of its next writes.
    fn kill(&mut self, first: NodeId, death: Death, until: u64) -> String {
        let share = *[0.0, 0.0, 0.5, 1.0].choose(&mut self.world.rng).expect("there are some");
        let (mut ids, is_sudden) = (self.world.ids(), self.world.rng.random());
        ids.retain(|&id| id == first || self.world.rng.random_bool(share));
        for &id in &ids {
            let (changes, until) = (self.world.rng.random_range(0..12), self.world.rng.random_range(os::now()..=until));
            let node = &mut self.world[id];
            node.until.down = until;
            if is_sudden || !node.is_up() { node.kill(death) } else { node.doom(death, changes) }
        }
        format!("nodes {ids:?}")
    }

    /// Slows the disks of one node, of several or of all.
    fn slow_disks(&mut self, first: NodeId, until: u64) -> Option<String> {
        let (mut ids, rng) = (self.world.ids(), &mut self.world.rng);
        let (share, millis) = (*[0.0, 0.0, 0.5, 1.0].choose(rng)?, 50 * rng.random_range(1..=20));
        ids.retain(|&id| id == first || rng.random_bool(share));
        for &id in &ids {
            (self.world[id].until.disk_slow, self.world[id].slow_disk_millis) = (until, millis);
        }
        Some(format!("nodes {ids:?}, up to {millis} ms"))
    }

    fn partition(&mut self, node: NodeId, until: u64) -> String {
        let (mut ids, rng) = (self.world.ids(), &mut self.world.rng);
        ids.shuffle(rng);
        let (half, other) = (&ids[..ids.len() / 2], if ids[0] == node { ids[1] } else { ids[0] });
        let shape = *["alone", "deaf", "mute", "one link", "one way", "halves", "bridge", "random"]
            .choose(rng)
            .expect("there are some");
        let mut is_cut = |from: NodeId, to: NodeId| match shape {
            "alone" => from == node || to == node,
            "deaf" => to == node,
            "mute" => from == node,
            "one link" => [(node, other), (other, node)].contains(&(from, to)),
            "one way" => (from, to) == (node, other),
            "halves" => half.contains(&from) != half.contains(&to),
            "bridge" => half.contains(&from) != half.contains(&to) && ![from, to].contains(&ids[ids.len() - 1]),
            _ => (from, to) == (other, node) || rng.random_bool(0.4),
        };
        let pairs = ids.iter().flat_map(|&from| ids.iter().map(move |&to| (from, to)));
        let cuts = Vec::from_iter(pairs.filter(|&(from, to)| from != to && is_cut(from, to)));
        net::with(|net| cuts.iter().for_each(|&(from, to)| net.link(from, to).cut_until = until));
        format!("{shape} {cuts:?}")
    }

    fn jump_clock(&mut self, until: u64) -> Option<String> {
        let rng = &mut self.world.rng;
        let id = *self.skewed.choose(rng)?;
        let millis = [900, 3000, 60_000, YEAR_MILLIS].choose(rng)? * [-1, 1].choose(rng)?;
        self.world.clients.history.lock().has_skew = true;
        self.world[id].skew_millis.store(millis, Ordering::Relaxed);
        self.world[id].until.clock_wrong = until;
        Some(format!("node {id} by {millis} ms"))
    }

    /// Only a bit may flip under a running node.
    fn harm(&mut self, fault: Fault, until: u64) -> Option<String> {
        let id = *self.fragile.choose(&mut self.world.rng)?;
        let death = *[Death::Crash, Death::PowerLoss].choose(&mut self.world.rng)?;
        let stays_up = matches!(fault, BitFlip) && self.world.rng.random();
        // Until it has formed, a group needs every one of its first disks.
        if self.world.clients.history.lock().acknowledged() == 0 || self.world[id].until.disk_failing.is_some() {
            return None;
        }
        if !stays_up {
            self.world[id].kill(death);
            self.world[id].until.down = until;
        }
        let state = if stays_up { "running".to_owned() } else { format!("after a {death:?}") };
        Some(format!("node {id}, {state}: {}", self.damage(id, fault)?))
    }

    pub(super) fn damage(&mut self, id: NodeId, fault: Fault) -> Option<String> {
        self.world[id].may_renew |= !matches!(fault, RuinedIndex);
        let (drive, rng) = (self.world[id].drive.clone(), &mut self.world.rng);
        match fault {
            BitFlip => drive.flip_bit(rng),
            Truncation => drive.truncate_file(rng),
            DeletedFile => drive.delete_file(rng),
            RuinedIndex => drive.ruin_index(rng),
            Wipe => {
                self.world[id].drive.wipe();
                Some("everything".to_owned())
            }
            _ => unreachable!("{fault:?} harms no data"),
        }
    }
}
