//! What one node holds of a topic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ferrymq_wire::record::Record;

use super::Raw;
use crate::{Outcome, wait};

/// A topic's messages by queue and offset. The store host is blanked, since each node may fill in its own.
pub struct Replica(pub BTreeMap<(u32, u64), Record>);

impl Replica {
    /// Reads each queue up to its entry in `ends`, and asserts that its offsets have no gap.
    #[track_caller]
    pub(crate) fn read(raw: &Raw, group: &str, topic: &str, ends: &[u64]) -> Self {
        let mut records = BTreeMap::new();
        for (queue, &end) in (0..).zip(ends) {
            let mut offset = raw.min_offset(topic, queue);
            while offset < end {
                let pulled = wait::for_some(&format!("offset {offset} of {topic}/{queue}"), || {
                    Some(raw.pull_for(group, topic, queue, offset)).filter(|pulled| !pulled.is_empty())
                });
                for record in pulled.into_iter().take((end - offset) as usize) {
                    assert_eq!((record.queue_id, record.queue_offset), (queue as i32, offset as i64), "in {topic}");
                    records.insert((queue, offset), Record { store_host: SocketAddr::from(([0; 4], 0)), ..record });
                    offset += 1;
                }
            }
        }
        Self(records)
    }

    pub(crate) fn difference(&self, other: &Self) -> Option<String> {
        let at = self.0.keys().chain(other.0.keys()).find(|at| self.0.get(at) != other.0.get(at))?;
        Some(format!("at queue and offset {at:?}, {:?} against {:?}", self.0.get(at), other.0.get(at)))
    }

    /// Asserts that each acknowledged message is at the queue and offset that its acknowledgement named.
    #[track_caller]
    pub fn assert_holds(&self, outcomes: &[Outcome]) {
        for outcome in outcomes {
            let Some(sent) = &outcome.sent else { continue };
            let stored = self.0.get(&(sent.queue, sent.offset));
            let number = stored.map(|record| property(record, "n").and_then(|number| number.parse().ok()));
            assert_eq!(number, Some(outcome.number), "the number of the message acknowledged as {sent:?}");
        }
    }

    /// Returns the numbers of the numbered messages, queue by queue and with any repeats.
    pub fn numbers(&self) -> Vec<u64> {
        self.0.values().filter_map(|record| property(record, "n")?.parse().ok()).collect()
    }

    /// Asserts that each of `numbers` is somewhere in the topic, and that no number at all is there twice.
    #[track_caller]
    pub fn assert_holds_once(&self, numbers: impl IntoIterator<Item = u64>) {
        let mut held = BTreeSet::new();
        self.numbers().into_iter().for_each(|number| assert!(held.insert(number), "message {number} is there twice"));
        numbers.into_iter().for_each(|number| assert!(held.contains(&number), "message {number} is missing"));
    }
}

/// The value of one of a record's properties.
pub fn property<'a>(record: &'a Record, name: &str) -> Option<&'a str> {
    let properties = str::from_utf8(&record.properties).expect("properties are UTF-8");
    properties.rsplit('\x02').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('\x01'))
}
