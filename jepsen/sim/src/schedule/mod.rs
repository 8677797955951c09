//! One run: load under faults, the heal, and the checks.

mod alike;
mod faults;
mod heal;
mod members;
mod sabotage;
mod sole_copy;

use clap::ValueEnum;
use ferrymq_raft::NodeId;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use self::faults::Fault;
use self::members::Replacement;
use crate::checks::{Verdict, require};
use crate::setup::{Sabotage, Setup};
use crate::world::World;
use crate::{checks, host, os, trace};

/// Most faults do their harm soon, so most runs are short.
const FAULTS_MILLIS: [u64; 5] = [2500, 2500, 2500, 4000, 9000];
const FAULTS_MIN: u64 = 3;
const DRAWS_MAX: usize = 1000;

struct Schedule {
    world: World,
    /// The minority whose data may be harmed, and the one whose clocks and settings may be wrong.
    fragile: Vec<NodeId>,
    skewed: Vec<NodeId>,
    replacement: Replacement,
}

pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Verdict {
    os::enter(seed);
    host::install();
    let mut rng = StdRng::seed_from_u64(seed);
    let setup = Setup::draw(&mut rng, sabotage);
    let mut schedule = Schedule::new(World::new(setup, rng));
    let verdict = schedule.run();
    // The process ends now, and closing the indexes would only take time.
    std::mem::forget(schedule);
    verdict
}

impl Schedule {
    fn new(mut world: World) -> Self {
        let mut minority = || {
            let mut ids = world.ids();
            ids.shuffle(&mut world.rng);
            ids[..ids.len() / 2].to_vec()
        };
        let (fragile, skewed) = (minority(), minority());
        tracing::info!(?world.setup, ?fragile, ?skewed);
        Self { world, fragile, skewed, replacement: Replacement::NotBegun }
    }

    fn run(&mut self) -> Verdict {
        self.world.load = if self.world.setup.has(Sabotage::Idle) { 1.0 } else { 40.0 };
        // In the other runs the faults begin while the group forms.
        if self.world.rng.random_bool(0.9) {
            self.wait_for_service()?;
            self.world.run_for(400)?;
            // Sabotage shows only in a group that serves, which this fault leaves down.
            if self.world.setup.founders == 3 && self.world.rng.random_bool(0.2) && self.world.setup.sabotage.is_none()
            {
                self.damage_sole_copy()?;
            }
        }
        if self.world.setup.sabotage.is_some() { self.sabotage() } else { self.inject_faults() }?;
        let verdict = self.heal();

        let history = self.world.clients.history.lock();
        trace::count("sends acknowledged", history.acknowledged() as u64);
        trace::count("sends unknown or refused", (history.sends.len() - history.acknowledged()) as u64);
        trace::count("barrier reads", history.bounds.len() as u64);
        trace::count("simulated seconds", self.world.running_millis() / 1000);
        verdict.and_then(|()| checks::check(&history)).and_then(|()| checks::check_enough(&history))
    }

    /// Each run has only some kinds of fault, so that those meet each other more often.
    fn inject_faults(&mut self) -> Verdict {
        let (start, rng) = (self.world.running_millis(), &mut self.world.rng);
        let (count, gap_max) = (rng.random_range(2..8), rng.random_range(300..1500));
        let mut kinds = Vec::from_iter(Fault::value_variants().sample(rng, count).copied());
        kinds.push(*Fault::OUTAGES.choose(rng).expect("there are some"));
        let (end, mut injected) = (start + FAULTS_MILLIS.choose(rng).expect("there are some"), 0);
        for _ in 0..DRAWS_MAX {
            if self.world.running_millis() >= end && injected >= FAULTS_MIN {
                break;
            }
            let fault = *kinds.choose(&mut self.world.rng).expect("there are some");
            let Some(detail) = self.inject(fault) else {
                self.world.run_for(20)?;
                continue;
            };
            tracing::info!("fault: {fault:?} {detail}");
            trace::count(&format!("fault: {fault:?}"), 1);
            injected += 1;
            let gap = if self.world.rng.random_bool(0.3) { 100 } else { gap_max };
            let gap = self.world.rng.random_range(0..gap);
            self.world.run_for(gap)?;
        }
        require!(injected >= FAULTS_MIN, "too little: only {injected} faults could be injected");
        Ok(())
    }
}
