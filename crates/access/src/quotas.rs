//! Rate quotas.
//!
//! Traffic is never cut short: it runs up a debt of time, which the next traffic has to wait out. While no quota is
//! set, charging takes no lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_model::access::{Kind, Pattern};
use ferrymq_proto::state as pb;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::caller::Caller;

/// The longest that a request is slowed before it is refused. Stock clients wait 3 s for a send.
pub const PACE_MAX: Duration = Duration::from_secs(1);
/// Unused rate is kept for this long.
const BURST: Duration = Duration::from_secs(1);
/// The fewest accounts at which those without a debt are removed.
const SWEEP_FROM: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Direction {
    Produce,
    Consume,
}

/// The names whose quotas a request counts against.
#[derive(Clone, Copy)]
pub struct Traffic<'a> {
    direction: Direction,
    topic: &'a str,
    consumer_group: Option<&'a str>,
    user: Option<&'a str>,
}

impl<'a> Traffic<'a> {
    pub(crate) fn produced(caller: &'a Caller, topic: &'a str) -> Self {
        Self { direction: Direction::Produce, topic, consumer_group: None, user: caller.user() }
    }

    pub fn consumed(caller: &'a Caller, consumer_group: &'a str, topic: &'a str) -> Self {
        Self { direction: Direction::Consume, topic, consumer_group: Some(consumer_group), user: caller.user() }
    }
}

/// What the quotas demand of some traffic.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Throttle {
    /// The longest wait that any of its quotas demands, with a description of that quota.
    pub debt: Option<(Duration, String)>,
    /// The lowest rates of messages and of bytes, which one request should not exceed.
    pub rates: [Option<u64>; 2],
}

#[derive(Default)]
pub struct Quotas {
    are_set: AtomicBool,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    quotas: Vec<(Pattern, pb::Quota)>,
    /// For each name, the times at which its messages and its bytes so far are paid for.
    paid_at: HashMap<(Direction, Kind, String), [Instant; 2]>,
    swept_len: usize,
}

impl Quotas {
    pub(crate) fn set(&self, quotas: &BTreeMap<String, pb::Quota>) {
        let quotas = Vec::from_iter(quotas.iter().filter_map(|(pattern, quota)| Some((pattern.parse().ok()?, *quota))));
        let mut accounts = self.accounts.lock();
        if quotas != accounts.quotas {
            self.are_set.store(!quotas.is_empty(), Ordering::Relaxed);
            *accounts = Accounts { quotas, ..Accounts::default() };
        }
    }

    pub fn are_set(&self) -> bool {
        self.are_set.load(Ordering::Relaxed)
    }

    pub fn throttle(&self, traffic: Traffic<'_>) -> Throttle {
        self.charge(traffic, 0, 0)
    }

    /// Adds to the debts of the traffic, and returns what the quotas demand after that.
    pub fn charge(&self, traffic: Traffic<'_>, messages: usize, bytes: usize) -> Throttle {
        let mut throttle = Throttle::default();
        if !self.are_set() {
            return throttle;
        }
        let (mut accounts, now) = (self.accounts.lock(), Instant::now());
        let earliest = now.checked_sub(BURST).unwrap_or(now);
        let names = [
            (Kind::Topic, Some(traffic.topic)),
            (Kind::ConsumerGroup, traffic.consumer_group),
            (Kind::User, traffic.user),
        ];
        for (kind, name) in names.into_iter().filter_map(|(kind, name)| Some((kind, name?))) {
            let rates = accounts.rates(traffic.direction, kind, name);
            if rates == [None; 2] {
                continue;
            }
            let paid_at = accounts.paid_at.entry((traffic.direction, kind, name.to_owned())).or_insert([earliest; 2]);
            for (index, amount) in [messages, bytes].into_iter().enumerate() {
                let Some(rate) = rates[index] else { continue };
                paid_at[index] = paid_at[index].max(earliest) + Duration::from_secs_f64(amount as f64 / rate as f64);
                throttle.rates[index] = Some(throttle.rates[index].map_or(rate, |other| other.min(rate)));
                let debt = paid_at[index].saturating_duration_since(now);
                if debt > throttle.debt.as_ref().map_or(Duration::ZERO, |(other, _)| *other) {
                    let unit = ["messages", "bytes"][index];
                    throttle.debt = Some((debt, format!("the quota of {kind}:{name}, {rate} {unit} a second")));
                }
            }
        }
        if accounts.paid_at.len() > SWEEP_FROM.max(2 * accounts.swept_len) {
            accounts.paid_at.retain(|_, paid_at| paid_at.iter().any(|&at| at > earliest));
            accounts.swept_len = accounts.paid_at.len();
        }
        throttle
    }
}

impl Accounts {
    /// The rates of messages and of bytes for a name, each from the closest pattern that sets it.
    fn rates(&self, direction: Direction, kind: Kind, name: &str) -> [Option<u64>; 2] {
        [0, 1].map(|index| {
            let rates = self.quotas.iter().filter_map(|(pattern, quota)| {
                let rates = match direction {
                    Direction::Produce => [quota.produce_messages, quota.produce_bytes],
                    Direction::Consume => [quota.consume_messages, quota.consume_bytes],
                };
                Some((pattern.closeness(kind, name)?, rates[index])).filter(|&(_, rate)| rate > 0)
            });
            rates.max().map(|(_, rate)| rate)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_name_has_a_burst_and_then_a_debt_at_the_rate_of_its_closest_pattern() {
        let (quotas, rate) =
            (Quotas::default(), |produce_messages| pb::Quota { produce_messages, ..Default::default() });
        quotas.set(&[("Topic:*".to_owned(), rate(10)), ("Topic:orders".to_owned(), rate(100))].into());
        let debt = |direction, topic, messages| {
            let traffic = Traffic { direction, topic, consumer_group: None, user: None };
            quotas.charge(traffic, messages, 1 << 30).debt.map(|(debt, _)| debt.as_millis())
        };
        assert_eq!([100, 50].map(|count| debt(Direction::Produce, "orders", count)), [None, Some(500)]);
        assert_eq!(["a", "b"].map(|topic| debt(Direction::Produce, topic, 30)), [Some(2000); 2]);
        assert_eq!(debt(Direction::Consume, "orders", 1000), None);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(debt(Direction::Produce, "orders", 125), Some(250));
    }
}
