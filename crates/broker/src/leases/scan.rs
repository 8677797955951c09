//! One scan for messages to lease: first those that have come due again, then new ones. Its work is bounded, and it
//! changes nothing.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::budget::{Charge, Share};
use ferrymq_model::{Filter, Message, QueueId, QueueOffset, Timestamp, digest, property};
use ferrymq_state::pb::consumer::Start;
use ferrymq_state::pb::lease::{Fresh, Run};
use ferrymq_state::{Placement, Queue, Topic, pb};

use super::Receive;
use crate::pacing::Allowance;
use crate::retries::is_last_attempt;
use crate::{Delivery, Error, Reader, Result};

const MESSAGES_MAX: usize = 1024;
const LEN_MAX: usize = 1 << 20;
/// The most that one scan passes over: in slots, in messages that must wait for their key, and in bytes read.
const PASSED_MAX: usize = 65_536;
const WANTED_MAX: usize = 4096;
const READ_LEN_MAX: usize = 4 << 20;
/// The most queues that one lease names.
const RUNS_MAX: usize = ferrymq_state::ITEMS_MAX;
/// The key of all messages in a queue that is leased in order as a whole.
const WHOLE_QUEUE: u64 = 0;

pub(super) struct Scan {
    pub request: Arc<Receive>,
    pub of: pb::GroupTopic,
    pub topic: Topic,
    pub config: pb::ConsumerGroupConfig,
    pub filter: Arc<Filter>,
    pub claims: Vec<Arc<pb::Lease>>,
    pub now: Timestamp,
    /// Whether it may read messages that are no longer in memory.
    pub may_block: bool,
    pub allowance: Allowance,
    pub share: Share,
}

#[derive(Default)]
pub(super) struct Found {
    pub due: Vec<pb::Receipt>,
    pub runs: Vec<Run>,
    /// The messages of `due` and `runs` that are to be leased.
    pub taken: Vec<Delivery>,
    /// The receipts of messages whose last attempt has expired.
    pub spent: Vec<pb::Receipt>,
    pub next_due: Option<Timestamp>,
    /// Whether an earlier try of this receive has leased something, so that nothing else was looked for.
    pub is_repeat: bool,
    /// Whether the scan has stopped at a message that it would have to read from the disk.
    pub would_block: bool,
    /// Why a message could not be read. That holds up no other queue.
    pub failure: Option<Error>,
    /// Whether the scan has stopped at a message that does not fit into the consumer's share of memory.
    pub lacks_room: bool,
    pub charge: Option<Charge>,
    /// The queues and keys of which the scan has taken every unsettled message, so that the next may join the run.
    open_keys: HashSet<(QueueId, u64)>,
    is_full: bool,
    len: usize,
    read_len: usize,
    passed: usize,
    wanted: usize,
}

impl Scan {
    /// The client whose lite topics are to be read, if that is what is asked for.
    pub fn subscriber(&self) -> Option<&str> {
        self.request.client_id.as_deref().filter(|_| self.topic.config.message_type() == pb::MessageType::Lite)
    }

    /// Whether messages of one key are handed out together. The consumer then keeps their order itself.
    pub fn takes_runs(&self) -> bool {
        let is_orderly = self.request.ordered || self.config.ordered;
        is_orderly && self.request.invisible.is_some() && self.subscriber().is_none()
    }

    pub fn run(&self, reader: &Reader) -> Result<Found> {
        let (mut found, is_lite) = (Found::default(), self.subscriber().is_some());
        if let Some(id) = &self.request.attempt_id
            && reader.state.attempt(&self.of, digest::long(id))?.is_some()
        {
            return Ok(Found { is_repeat: true, ..found });
        }
        let mut queues: Vec<QueueId> = match self.subscriber() {
            Some(client_id) => {
                reader.state.subscriber(&self.of, client_id)?.unwrap_or_default().queues.into_values().collect()
            }
            None => (0..self.topic.config.read_queues).rev().collect(),
        };
        // In a priority topic the highest queue goes first. Elsewhere each must get its turn.
        if self.topic.config.message_type() != pb::MessageType::Priority && !queues.is_empty() {
            let first = rand::random_range(0..queues.len());
            queues.rotate_left(first);
        }
        if !is_lite {
            self.find_due(reader, &mut found)?;
        }
        for queue in queues.into_iter().map(|id| self.topic.queue(id)) {
            // Only the first unsettled message of a lite topic can be leased, so it needs no search among all that are due.
            let is_busy = is_lite && reader.state.last_of_key(&self.of, queue.id, WHOLE_QUEUE)?.is_some();
            match is_busy.then(|| reader.state.first_unsettled(&self.of.consumer_group, queue)).transpose()?.flatten() {
                Some(offset) => self.consider(reader, queue.id, offset, &mut found)?,
                None => self.find_fresh(reader, queue, &mut found)?,
            }
        }
        Ok(found)
    }

