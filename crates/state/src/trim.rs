//! Retention: raises the floor, below which nothing in the index points into the log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use ferrymq_model::{Position, QueueId, QueueOffset};

use crate::apply::Apply;
use crate::consumers::Consumer;
use crate::keys::Table;
use crate::outcome::Applied;
use crate::placements::{Role, Row};
use crate::{Done, Error, Missed, Queue, State, TopicId, pb};

/// What reading a key costs, where passing over a row costs one step.
pub(crate) const LOOKUP_STEPS: usize = 16;

/// What the entries that go have held.
#[derive(Default)]
struct Expiring {
    topics: BTreeMap<TopicId, TopicCut>,
    /// Of carried messages, by their first positions.
    copies: Vec<(Position, pb::Location)>,
    messages: u64,
    steps: usize,
}

struct TopicCut {
    name: String,
    consumers: Vec<Consumer>,
    /// The new start of each queue.
    starts: BTreeMap<QueueId, QueueOffset>,
}

impl Apply<'_> {
    pub fn trim(&mut self, command: pb::Trim) -> Applied {
        let mut record = *self.state.retention.read();
        let (floor, expiring) = self.survey(record.floor..command.floor.min(self.index), command.steps_max)?;
        if floor <= record.floor {
            return Ok(Done::Trimmed(Vec::new()));
        }
        let mut missed = Vec::new();
        for (&topic, cut) in &expiring.topics {
            self.cut_topic(topic, cut, &mut missed)?;
        }
        for &(first, location) in &expiring.copies {
            self.drop_copy(first, location)?;
        }
        self.drop_placements(record.floor..floor);

        let runs = record.first_run..self.first_run_from(floor)?;
        record = pb::RetentionRecord { floor, first_run: runs.end, expired: record.expired + expiring.messages };
        self.store.put(Table::Retention.key(), &record);
        *self.state.retention.write() = record;
        // Last, so that a reader who misses a run can tell why.
        self.drop_runs(runs)?;
        Ok(Done::Trimmed(missed))
    }

    /// Returns how far the floor can go.
    fn survey(&self, entries: Range<u64>, steps_max: u32) -> Result<(u64, Expiring), Error> {
        let mut expiring = Expiring::default();
        for entry in self.state.rows(entries.clone()) {
            let (index, rows) = entry?;
            for row in &rows {
                if self.state.parked_body(row)?.is_some() {
                    return Ok((index, expiring));
                }
            }
            rows.iter().try_for_each(|row| self.note(row, &mut expiring))?;
            if expiring.steps >= steps_max as usize {
                return Ok((index + 1, expiring));
            }
        }
        Ok((entries.end, expiring))
    }

    fn note(&self, row: &Row, expiring: &mut Expiring) -> Result<(), Error> {
        let Role::Queued(offset) = row.role else {
            if let Role::Carried { first, .. } = row.role {
                expiring.copies.push((first, row.location));
            }
            expiring.steps += LOOKUP_STEPS;
            return Ok(());
        };
        expiring.steps += 1;
        let cut = match expiring.topics.entry(row.queue.topic) {
            Entry::Occupied(cut) => cut.into_mut(),
            Entry::Vacant(place) => {
                let name = self.state.catalog().topic_by_id(row.queue.topic).map(|(name, _)| name.to_string());
                let Some(name) = name else { return Ok(()) };
                self.note_retrier(&name, row.queue.topic)?;
                place.insert(TopicCut { name, consumers: self.state.consumers(row.queue.topic)?, starts: [].into() })
            }
        };
        if cut.starts.insert(row.queue.id, offset.next()).is_none() {
            expiring.steps += LOOKUP_STEPS * (1 + cut.consumers.len());
        }
        expiring.messages += u64::from(row.is_in_an_ordinary_queue());
        Ok(())
    }

    fn cut_topic(&mut self, topic: TopicId, cut: &TopicCut, missed: &mut Vec<Missed>) -> Result<(), Error> {
        let mut counts = vec![0; cut.consumers.len()];
        for (&id, &start) in &cut.starts {
            let queue = Queue { topic, id };
            let offsets = self.state.bounds(queue)?.start..start;
            for (consumer, count) in cut.consumers.iter().zip(&mut counts) {
                *count += self.pass_over(consumer, queue, offsets.clone())?;
            }
            self.cut_queue(queue, start)?;
        }
        for (consumer, count) in cut.consumers.iter().zip(counts) {
            // The offsets of a deleted group may have been kept.
            if count > 0 && self.state.catalog().consumer_group(&consumer.group).is_some() {
                self.count_missed(&consumer.group, topic, count)?;
                missed.push(Missed { consumer_group: consumer.group.clone(), topic: cut.name.clone(), count });
            }
        }
        Ok(())
    }
}

impl State {
    /// The first entry whose data may still be read. It only rises.
    pub fn floor(&self) -> u64 {
        self.retention.read().floor
    }

    /// All messages that have ever expired, consumed or not.
    pub fn expired(&self) -> u64 {
        self.retention.read().expired
    }

    /// Whether one of the first of `entries` holds a message that is not a carried copy. It looks at so many of those
    /// that hold any, and moves the start past the ones that have only copies.
    pub fn has_news(&self, entries: &mut Range<u64>, entries_max: usize) -> Result<bool, Error> {
        for (count, entry) in (1..).zip(self.rows(entries.clone())) {
            let (index, rows) = entry?;
            if rows.iter().any(|row| !matches!(row.role, Role::Carried { .. })) {
                return Ok(true);
            }
            if count >= entries_max {
                entries.start = index + 1;
                return Ok(false);
            }
        }
        entries.start = entries.start.max(entries.end);
        Ok(false)
    }
}
