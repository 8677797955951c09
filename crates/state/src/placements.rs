//! From a position to its message. One record for each entry lists the messages that were stored from it.

use ferrymq_model::{Position, QueueOffset, Timestamp};
use prost::DecodeError;
use prost::encoding::{decode_varint, encode_varint};

use crate::apply::{Apply, Located};
use crate::keys::Table;
use crate::{Error, Queue, State, TopicId, pb};

/// All that the index knows of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub position: Position,
    pub queue: Queue,
    /// `None` for a parked message. What its release appends has a position of its own.
    pub offset: Option<QueueOffset>,
    pub location: pb::Location,
    pub stored: Timestamp,
}

impl Apply<'_> {
    pub fn place(&mut self, queue: Queue, offset: Option<QueueOffset>, message: &Located<'_>) {
        if self.placements.is_empty() {
            encode_varint(self.now.0, &mut self.placements);
        }
        let (place, offset) = (message.position.place(), offset.map_or(0, |offset| offset.0 + 1));
        let pb::Location { start, len, .. } = message.location;
        for field in [place.into(), queue.topic.0, queue.id.into(), offset, start.into(), len.into()] {
            encode_varint(field, &mut self.placements);
        }
    }

    pub fn store_placements(&mut self) {
        if !self.placements.is_empty() {
            self.store.insert_bytes(Table::Placements.key().u64(self.index), std::mem::take(&mut self.placements));
        }
    }
}

impl State {
    /// `None` if no message was stored there. Its topic may have been deleted since.
    pub fn placement(&self, position: Position) -> Result<Option<Placement>, Error> {
        let found = self.store.read(&Table::Placements.key().u64(position.index()), |record| find(record, position))?;
        Ok(found.transpose()?.flatten())
    }
}

fn find(mut record: &[u8], position: Position) -> Result<Option<Placement>, DecodeError> {
    let stored = Timestamp(decode_varint(&mut record)?);
    while !record.is_empty() {
        let mut fields = [0; 6];
        for field in &mut fields {
            *field = decode_varint(&mut record)?;
        }
        let [place, topic, queue, offset, start, len] = fields;
        if place == u64::from(position.place()) {
            return Ok(Some(Placement {
                position,
                queue: Queue { topic: TopicId(topic), id: queue as u32 },
                offset: offset.checked_sub(1).map(QueueOffset),
                location: pb::Location { index: position.index(), start: start as u32, len: len as u32 },
                stored,
            }));
        }
    }
    Ok(None)
}