    fn find_due(&self, reader: &Reader, found: &mut Found) -> Result<()> {
        for expiry in reader.state.expiries(&self.of, Timestamp(0)).take(PASSED_MAX) {
            let expiry = expiry?;
            self.consider(reader, expiry.queue, expiry.offset, found)?;
            if found.is_full || found.next_due.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn consider(&self, reader: &Reader, queue: QueueId, offset: QueueOffset, found: &mut Found) -> Result<()> {
        let Some(record) = reader.state.lease(&self.of, queue, offset.0)? else { return Ok(()) };
        let Some(time) = record.visible_millis.map(Timestamp).filter(|_| !found.is_full) else { return Ok(()) };
        let receipt = pb::Receipt { queue, offset: offset.0, token: record.token };
        if time > self.now {
            found.next_due = Some(found.next_due.map_or(time, |next| next.min(time)));
        } else if is_last_attempt(&self.config, record.attempts) && !record.suspended {
            found.spent.push(receipt);
            found.is_full = found.spent.len() >= MESSAGES_MAX;
        } else if !self.claims.iter().any(|claim| claim.due.contains(&receipt)) {
            let is_taken = self.take_due(reader, receipt, found)?;
            if is_taken && self.takes_runs() {
                self.take_followers(reader, queue, record, found)?;
            }
        }
        Ok(())
    }

    /// Takes a message that has come due again. Returns whether it fits in, and could be read.
    fn take_due(&self, reader: &Reader, receipt: pb::Receipt, found: &mut Found) -> Result<bool> {
        let offset = QueueOffset(receipt.offset);
        let placement = reader.state.slots(self.topic.queue(receipt.queue), offset..offset.next())?[0].placement;
        let Some(message) = self.read(reader, placement, found) else { return Ok(false) };
        found.due.push(receipt);
        self.take(placement, message, found);
        Ok(true)
    }

    fn take_followers(&self, reader: &Reader, queue: QueueId, head: pb::LeaseRecord, found: &mut Found) -> Result<()> {
        let mut last = head;
        while let Some((offset, record)) = reader.state.follower(&self.of, queue, &last)? {
            // A message that has only failed along with an earlier one gets its last attempt at the head of a run.
            let is_spared = record.attempts > 0 && is_last_attempt(&self.config, record.attempts.saturating_add(1));
            let receipt = pb::Receipt { queue, offset: offset.0, token: record.token };
            if is_spared || record.follows_until_millis > self.now.0 || !self.take_due(reader, receipt, found)? {
                return Ok(());
            }
            last = record;
        }
        found.open_keys.extend(head.key.map(|key| (queue, key)));
        Ok(())
    }

    fn find_fresh(&self, reader: &Reader, queue: Queue, found: &mut Found) -> Result<()> {
        let is_lite = self.subscriber().is_some();
        let (cursor, bounds) = (reader.state.cursor(&self.of.consumer_group, queue)?, reader.state.bounds(queue)?);
        let wish = Some(if self.request.from_oldest { Start::First } else { Start::Last });
        let start =
            cursor.map_or_else(|| reader.state.start(&self.of.consumer_group, queue, wish), |it| Ok(Some(it)))?;
        let mut start = start.unwrap_or(bounds.end).0;
        let (mut is_recorded, mut busy_keys) = (cursor.is_some() || is_lite, HashSet::new());
        for run in self.claims.iter().flat_map(|claim| &claim.runs).filter(|run| run.queue == queue.id) {
            if (run.start..=run.end).contains(&start) {
                (start, is_recorded) = (run.end, true);
            }
            busy_keys.extend(run.wanted.iter().filter_map(|fresh| fresh.key));
        }
        let mut run = Run { queue: queue.id, start, end: start, wanted: Vec::new() };
        if !is_lite || busy_keys.is_empty() {
            self.lengthen(reader, queue, QueueOffset(start)..bounds.end, &mut run, &mut busy_keys, found)?;
        }
        // Starts that do not fit in are recorded by a later receive, and must leave room for messages.
        if run.end > run.start || (!is_recorded && found.runs.len() < RUNS_MAX / 2) {
            found.runs.push(run);
            found.is_full |= found.runs.len() >= RUNS_MAX;
        }
        Ok(())
    }

    fn lengthen(
        &self,
        reader: &Reader,
        queue: Queue,
        offsets: Range<QueueOffset>,
        run: &mut Run,
        busy_keys: &mut HashSet<u64>,
        found: &mut Found,
    ) -> Result<()> {
        let is_lite = self.subscriber().is_some();
        while run.end < offsets.end.0 && !found.is_full {
            for slot in reader.state.slots(queue, QueueOffset(run.end)..offsets.end)? {
                found.is_full |= found.passed >= PASSED_MAX || found.wanted >= WANTED_MAX;
                if found.is_full || (is_lite && !run.wanted.is_empty()) {
                    return Ok(());
                }
                if self.filter.may_match(slot.tag) {
                    let Some(message) = self.read(reader, slot.placement, found) else { return Ok(()) };
                    if self.filter.matches(&message.properties) && message.properties.admit(&self.of.consumer_group) {
                        let key = self.key_of(&message, is_lite);
                        let is_taken = match key {
                            Some(key) if found.open_keys.contains(&(queue.id, key)) => true,
                            Some(key) => {
                                busy_keys.insert(key) && reader.state.last_of_key(&self.of, queue.id, key)?.is_none()
                            }
                            None => true,
                        };
                        run.wanted.push(Fresh { offset: run.end, key, is_taken });
                        found.wanted += 1;
                        if is_taken {
                            found.open_keys.extend(key.filter(|_| self.takes_runs()).map(|key| (queue.id, key)));
                            self.take(slot.placement, message, found);
                        }
                    }
                }
                (run.end, found.passed) = (run.end + 1, found.passed + 1);
            }
        }
        Ok(())
    }

    /// Returns the key within which the message is leased in order. A remoting producer keeps order by picking a queue,
    /// and need not name a message group.
    fn key_of(&self, message: &Message, is_lite: bool) -> Option<u64> {
        let named = message.properties.get(property::MESSAGE_GROUP).filter(|_| !is_lite).map(digest::long);
        named.or((is_lite || self.request.ordered || self.config.ordered).then_some(WHOLE_QUEUE))
    }

    /// Reads a message, unless it does not fit in or cannot be read.
    fn read(&self, reader: &Reader, placement: Placement, found: &mut Found) -> Option<Message> {
        let len = placement.location.len as usize;
        found.would_block |= !self.may_block && !reader.is_cached(placement.location);
        found.lacks_room |= len > self.share.room();
        let is_too_long = found.len > 0 && found.len + len > LEN_MAX.min(self.allowance.len);
        found.is_full |= found.would_block || found.lacks_room || found.read_len >= READ_LEN_MAX || is_too_long;
        if found.is_full {
            return None;
        }
        found.read_len += len;
        reader.message(placement.location).map_err(|cause| found.failure = Some(cause)).ok()
    }

    fn take(&self, placement: Placement, message: Message, found: &mut Found) {
        found.len += placement.location.len as usize;
        found.charge.get_or_insert_with(|| self.share.take(0)).resize(found.len);
        found.taken.push(Delivery { topic: self.request.topic.clone(), placement, message });
        found.is_full |= found.taken.len() >= self.request.messages_max.min(self.allowance.messages).min(MESSAGES_MAX);
    }
}
