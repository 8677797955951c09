//! Consume queues: for each offset, where its message is in the log. A key for each message would cost more than
//! all of replication, so slots are stored in pages.

use std::ops::Range;

use bytes::{Buf, BufMut};
use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp};

use crate::apply::{Apply, Located};
use crate::keys::{Key, Table};
use crate::{Effect, Error, Placement, State, TopicId, pb};

const PAGE_SLOTS: u64 = 128;
const SLOT_LEN: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    pub topic: TopicId,
    pub id: QueueId,
}

impl Queue {
    pub(crate) fn key(self, table: Table) -> Key {
        table.key().u64(self.topic.0).u32(self.id)
    }

    fn page_key(self, offset: u64) -> Key {
        self.key(Table::Pages).u64(offset / PAGE_SLOTS)
    }
}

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
    pub fn enqueue(&mut self, queue: Queue, message: &Located<'_>) -> Result<QueueOffset, Error> {
        let mut slot = [0; SLOT_LEN];
        let mut unwritten = &mut slot[..];
        unwritten.put_u64_le(message.position.0);
        unwritten.put_u32_le(message.location.start);
        unwritten.put_u32_le(message.location.len);
        unwritten.put_u64_le(self.now.0);
        unwritten.put_u32_le(message.attached.tag);

        let Range { start, end } = self.state.bounds(queue)?;
        // The slot first, since readers trust the bounds.
        match end.0 % PAGE_SLOTS {
            0 => self.store.insert_bytes(queue.page_key(end.0), slot.to_vec()),
            // An empty queue has no page.
            expired if start == end => {
                let page = [&vec![0; expired as usize * SLOT_LEN][..], &slot].concat();
                self.store.insert_bytes(queue.page_key(end.0), page);
            }
            _ => self.store.append(queue.page_key(end.0), &slot)?,
        }
        self.store.put(queue.key(Table::Queues), &pb::QueueRecord { start: start.0, end: end.next().0 });
        self.effects.push(Effect::QueueChanged(queue));
        Ok(end)
    }

    /// Drops the messages before `start`, which is above the old start.
    pub fn cut_queue(&self, queue: Queue, start: QueueOffset) -> Result<(), Error> {
        let old = self.state.bounds(queue)?;
        // The bounds first, so that a reader who misses a page can tell why.
        self.store.put(queue.key(Table::Queues), &pb::QueueRecord { start: start.0, end: old.end.0 });
        // One by one: no scan has to step over these tombstones, and a range for each queue would slow every read.
        let kept = if start == old.end { start.0.div_ceil(PAGE_SLOTS) } else { start.0 / PAGE_SLOTS };
        (old.start.0 / PAGE_SLOTS..kept).for_each(|page| self.store.delete(queue.page_key(page * PAGE_SLOTS)));
        Ok(())
    }
}

impl State {
    pub fn bounds(&self, queue: Queue) -> Result<Range<QueueOffset>, Error> {
        let record: pb::QueueRecord = self.store.get(&queue.key(Table::Queues))?.unwrap_or_default();
        Ok(QueueOffset(record.start)..QueueOffset(record.end))
    }

    /// The start of `offsets`, which was within the bounds and is not empty: one slot at least, and a page at most.
    pub fn slots(&self, queue: Queue, offsets: Range<QueueOffset>) -> Result<Vec<Slot>, Error> {
        let decode = |page: &[u8]| {
            let slots = page.chunks_exact(SLOT_LEN).skip((offsets.start.0 % PAGE_SLOTS) as usize);
            (offsets.start.0..offsets.end.0).zip(slots).map(|(offset, slot)| decode_slot(queue, offset, slot)).collect()
        };
        self.store.unless_restored(|| {
            let slots: Vec<Slot> = self.store.read(&queue.page_key(offsets.start.0), decode)?.unwrap_or_default();
            match slots.first() {
                Some(first) if first.placement.location.index >= self.floor() => Ok(slots),
                None if self.bounds(queue)?.contains(&offsets.start) => Err(Error::Damaged("a queue lacks a page")),
                _ => Err(Error::Overtaken),
            }
        })
    }

    pub fn store_time(&self, queue: Queue, offset: QueueOffset) -> Result<Timestamp, Error> {
        Ok(self.slots(queue, offset..offset.next())?[0].placement.stored)
    }

    /// The first message that was stored at `time` or later, or else the end. Store times never go back.
    pub fn search(&self, queue: Queue, time: Timestamp) -> Result<QueueOffset, Error> {
        let Range { mut start, mut end } = self.bounds(queue)?;
        while start < end {
            let middle = QueueOffset(start.0.midpoint(end.0));
            if self.store_time(queue, middle)? < time {
                start = middle.next();
            } else {
                end = middle;
            }
        }
        Ok(start)
    }
}
