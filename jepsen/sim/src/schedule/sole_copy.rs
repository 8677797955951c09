//! An entry is committed on A and B only, and then damaged on A, with B stopped. A and C are a majority, but they
//! must wait for B.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::Schedule;
use super::faults::Fault;
use crate::checks::{Verdict, require};
use crate::clients::marker;
use crate::history::Kind;
use crate::node::Death;
use crate::trace;

/// Longer than it takes a node to give up on an entry once another leads.
const WAIT_MILLIS: u64 = 5000;
const ELECTION_MILLIS: u64 = 1500;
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
        let more_millis = *[0, 0, 0, 150].choose(&mut world.rng).expect("there are some");
        world.run_for(more_millis)?;

        let death = if world.rng.random_bool(0.3) { Death::Crash } else { Death::PowerLoss };
        for id in [a, b] {
            world[id].kill(death);
        }
        tracing::info!("fault: message {id} is on nodes {a} and {b} only, which suffer a {death:?}");
        trace::count("fault: SoleCopy", 1);
        (world[b].until.down, world[c].until.down) = (u64::MAX, 0);
        if world.rng.random_bool(0.2) {
            world[a].may_renew = true;
            world[a].drive.flip_bit_of(&marker(id)).ok_or("lost write: it is not on its node's disk")?;
            let before = world.clients.history.lock().acknowledged();
            world.run_for(WAIT_MILLIS)?;
            require!(
                world.clients.history.lock().acknowledged() == before && !world[a].is_ready() && !world[c].is_ready(),
                "lost write: nodes {a} and {c} have gone on without message {id}"
            );
        } else {
            // Any other harm may spare the entry. If they go on without it, the history will show that.
            let fault = *[Fault::BitFlip, Fault::Truncation, Fault::DeletedFile]
                .choose(&mut world.rng)
                .expect("there are some");
            let detail = self.damage(a, fault);
            tracing::info!("fault: {fault:?} {detail:?}");
            self.world.run_for(ELECTION_MILLIS)?;
        }
        self.world[b].until.down = 0;
        Ok(())
    }
}
