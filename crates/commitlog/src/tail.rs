//! The newest records, in memory: all that are not yet synced, and as many more as the budget allows.

use std::collections::VecDeque;

use crate::Record;

pub(crate) struct Tail {
    /// The index after the last record of the whole log.
    pub end: u64,
    records: VecDeque<Record>,
    cost: usize,
}

/// The memory that a record takes, with an estimate for the allocations behind its two parts.
fn cost(record: &Record) -> usize {
    record.stored_len() + 256
}

impl Tail {
    pub fn empty(end: u64) -> Self {
        Self { end, records: VecDeque::new(), cost: 0 }
    }

    pub fn get(&self, index: u64) -> Option<&Record> {
        self.records.get(usize::try_from(index.checked_sub(self.first_cached())?).ok()?)
    }

    pub fn push(&mut self, record: Record) {
        self.cost += cost(&record);
        self.records.push_back(record);
        self.end += 1;
    }

    pub fn evict(&mut self, synced_end: u64, budget: usize) {
        while self.cost > budget && self.first_cached() < synced_end {
            let Some(record) = self.records.pop_front() else { break };
            self.cost -= cost(&record);
        }
    }

    fn first_cached(&self) -> u64 {
        self.end - self.records.len() as u64
    }
}
