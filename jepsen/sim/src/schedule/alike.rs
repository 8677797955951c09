//! Faults against which replication is no help, since they hit every node alike, or are one node's word for all.

use std::sync::atomic::Ordering;

use rand::seq::IndexedRandom;

use super::Schedule;
use crate::node::Death;
use crate::os;
use crate::setup::{self, RESERVE_LEN};

const DAY_MILLIS: i64 = 86_400_000;
const STOP_MILLIS: u64 = 3 * 3_600_000;

impl Schedule {
    /// It ends when a node does, since nothing tells one that starts that its clock has jumped.
    pub(super) fn jump_all_clocks(&mut self, until: u64) -> Option<String> {
        let world = &mut self.world;
        let millis = [60_000, 30 * DAY_MILLIS].choose(&mut world.rng)? * [-1, 1].choose(&mut world.rng)?;
        world.nodes.iter().all(|node| node.local().is_some()).then_some(())?;
        world.setup.shared_skew_millis.store(millis, Ordering::Relaxed);
        world.until.clocks_wrong = until;
        Some(format!("by {millis} ms"))
    }

    /// A group that has yet to apply anything has no service in which there could be a gap.
    pub(super) fn stop_for_long(&mut self) -> Option<String> {
        self.world.nodes.iter().filter_map(|node| node.broker()).find(|it| it.replica.applied_millis() > 0)?;
        self.world.nodes.iter_mut().for_each(|node| node.kill(Death::Crash));
        let start = os::now();
        os::advance(STOP_MILLIS);
        self.world.stopped_millis += STOP_MILLIS;
        self.world.clients.history.lock().stops.push(start..os::now());
        Some("for three hours".to_owned())
    }

    /// So far that room is made, that sends are refused, or that the reserve is used up bit by bit.
    pub(super) fn fill_volumes(&mut self, until: u64) -> Option<String> {
        let percent = *[100, 100, 40, 0, 0].choose(&mut self.world.rng)?;
        setup::set_free_len(Some(RESERVE_LEN * percent / 100));
        self.world.until.volumes_full = until;
        self.world.clients.history.lock().was_short_of_room = true;
        Some(format!("with {percent}% of the reserve free beside it"))
    }

    /// A node starts again with settings that would keep next to nothing, and has them from then on.
    pub(super) fn set_oddly(&mut self) -> Option<String> {
        let id = *self.skewed.choose(&mut self.world.rng)?;
        self.world[id].kill(Death::Crash);
        self.world[id].has_odd_settings = true;
        Some(format!("node {id}"))
    }
}
