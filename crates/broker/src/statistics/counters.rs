//! The counters that the data path raises. None of them takes more than a read lock once its name is known.

use std::sync::atomic::{AtomicU64, Ordering};

use super::SendKind;
use super::meters::Meters;
use crate::Delivery;

#[derive(Default)]
pub(crate) struct Counters {
    pub sent: Meters,
    pub delivered: Meters,
    /// The polls that have found nothing, under one name.
    pub missed: Meters,
    pub transactions: TransactionCounters,
}

impl Counters {
    /// Counts the answer to a pull or a receive.
    pub fn count_poll<'a>(&self, group: &str, topic: &str, found: impl ExactSizeIterator<Item = &'a Delivery>) {
        let messages = found.len() as u64;
        let meter =
            if messages == 0 { self.missed.meter("") } else { self.delivered.meter(&delivery_key(topic, group)) };
        meter.count(SendKind::Normal, messages, found.map(|it| it.message.body.bytes().len() as u64).sum());
    }
}

/// The decisions and checks of transactions that have gone through this node.
#[derive(Default)]
pub struct TransactionCounters {
    pub commits: AtomicU64,
    pub rollbacks: AtomicU64,
    pub checks: AtomicU64,
}

impl TransactionCounters {
    pub(crate) fn count_decision(&self, commit: bool) {
        if commit { &self.commits } else { &self.rollbacks }.fetch_add(1, Ordering::Relaxed);
    }
}

/// The key of [`Series::Delivered`].
pub fn delivery_key(topic: &str, consumer_group: &str) -> String {
    [topic, consumer_group].join("@")
}

/// The topic, and the consumer group if it is a [`delivery_key`].
pub(super) fn split_key(key: &str) -> (&str, Option<&str>) {
    key.split_once('@').map_or((key, None), |(topic, group)| (topic, Some(group)))
}
