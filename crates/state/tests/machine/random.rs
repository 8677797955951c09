//! Two stores apply the same random log. One never touches its disk, and the other flushes and restarts at random.

use std::collections::{BTreeSet, HashSet};
use std::mem::discriminant;

use ferrymq_model::Timestamp;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Error, State, pb};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::generator::{GROUPS, Generator, KINDS};
use crate::ledger::{Fate, Ledger};
use crate::replica::{Applied, Command, Replica};

const SEEDS: u64 = 6;
const ENTRIES: usize = 1000;

struct Pair {
    /// A flush of `shaken` that has started.
    flush: Option<Box<dyn FnOnce() -> Result<(), Error>>>,
    steady: Replica,
    shaken: Replica,
    history: Vec<Applied>,
    ledger: Ledger,
}

impl Pair {
    fn apply(&mut self, now: Timestamp, commands: &[Command]) -> &Applied {
        let applied = self.steady.apply(now, commands);
        assert_eq!(self.shaken.apply(now, commands), applied, "entry {}: {commands:?}", self.history.len() + 1);
        commands.iter().zip(&applied.0).for_each(|(command, outcome)| self.ledger.record(now, command, outcome));
        self.history.push_mut(applied)
    }

    fn step_flush(&mut self) {
        match self.flush.take() {
            Some(end) => end().unwrap(),
            None => self.flush = Some(Box::new(self.shaken.start_flush())),
        }
    }

    fn restart(&mut self, from_checkpoint: bool) {
        self.flush = None;
        let replayed = if from_checkpoint {
            let dir = tempfile::tempdir().unwrap();
            self.shaken.machine().checkpoint(&dir.path().join("copy")).unwrap();
            self.shaken.restore(&dir.path().join("copy"))
        } else {
            self.shaken.restart()
        };
        assert!(self.history.ends_with(&replayed), "a replay up to entry {} went another way", self.history.len());
        self.compare();
    }

    fn compare(&self) {
        let (steady, shaken) = (self.steady.dump(), self.shaken.dump());
        let difference = (0..steady.len().max(shaken.len())).find(|&place| steady.get(place) != shaken.get(place));
        assert_eq!(difference.map(|at| (steady.get(at), shaken.get(at))), None, "after entry {}", self.history.len());
        assert_eq!(in_memory(self.steady.state()), in_memory(self.shaken.state()));
    }

    /// Abandons every open half, and fires every timer.
    fn drain(&mut self) {
        let positions = self.steady.checks().iter().map(|due| due.position.0).collect();
        self.apply(Timestamp::MAX, &[Kind::Check(pb::Check { positions, ..Default::default() }).into()]);
        let release = self.steady.release(&self.steady.timers(), |timer| self.steady.is_deliverable(timer));
        self.apply(Timestamp::MAX, &[release]);
        assert_eq!((self.steady.checks(), self.steady.timers()), (vec![], vec![]));
    }

    /// Leases and acks all that is unsettled. A broken list or a lost index entry would leave something behind.
    fn settle(&mut self) {
        let topics = Vec::from_iter(self.steady.state().catalog().topics().map(|(_, topic)| topic.id.0));
        for (topic, group) in topics.into_iter().flat_map(|topic| GROUPS.map(|group| (topic, group))) {
            let of = pb::GroupTopic { consumer_group: group.to_owned(), topic };
            loop {
                let lease = pb::Lease { runs: Vec::new(), ..self.steady.lease(&of, 0, true, None) };
                let outcome = self.apply(Timestamp::MAX, &[Kind::Lease(lease).into()]).0[0].clone();
                let Ok(Done::Leased(grants)) = outcome else { panic!("a lease gave {outcome:?}") };
                if grants.is_empty() {
                    break;
                }
                let receipts = grants.iter().map(|grant| grant.receipt).collect();
                self.apply(Timestamp::MAX, &[Kind::Ack(pb::Ack { of: Some(of.clone()), receipts }).into()]);
            }
        }
        // The letters of the tables of leases, expiries, keys and attempts.
        assert_eq!(self.steady.dump().iter().find(|(key, _)| b"axym".contains(&key[0])), None);
    }
}

/// What a restart has to build again from the store.
fn in_memory(state: &State) -> String {
    let (catalog, roster) = (state.catalog(), state.roster());
    let topics: Vec<_> = catalog.topics().collect();
    let connections: Vec<_> = roster.connections().map(|(id, expires)| (id, expires, roster.attached(id))).collect();
    let members = GROUPS.map(|group| roster.members(group).collect::<Vec<_>>());
    let settings = (catalog.topics_index(), catalog.is_read_only(), catalog.consumer_groups(), catalog.document());
    format!("{:?}", (topics, settings, connections, members))
}

/// `FERRYMQ_TEST_SEED` picks the first seed.
#[test]
fn a_store_that_restarts_at_random_equals_one_that_never_does() {
    let first = std::env::var("FERRYMQ_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (mut kinds, mut fates) = (HashSet::new(), BTreeSet::new());
    for seed in first..first + SEEDS {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed);
        let mut generator = Generator::new(StdRng::seed_from_u64(rng.random()));
        let (flush, history, ledger, mut now) = Default::default();
        let mut pair = Pair { flush, steady: Replica::new(), shaken: Replica::new(), history, ledger };
        for _ in 0..ENTRIES {
            now = Timestamp::plus_millis(now, [0, 0, 1, 49, 100][rng.random_range(0..5)]);
            let commands: Vec<_> = (0..rng.random_range(0..6)).map(|_| generator.command(&pair.steady, now)).collect();
            let outcomes = commands.iter().zip(&pair.apply(now, &commands).0);
            kinds.extend(outcomes.filter(|(_, outcome)| outcome.is_ok()).map(|(it, _)| discriminant(&it.kind)));
            match rng.random_range(0..1000) {
                0..80 => pair.step_flush(),
                80..95 => pair.restart(false),
                95..97 => pair.restart(true),
                _ => {}
            }
        }
        pair.restart(false);
        pair.drain();
        pair.settle();
        pair.compare();
        pair.ledger.audit(&pair.shaken);
        fates.extend(pair.ledger.fates());
    }
    assert_eq!(kinds.len(), KINDS, "some kind of command never succeeded");
    assert_eq!(fates, [Fate::Open, Fate::Delivered, Fate::Withdrawn, Fate::Deleted].into());
}
