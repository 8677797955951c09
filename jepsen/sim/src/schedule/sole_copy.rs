//! An entry is committed on A and B only, and then damaged on A, with B stopped. A and C are a majority, but they
//! must wait for B.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::Schedule;
use crate::checks::require;
use crate::clients::marker;
use crate::history::Kind;
use crate::node::Death;
use crate::world::Verdict;
use crate::{os, trace};

/// Longer than it takes a node to give up on an entry once another leads.
const WAIT_MILLIS: u64 = 5000;
const ATTEMPTS_MAX: usize = 10;

impl Schedule {
    pub(super) fn damage_sole_copy(&mut self) -> Verdict {
        let (world, a) = (&mut self.world, self.fragile[0]);
        let mut others = Vec::from_iter(world.ids().into_iter().filter(|&id| id != a));
        others.shuffle(&mut world.rng);
        let (b, c) = (others[0], others[1]);
        world[c].kill(Death::Crash);
        world[c].until.down = u64::MAX;
        let mut send = || world.call(a, |client| async move { client.send(Kind::Plain, 0).await }).transpose();
        let sent = (0..ATTEMPTS_MAX).find_map(|_| send()?.transpose());
        let (id, _) = sent.ok_or("no service: two nodes of three take no send")??;
        let more_millis = world.rng.random_range(0..3) * 100;
        world.run_for(more_millis)?;

        let death = if world.rng.random() { Death::Crash } else { Death::PowerLoss };
        for id in [a, b] {
            world[id].kill(death);
        }
        let flipped = world[a].drive.flip_bit_of(&marker(id)).ok_or("lost write: it is not on its node's disk")?;
        tracing::info!("fault: message {id} is on nodes {a} and {b} only; after {death:?}, {flipped} is flipped");
        trace::count("fault: SoleCopy", 1);
        (world[b].until.down, world[c].until.down) = (os::now() + WAIT_MILLIS, 0);
        let before = world.clients.history.lock().acknowledged();
        world.run_for(WAIT_MILLIS - 10)?;
        require!(
            world.clients.history.lock().acknowledged() == before && !world[a].is_ready() && !world[c].is_ready(),
            "lost write: nodes {a} and {c} have gone on without message {id}"
        );
        self.wait_for_service()
    }
}
