//! Placements, which lead from a position to its message.
//!
//! Each entry that holds messages has one record, with a row for each use of a message. A trim reads these rows, so its
//! work depends on what expires and not on how many queues or timers there are.

use std::ops::Range;

use ferrymq_model::{Position, QueueOffset, Timestamp};
use prost::encoding::decode_varint;

use crate::apply::{Apply, Located};
use crate::keys::{Key, Table};
use crate::{Error, Placement, Queue, State, TopicId, pb};

/// What a row says that its bytes are.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// A message at this offset. That of a lite topic has a second such row, after the one for its ordinary queue.
    Queued(QueueOffset),
    /// A pending message with the time that it was first due, which is absent for a half.
    Pending { due: Option<Timestamp> },
    /// A copy of the pending message at `first`. The copy's own position means nothing.
    Carried { first: Position, due: Option<Timestamp> },
    /// A copy of the queued message at `first`. The copy's own position only leads the key index to that message.
    Kept { first: Position },
}

#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub position: Position,
    pub queue: Queue,
    pub role: Role,
    pub location: pb::Location,
    pub stored: Timestamp,
}

const PENDING: u64 = 0;
const CARRIED: u64 = 1;
/// The tag of a queued message is this plus its offset.
const QUEUED: u64 = 2;

fn entry_key(index: u64) -> Key {
    Table::Placements.key().u64(index)
}

/// Writes a varint. prost's function writes each byte as a slice, which would be the costliest step of applying a send.
fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

impl Apply<'_> {
    pub fn record_placement(&mut self, queue: Queue, role: Role, message: &Located<'_>) {
        if self.placements.is_empty() {
            put_varint(self.now.0, &mut self.placements);
        }
        let (ordinal, pb::Location { start, len, .. }) = (message.position.ordinal(), message.location);
        let mut put = |fields: &[u64]| fields.iter().for_each(|&field| put_varint(field, &mut self.placements));
        put(&[ordinal.into(), queue.topic.0, queue.id.into(), start.into(), len.into()]);
        // A timer is due after the time of its entry, so a due time of 0 can stand for none.
        match role {
            Role::Queued(offset) => put(&[QUEUED + offset.0]),
            Role::Pending { due } => put(&[PENDING, due.unwrap_or_default().0]),
            Role::Carried { first, due } => put(&[CARRIED, first.0, due.unwrap_or_default().0]),
            // No message has position 0, so that value tells a kept copy from a carried one.
            Role::Kept { first } => put(&[CARRIED, 0, first.0]),
        }
    }

    pub fn store_placements(&mut self) {
        if !self.placements.is_empty() {
            self.store.insert_bytes(entry_key(self.index), std::mem::take(&mut self.placements));
        }
    }

    pub fn drop_placements(&self, entries: Range<u64>) {
        self.store.clear_range(entry_key(entries.start)..entry_key(entries.end));
    }
}

impl State {
    /// Returns `None` if no message was stored at the position, or it has expired. Its topic may have been deleted
    /// since.
    pub fn placement(&self, position: Position) -> Result<Option<Placement>, Error> {
        let index = position.index();
        let Some(found) = self.store.read(&entry_key(index), |record| find(index, record, position))? else {
            return self.carried(position)?.map_or_else(|| self.kept_placement(position), |it| Ok(Some(it)));
        };
        let Some(Row { queue, role, location, stored, .. }) = found? else { return Ok(None) };
        let offset = match role {
            Role::Queued(offset) => Some(offset),
            Role::Pending { .. } => None,
            Role::Carried { .. } => return Ok(None),
            // Only the latest copy stands for the message, and only once the original has been trimmed.
            Role::Kept { first } => {
                return Ok(self
                    .kept_placement(first)?
                    .filter(|it| it.location == location && first.index() < self.floor()));
            }
        };
        Ok(Some(Placement { position, queue, offset, location, stored: self.stored_time(index, stored.0) }))
    }

    /// When the oldest message that the log still holds was stored.
    pub fn first_stored(&self) -> Result<Option<Timestamp>, Error> {
        let first = self.rows(self.floor()..u64::MAX).next().transpose()?;
        let first = first.and_then(|(index, rows)| Some(self.stored_time(index, rows.first()?.stored.0)));
        Ok(first.into_iter().chain(self.first_kept()?).min())
    }

    /// The rows of each of these entries that has any.
    pub(crate) fn rows(&self, entries: Range<u64>) -> impl Iterator<Item = Result<(u64, Vec<Row>), Error>> {
        self.store.scan(entry_key(entries.start), entry_key(entries.end)).map(|item| {
            let (key, record) = item?;
            let index = key.u64_at(0).ok_or(Error::Damaged("an entry's index is cut short"))?;
            let (mut rest, mut rows) = (&record[..], Vec::new());
            let stored = Timestamp(decode_varint(&mut rest)?);
            while !rest.is_empty() {
                rows.push(decode_row(index, stored, &mut rest)?);
            }
            Ok((index, rows))
        })
    }

    /// The time of the entry in which a pending message was sent, as it was stamped and whatever rewinds came later.
    pub(crate) fn stamp_of(&self, position: Position) -> Result<Option<u64>, Error> {
        match self.store.read(&entry_key(position.index()), |mut record| decode_varint(&mut record))? {
            Some(stamp) => Ok(Some(stamp?)),
            None => Ok(self.carried_record(position)?.map(|record| record.stored_millis)),
        }
    }
}

fn find(index: u64, mut record: &[u8], position: Position) -> Result<Option<Row>, Error> {
    let stored = Timestamp(decode_varint(&mut record)?);
    while !record.is_empty() {
        let row = decode_row(index, stored, &mut record)?;
        if row.position == position {
            return Ok(Some(row));
        }
    }
    Ok(None)
}

fn decode_row(index: u64, stored: Timestamp, record: &mut &[u8]) -> Result<Row, Error> {
    let mut next = || decode_varint(record);
    let position = Position::new(index, next()? as u32).ok_or(Error::Damaged("a position is out of range"))?;
    let queue = Queue { topic: TopicId(next()?), id: next()? as u32 };
    let location = pb::Location { index, start: next()? as u32, len: next()? as u32 };
    let due = |millis| (millis > 0).then_some(Timestamp(millis));
    let role = match next()? {
        PENDING => Role::Pending { due: due(next()?) },
        CARRIED => match next()? {
            0 => Role::Kept { first: Position(next()?) },
            first => Role::Carried { first: Position(first), due: due(next()?) },
        },
        queued => Role::Queued(QueueOffset(queued - QUEUED)),
    };
    Ok(Row { position, queue, role, location, stored })
}
