//! Two stores apply the same random log. One never touches its disk, and the other flushes and restarts at random.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::discriminant;

use ferrymq_model::Timestamp;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{DeliveryStatus, Done, Error, LEVEL, State, Sweeper, TopicId, pb};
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
        let trims = commands.iter().any(|command| matches!(command.kind, Kind::Trim(_)));
        if trims {
            self.ledger.observe(&self.steady);
        }
        let applied = self.steady.apply(now, commands);
        assert_eq!(self.shaken.apply(now, commands), applied, "entry {}: {commands:?}", self.history.len() + 1);
        commands.iter().zip(&applied.0).for_each(|(command, outcome)| self.ledger.record(now, command, outcome));
        if trims {
            self.check_pending();
            self.check_leases();
        }
        self.history.push_mut(applied)
    }

    /// Each message that may still be delivered has its own body above the floor, and is counted.
    fn check_pending(&self) {
        let (replica, state) = (&self.steady, self.steady.state());
        let timers = replica.timers().into_iter().filter(|timer| replica.is_deliverable(timer));
        let timers = Vec::from_iter(timers.map(|timer| (timer.due.position, timer.message)));
        let halves = replica.checks().into_iter().map(|due| due.position);
        let halves = halves.map(|position| (position, state.half(position).unwrap().unwrap().message.unwrap()));
        let halves = Vec::from_iter(halves.filter(|(_, it)| state.catalog().topic_by_id(TopicId(it.topic)).is_some()));
        let mut bodies = BTreeMap::new();
        for &(position, message) in timers.iter().chain(&halves) {
            let (location, found) = (message.location.unwrap(), state.placement(position).unwrap().unwrap());
            assert_eq!([location, found.location].map(|it| replica.text(it)), [self.ledger.text(position); 2]);
            bodies.insert(position, location);
        }
        let len = bodies.values().map(|location| u64::from(location.len)).sum();
        assert_eq!(state.pending(), pb::Tally { timers: timers.len() as u64, halves: halves.len() as u64, len });
        let listed = replica.pending_bodies(replica.end()).into_iter().map(|body| (body.position, body.location));
        assert_eq!(BTreeMap::from_iter(listed), bodies);
    }

    fn check_leases(&self) {
        let state = self.steady.state();
        for queue in state.catalog().topics().flat_map(|(_, topic)| (0..4).map(move |id| topic.queue(id))) {
            let (start, firsts) =
                (state.bounds(queue).unwrap().start, GROUPS.map(|it| state.first_unsettled(it, queue)));
            assert!(firsts.into_iter().flat_map(Result::unwrap).all(|first| first >= start), "in {queue:?}");
        }
        self.check_lags();
    }

    /// The lag is kept as a count, and must be what a look at each message finds.
    fn check_lags(&self) {
        let state = self.steady.state();
        for progress in state.progress(None, state.time()).unwrap() {
            let topic = state.catalog().topic(&progress.topic).unwrap();
            for it in progress.queues.iter().filter(|it| it.offset.is_some()) {
                let standings = self.steady.slots(topic.queue(it.id)).into_iter();
                let standings =
                    standings.map(|slot| state.delivery_status(&progress.consumer_group, &slot.placement).unwrap());
                let unconsumed =
                    standings.filter(|it| matches!(it, Some(DeliveryStatus::Untaken | DeliveryStatus::Leased(_))));
                assert_eq!(it.behind().total(), unconsumed.count() as u64, "{progress:?}");
            }
        }
    }

    /// Once all has expired, nothing is left that grows with the messages.
    fn expire_all(&mut self) {
        self.apply(Timestamp::MAX, &[Command::trim(u64::MAX)]);
        while let Some(sweep) = Sweeper::default().look(self.steady.state(), Timestamp::MAX, 0).unwrap() {
            self.apply(Timestamp::MAX, &[Kind::Sweep(sweep).into()]);
        }
        let mut tables = self.steady.tables();
        // These tables may stay: single records, topics, consumer groups, clients, bounds, offsets, missed counts, lite
        // ids, one record for each queue of dead letters, skips, unknown readers and broadcasters.
        tables.retain(|table, _| !"FCDRXTGNqouigzUB".contains(*table));
        assert_eq!(tables, BTreeMap::new());
        let summary = self.steady.state().summary().unwrap();
        assert_eq!((summary.retained, summary.pending), (0, pb::Tally::default()));
        assert!(self.steady.tables().get(&'i').is_none_or(|&keys| keys <= summary.topics));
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
            self.shaken.machine().state().checkpoint(&dir.path().join("copy")).unwrap();
            self.shaken.restore(&dir.path().join("copy"))
        } else {
            self.shaken.restart()
        };
        assert!(self.history.ends_with(&replayed), "a replay up to entry {} went another way", self.history.len());
        self.compare();
    }

    fn compare(&self) {
        let (steady, shaken) = (self.steady.dump(), self.shaken.dump());
        let difference = (0..steady.len().max(shaken.len())).find(|&at| steady.get(at) != shaken.get(at));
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
        // These are the letters of the tables of leases, expiries, keys and attempts.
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
    format!("{:?}", (topics, settings, catalog.neighbours(), connections, members, state.floor(), state.pending()))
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
        for entry in 0..ENTRIES {
            // The group is upgraded midway, and a node that lags still proposes at the old level for a while.
            let level = if entry > 150 + 50 * rng.random_range(0..2) { LEVEL } else { 2 };
            (pair.steady.level, pair.shaken.level) = (level, level);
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
        assert!(pair.steady.state().floor() > ENTRIES as u64 / 2, "the trims have not kept up");
        pair.drain();
        pair.settle();
        pair.compare();
        pair.ledger.audit(&pair.shaken);
        pair.expire_all();
        pair.restart(false);
        fates.extend(pair.ledger.fates());
    }
    assert_eq!(kinds.len(), KINDS, "some kind of command never succeeded");
    assert_eq!(fates, [Fate::Open, Fate::Delivered, Fate::Withdrawn, Fate::Deleted].into());
}
