//! Counters by name. Their number is bounded, and their sum never falls, even when a name is deleted.

use std::collections::HashMap;
use std::ops::{Add, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_model::Timestamp;
use ferrymq_proto::siblings::Window;
use parking_lot::{Mutex, RwLock};

use super::Counts;
use super::history::History;

/// The most names that have a meter of their own. Further names only count towards the sum.
const METERS_MAX: usize = 32_768;
/// The most names that are listed. Those that come first stay listed for as long as they exist, so that no series comes
/// and goes.
const LISTED_MAX: usize = 2000;

/// RocketMQ's message types. Only sends tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendKind {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

const KINDS: [SendKind; 4] = [SendKind::Normal, SendKind::Fifo, SendKind::Delay, SendKind::Transaction];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MeterReading {
    /// The name, or `None` for the sum of the meters that are not listed.
    pub key: Option<Arc<str>>,
    pub kind: SendKind,
    pub counts: Counts,
}

#[derive(Default)]
pub(crate) struct Meter {
    /// The messages, bytes and requests of each kind.
    counters: [[AtomicU64; 3]; KINDS.len()],
    is_listed: bool,
    history: Mutex<History>,
}

impl Meter {
    pub fn count(&self, kind: SendKind, messages: u64, bytes: u64) {
        self.add(kind, Counts { messages, bytes, requests: 1 });
    }

    fn add(&self, kind: SendKind, Counts { messages, bytes, requests }: Counts) {
        for (counter, amount) in self.counters[kind as usize].iter().zip([messages, bytes, requests]) {
            counter.fetch_add(amount, Ordering::Relaxed);
        }
    }

    fn read(&self, kind: SendKind) -> Counts {
        let [messages, bytes, requests] = self.counters[kind as usize].each_ref().map(|it| it.load(Ordering::Relaxed));
        Counts { messages, bytes, requests }
    }

    fn total(&self) -> Counts {
        KINDS.into_iter().map(|kind| self.read(kind)).fold(Counts::default(), Add::add)
    }
}

#[derive(Default)]
pub(crate) struct Meters {
    table: RwLock<Table>,
    /// The meter for the names beyond the limit. It also has what unlisted meters had counted when they were dropped.
    rest: Arc<Meter>,
    sum: Mutex<History>,
}

#[derive(Default)]
struct Table {
    meters: HashMap<Arc<str>, Arc<Meter>>,
    listed: usize,
    /// What listed meters had counted when they were dropped.
    retired: Counts,
}

impl Meters {
    pub fn meter(&self, key: &str) -> Arc<Meter> {
        let table = self.table.read();
        if let Some(meter) = table.meters.get(key).or((table.meters.len() >= METERS_MAX).then_some(&self.rest)) {
            return meter.clone();
        }
        drop(table);
        let Table { meters, listed, .. } = &mut *self.table.write();
        let new = || {
            let is_listed = *listed < LISTED_MAX;
            *listed += usize::from(is_listed);
            Arc::new(Meter { is_listed, ..Meter::default() })
        };
        meters.entry(key.into()).or_insert_with(new).clone()
    }

    /// Returns the meters that have counted anything, sorted by key.
    pub(super) fn readings(&self) -> Vec<MeterReading> {
        let (table, mut readings) = (self.table.read(), Vec::new());
        let mut rest = KINDS.map(|kind| MeterReading { key: None, kind, counts: self.rest.read(kind) });
        for (key, meter) in &table.meters {
            for (kind, counts) in KINDS.map(|kind| (kind, meter.read(kind))) {
                if !meter.is_listed {
                    rest[kind as usize].counts = rest[kind as usize].counts + counts;
                } else if counts.requests > 0 {
                    readings.push(MeterReading { key: Some(key.clone()), kind, counts });
                }
            }
        }
        drop(table);
        readings.sort_by(|one, other| one.key.cmp(&other.key));
        readings.extend(rest.into_iter().filter(|it| it.counts.requests > 0));
        readings
    }

    /// Returns the window of one name, or with `None` of all.
    pub(super) fn window(&self, key: Option<&str>, since: Timestamp, uptime: Range<Timestamp>) -> Window {
        let Some(key) = key else { return self.sum.lock().window(self.total(), since, uptime) };
        let meter = self.table.read().meters.get(key).cloned().unwrap_or_default();
        meter.history.lock().window(meter.total(), since, uptime)
    }

    /// Records each meter's history, and drops the meters of names that do not exist.
    pub(super) fn sample(&self, tick: Timestamp, exists: impl Fn(&str) -> bool) {
        self.sum.lock().record(tick, self.total());
        let all = Vec::from_iter(self.table.read().meters.iter().map(|(key, meter)| (key.clone(), meter.clone())));
        for (key, meter) in all {
            if exists(&key) {
                meter.history.lock().record(tick, meter.total());
                continue;
            }
            let mut table = self.table.write();
            // With a further reference a request is under way, which may create the name.
            if Arc::strong_count(&meter) == 2 {
                table.meters.remove(&key);
                if meter.is_listed {
                    (table.listed, table.retired) = (table.listed - 1, table.retired + meter.total());
                } else {
                    KINDS.into_iter().for_each(|kind| self.rest.add(kind, meter.read(kind)));
                }
            }
        }
    }

    fn total(&self) -> Counts {
        let table = self.table.read();
        table.meters.values().map(|meter| meter.total()).fold(table.retired + self.rest.total(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bounded_and_no_sum_ever_falls() {
        const NAMES: u64 = METERS_MAX as u64 + 100;
        let (meters, uptime) = (Meters::default(), Timestamp(0)..Timestamp(20_000));
        (0..NAMES).for_each(|name| meters.meter(&name.to_string()).count(SendKind::Delay, 1, 10));
        let totals = || {
            let (readings, all) = (meters.readings(), meters.window(None, Timestamp(0), uptime.clone()));
            (meters.table.read().meters.len(), readings.len(), readings.last().unwrap().counts.messages, all.messages)
        };
        let unlisted = NAMES - LISTED_MAX as u64;
        assert_eq!(totals(), (METERS_MAX, LISTED_MAX + 1, unlisted, NAMES));

        let _in_use = meters.meter("1");
        meters.sample(Timestamp(10_000), |name| name == "0");
        assert_eq!(totals(), (2, 3, unlisted, NAMES));
        meters.meter("new").count(SendKind::Normal, 5, 0);
        assert_eq!(totals(), (3, 4, unlisted, NAMES + 5));
        assert_eq!(meters.window(None, Timestamp(10_000), uptime.clone()).messages, 5);
    }
}
