//! Consume queues, which say for each offset where its message is in the log.
//!
//! A key for each message would cost more than all of replication, so slots are stored in pages. Every offset within a
//! queue's stored bounds has its slot, at any moment that a reader may look.

use std::collections::btree_map::Entry;
use std::ops::Range;

use bytes::{Buf, BufMut};
use ferrymq_model::{Position, QueueOffset, Timestamp};

use crate::apply::{Apply, Located, NewSlots};
use crate::keys::{Key, SLOT_LEN, Table};
use crate::{Effect, Error, Placement, Queue, State, pb};

/// The number of slots in a page. Every flush rewrites the last page of each queue that has grown, so larger pages cost
/// more with many queues.
const PAGE_SLOTS: u64 = 32;

fn page_key(queue: Queue, offset: u64) -> Key {
    queue.key(Table::Pages).u64(offset / PAGE_SLOTS)
}

/// One entry of a consume queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub placement: Placement,
    /// The digest of the message's tag.
    pub tag: u32,
}

fn decode_slot(queue: Queue, offset: u64, mut bytes: &[u8]) -> Slot {
    let position = Position(bytes.get_u64_le());
    let location = pb::Location { index: position.index(), start: bytes.get_u32_le(), len: bytes.get_u32_le() };
    let (stored, offset) = (Timestamp(bytes.get_u64_le()), Some(QueueOffset(offset)));
    Slot { placement: Placement { position, queue, offset, location, stored }, tag: bytes.get_u32_le() }
}

impl Apply<'_> {
    /// Gives the message the queue's next offset. Readers see it only after [`store_slots`](Self::store_slots).
    pub fn enqueue(&mut self, queue: Queue, message: &Located<'_>) -> Result<QueueOffset, Error> {
        let mut slot = [0; SLOT_LEN];
        let mut unwritten = &mut slot[..];
        unwritten.put_u64_le(message.position.0);
        unwritten.put_u32_le(message.location.start);
        unwritten.put_u32_le(message.location.len);
        unwritten.put_u64_le(self.now.0);
        unwritten.put_u32_le(message.attached.tag);

        let new = match self.new_slots.entry(queue) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                self.effects.push(Effect::QueueChanged(queue));
                vacant.insert(NewSlots { stored: self.state.bounds(queue)?, slots: Vec::new() })
            }
        };
        let offset = QueueOffset(new.stored.end.0 + new.slots.len() as u64);
        new.slots.push(slot);
        Ok(offset)
    }

    pub fn store_slots(&mut self) -> Result<(), Error> {
        while let Some((queue, NewSlots { stored, slots })) = self.new_slots.pop_first() {
            let (start, mut end, mut rest) = (stored.start.0, stored.end.0, &slots[..]);
            // The slots are stored before the bounds, since readers trust the bounds.
            while !rest.is_empty() {
                let (key, used, added);
                (key, used) = (page_key(queue, end), (end % PAGE_SLOTS) as usize);
                (added, rest) = rest.split_at(rest.len().min(PAGE_SLOTS as usize - used));
                // An empty queue has no page, so the unused front of its first one is filled with zeros.
                if used == 0 || start == end {
                    self.store.insert_bytes(key, [&vec![0; used * SLOT_LEN], added.as_flattened()].concat());
                } else {
                    self.store.append(key, added.as_flattened())?;
                }
                end += added.len() as u64;
            }
            self.store.put(queue.key(Table::Queues), &pb::QueueRecord { start, end });
        }
        Ok(())
    }

    /// Drops the messages before `start`, which is above the old start.
    pub fn drop_slots_before(&self, queue: Queue, start: QueueOffset) -> Result<(), Error> {
        let old = self.state.bounds(queue)?;
        // The bounds are stored first, so that a reader who misses a page can tell why.
        self.store.put(queue.key(Table::Queues), &pb::QueueRecord { start: start.0, end: old.end.0 });
        // The pages go one by one, since no scan has to step over their tombstones, whereas a cleared range for each
        // queue would slow every read.
        let kept = if start == old.end { start.0.div_ceil(PAGE_SLOTS) } else { start.0 / PAGE_SLOTS };
        (old.start.0 / PAGE_SLOTS..kept).for_each(|page| self.store.delete(page_key(queue, page * PAGE_SLOTS)));
        Ok(())
    }
}

impl State {
    pub fn bounds(&self, queue: Queue) -> Result<Range<QueueOffset>, Error> {
        let record: pb::QueueRecord = self.store.get(&queue.key(Table::Queues))?.unwrap_or_default();
        Ok(QueueOffset(record.start)..QueueOffset(record.end))
    }

    /// Reads the first slots of `offsets`: at least one, and at most to the end of its page. The range must not be
    /// empty, and must have been within the bounds.
    pub fn slots(&self, queue: Queue, offsets: Range<QueueOffset>) -> Result<Vec<Slot>, Error> {
        let decode = |page: &[u8]| {
            let slots = page.chunks_exact(SLOT_LEN).skip((offsets.start.0 % PAGE_SLOTS) as usize);
            (offsets.start.0..offsets.end.0).zip(slots).map(|(offset, slot)| decode_slot(queue, offset, slot)).collect()
        };
        self.store.unless_restored(|| {
            let mut slots: Vec<Slot> = self.store.read(&page_key(queue, offsets.start.0), decode)?.unwrap_or_default();
            if slots.is_empty() {
                let is_missing = self.bounds(queue)?.contains(&offsets.start);
                return Err(if is_missing { Error::Damaged("a queue lacks a page") } else { Error::Overtaken });
            }
            let floor = self.floor();
            for Placement { position, location, stored, .. } in slots.iter_mut().map(|slot| &mut slot.placement) {
                *stored = self.stored_time(position.index(), stored.0);
                if location.index < floor {
                    *location = self.kept(*position)?.and_then(|kept| kept.location).ok_or(Error::Overtaken)?;
                }
            }
            Ok(slots)
        })
    }

    pub fn store_time(&self, queue: Queue, offset: QueueOffset) -> Result<Timestamp, Error> {
        Ok(self.slots(queue, offset..offset.next())?[0].placement.stored)
    }

    /// The first message that was stored at `time` or later, or else the end. Store times never go back.
    pub fn search(&self, queue: Queue, time: Timestamp) -> Result<QueueOffset, Error> {
        self.partition_point(queue, |placement| placement.stored < time)
    }

    /// The first message of the entry at `index` or a later one, or else the end.
    pub(crate) fn first_from_entry(&self, queue: Queue, index: u64) -> Result<QueueOffset, Error> {
        self.partition_point(queue, |placement| placement.position.index() < index)
    }

    fn partition_point(&self, queue: Queue, is_before: impl Fn(&Placement) -> bool) -> Result<QueueOffset, Error> {
        let Range { mut start, mut end } = self.bounds(queue)?;
        while start < end {
            let middle = QueueOffset(start.0.midpoint(end.0));
            if is_before(&self.slots(queue, middle..middle.next())?[0].placement) {
                start = middle.next();
            } else {
                end = middle;
            }
        }
        Ok(start)
    }
}
