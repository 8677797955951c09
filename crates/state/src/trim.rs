//! Retention: raises the floor, below which nothing in the index points into the log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp};

use crate::apply::Apply;
use crate::consumers::Consumer;
use crate::kept::{kept_key, places};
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
    /// The kept messages that go.
    kept: Vec<Position>,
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
        let (floor, expiring) = self.survey(record.floor..command.floor.min(self.index), command)?;
        if floor <= record.floor && expiring.kept.is_empty() {
            return Ok(Done::Trimmed(Vec::new()));
        }
        let (mut missed, floor) = (Vec::new(), floor.max(record.floor));
        for (&topic, cut) in &expiring.topics {
            record.expired += self.cut_topic(topic, cut, &mut missed)?;
        }
        expiring.kept.iter().for_each(|&first| self.store.delete(kept_key(first)));
        for &(first, location) in &expiring.copies {
            self.drop_copy(first, location)?;
        }
        self.drop_placements(record.floor..floor);

        let runs = record.first_run..self.first_run_from(floor)?;
        record = pb::RetentionRecord { floor, first_run: runs.end, ..record };
        self.store.put(Table::Retention.key(), &record);
        *self.state.retention.write() = record;
        // Last, so that a reader who misses a run can tell why.
        self.drop_runs(runs)?;
        Ok(Done::Trimmed(missed))
    }

    /// Returns how far the floor can go.
    fn survey(&self, entries: Range<u64>, command: pb::Trim) -> Result<(u64, Expiring), Error> {
        let (mut expiring, steps_max) = (Expiring::default(), command.steps_max);
        for kept in self.state.all_kept().take(if command.kept_before_millis > 0 { usize::MAX } else { 0 }) {
            let (first, record) = kept?;
            // One that still has its first place goes with that.
            if record.stored_millis >= command.kept_before_millis || first.index() >= entries.start {
                break;
            }
            self.note_kept(first, &record, &mut expiring)?;
            if expiring.steps >= steps_max as usize {
                return Ok((entries.start, expiring));
            }
        }
        for entry in self.state.unmoved_rows(entries.clone()) {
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
        match row.role {
            Role::Queued(offset) => return self.note_place(row.queue, offset, expiring),
            Role::Parked { .. } => {}
            Role::Carried { first, .. } => expiring.copies.push((first, row.location)),
            Role::Kept { .. } => {
                if let Some((first, record)) = self.state.kept_in(row)? {
                    self.note_kept(first, &record, expiring)?;
                }
            }
        }
        expiring.steps += LOOKUP_STEPS;
        Ok(())
    }

    fn note_kept(&self, first: Position, record: &pb::KeptRecord, expiring: &mut Expiring) -> Result<(), Error> {
        expiring.kept.push(first);
        expiring.steps += LOOKUP_STEPS;
        places(record).try_for_each(|(queue, offset)| self.note_place(queue, offset, expiring))
    }

    fn note_place(&self, queue: Queue, offset: QueueOffset, expiring: &mut Expiring) -> Result<(), Error> {
        expiring.steps += 1;
        let cut = match expiring.topics.entry(queue.topic) {
            Entry::Occupied(cut) => cut.into_mut(),
            Entry::Vacant(place) => {
                let name = self.state.catalog().topic_by_id(queue.topic).map(|(name, _)| name.to_string());
                let Some(name) = name else { return Ok(()) };
                self.note_retrier(&name, queue.topic)?;
                place.insert(TopicCut { name, consumers: self.state.consumers(queue.topic)?, starts: [].into() })
            }
        };
        let start = cut.starts.entry(queue.id).or_insert_with(|| {
            expiring.steps += LOOKUP_STEPS * (1 + cut.consumers.len());
            QueueOffset(0)
        });
        *start = offset.next().max(*start);
        Ok(())
    }

    /// Returns how many messages have gone.
    fn cut_topic(&mut self, topic: TopicId, cut: &TopicCut, missed: &mut Vec<Missed>) -> Result<u64, Error> {
        let (mut counts, mut expired) = (vec![0; cut.consumers.len()], 0);
        for (&id, &start) in &cut.starts {
            let (queue, bounds) = (Queue { topic, id }, self.state.bounds(Queue { topic, id })?);
            // A kept message leaves its queue as soon as a later one does.
            if start <= bounds.start || start > bounds.end {
                continue;
            }
            for (consumer, count) in cut.consumers.iter().zip(&mut counts) {
                *count += self.pass_over(consumer, queue, bounds.start..start)?;
            }
            self.cut_queue(queue, start)?;
            expired += if id < QUEUES_MAX { start.0 - bounds.start.0 } else { 0 };
        }
        for (consumer, count) in cut.consumers.iter().zip(counts) {
            // The offsets of a deleted group may have been kept.
            if count > 0 && self.state.catalog().consumer_group(&consumer.group).is_some() {
                self.count_missed(&consumer.group, topic, count)?;
                missed.push(Missed { consumer_group: consumer.group.clone(), topic: cut.name.clone(), count });
            }
        }
        Ok(expired)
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

    /// How many parked messages have been given up because their bodies were lost, and when the last was.
    pub fn lost(&self) -> (u64, Timestamp) {
        let record = self.retention.read();
        (record.lost, Timestamp(record.lost_millis))
    }

    /// Whether one of the first of `entries` holds a message that is not a carried copy. It looks at so many of those
    /// that hold any, and moves the start past the ones that have only copies.
    pub fn has_news(&self, entries: &mut Range<u64>, entries_max: usize) -> Result<bool, Error> {
        for (count, entry) in (1..).zip(self.rows(entries.clone())) {
            let (index, rows) = entry?;
            if rows.iter().any(|row| !matches!(row.role, Role::Carried { .. } | Role::Kept { .. })) {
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
