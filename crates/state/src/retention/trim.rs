//! Applies a trim, which raises the floor.
//!
//! The floor rises only after every queue has dropped its messages below it, so that nothing in the index points to
//! data that may be gone.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp};

use crate::apply::Apply;
use crate::keys::Table;
use crate::messages::placements::{Role, Row};
use crate::outcome::Applied;
use crate::retention::kept::{kept_key, queue_slots};
use crate::retention::queue_trim::Losses;
use crate::{Done, Error, Queue, State, TopicId, pb};

/// The steps that reading a key costs, where passing over a row costs one.
pub(crate) const LOOKUP_STEPS: usize = 16;

/// What has to be removed for the entries that a trim gives up.
#[derive(Default)]
struct Expiring {
    topics: BTreeMap<TopicId, TopicTrim>,
    /// The copies of pending messages, each with the message's first position.
    copies: Vec<(Position, pb::Location)>,
    /// The kept messages that expire.
    kept: Vec<Position>,
    steps: usize,
}

struct TopicTrim {
    /// The steps that each queue costs. Below level 3, they grow with the number of the topic's readers.
    queue_steps: usize,
    /// The new start of each queue.
    starts: BTreeMap<QueueId, QueueOffset>,
}

impl Apply<'_> {
    pub fn trim(&mut self, command: pb::Trim) -> Applied {
        let (old, mut losses) = (*self.state.retention.read(), Losses::default());
        let floor =
            if self.resume_queue_trim(&mut losses)? { self.clear(old.floor, command, &mut losses)? } else { old.floor };
        let runs = old.first_run..if floor > old.floor { self.first_run_from(floor)? } else { old.first_run };
        let record = pb::RetentionRecord { floor, first_run: runs.end, expired: old.expired + losses.expired, ..old };
        if record != old {
            self.store.put(Table::Retention.key(), &record);
            *self.state.retention.write() = record;
            // The runs go last, so that a reader who misses one can tell why.
            self.drop_runs(runs)?;
        }
        Ok(Done::Trimmed(self.report_missed(losses)?))
    }

    /// Removes all that points into the entries that go, and returns the new floor.
    fn clear(&mut self, old_floor: u64, command: pb::Trim, losses: &mut Losses) -> Result<u64, Error> {
        let (floor, expiring) = self.survey(old_floor..command.floor.min(self.index), command)?;
        for (&topic, trim) in &expiring.topics {
            for (&id, &start) in &trim.starts {
                if !self.trim_queue(Queue { topic, id }, start, losses)? {
                    return Ok(old_floor);
                }
            }
        }
        expiring.kept.iter().for_each(|&first| self.store.delete(kept_key(first)));
        for &(first, location) in &expiring.copies {
            self.drop_copy(first, location)?;
        }
        self.drop_placements(old_floor..floor);
        Ok(floor.max(old_floor))
    }

    /// Returns how far the floor can rise, and what has to be removed for that.
    fn survey(&self, entries: Range<u64>, command: pb::Trim) -> Result<(u64, Expiring), Error> {
        let (mut expiring, steps_max) = (Expiring::default(), command.steps_max);
        for kept in self.state.all_kept().take(if command.kept_before_millis > 0 { usize::MAX } else { 0 }) {
            let (first, record) = kept?;
            // A message whose first entry is still above the floor is left for the trim of that entry.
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
                if self.state.pending_body(row)?.is_some() {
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
            Role::Queued(offset) => return self.note_slot(row.queue, offset, expiring),
            Role::Pending { .. } => {}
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
        queue_slots(record).try_for_each(|(queue, offset)| self.note_slot(queue, offset, expiring))
    }

    fn note_slot(&self, queue: Queue, offset: QueueOffset, expiring: &mut Expiring) -> Result<(), Error> {
        expiring.steps += 1;
        let trim = match expiring.topics.entry(queue.topic) {
            Entry::Occupied(trim) => trim.into_mut(),
            Entry::Vacant(vacant) => {
                let name = self.state.catalog().topic_by_id(queue.topic).map(|(name, _)| name.to_string());
                let Some(name) = name else { return Ok(()) };
                self.ensure_retry_reader(&name, queue.topic)?;
                let readers = if self.goes_in_steps() { 0 } else { self.state.consumers(queue.topic)?.len() };
                vacant.insert(TopicTrim { queue_steps: LOOKUP_STEPS * (1 + readers), starts: [].into() })
            }
        };
        let start = trim.starts.entry(queue.id).or_insert_with(|| {
            expiring.steps += trim.queue_steps;
            QueueOffset(0)
        });
        *start = offset.next().max(*start);
        Ok(())
    }
}

impl State {
    /// The first entry whose data may still be read. It only rises.
    pub fn floor(&self) -> u64 {
        self.retention.read().floor
    }

    /// The number of messages that have ever expired, consumed or not.
    pub fn expired(&self) -> u64 {
        self.retention.read().expired
    }

    /// Whether the last trim has stopped among the consumer groups of a queue.
    pub fn is_trim_partial(&self) -> Result<bool, Error> {
        Ok(self.store.get::<pb::PartialTrimRecord>(&Table::PartialTrim.key())?.is_some())
    }

    /// How many pending messages have been given up because their bodies were lost, and when the last was.
    pub fn lost(&self) -> (u64, Timestamp) {
        let record = self.retention.read();
        (record.lost, Timestamp(record.lost_millis))
    }

    /// Whether `entries` hold a message that is not merely a copy. It reads at most `entries_max` entries with
    /// messages, and moves the start of the range past those that have only copies.
    pub fn has_new_messages(&self, entries: &mut Range<u64>, entries_max: usize) -> Result<bool, Error> {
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
