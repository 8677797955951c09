//! Messages that stay in their queues though the log is trimmed past them. One dead letter would otherwise hold all
//! that was written after it.
//!
//! Such a message is copied to the end of the log, and a record under its position says where the copy is. Its slots
//! stay as they are, and a read that finds one below the floor looks there.

use std::ops::Range;

use ferrymq_model::{Position, QueueOffset, Timestamp};
use prost::Message;

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::messages::placements::{Role, Row};
use crate::outcome::Applied;
use crate::{Done, Error, Placement, Queue, State, TopicId, pb};

pub(crate) fn kept_key(position: Position) -> Key {
    Table::Kept.key().u64(position.0)
}

fn first_of(index: u64) -> Key {
    kept_key(Position::new(index, 0).unwrap_or(Position(u64::MAX)))
}

/// Where the message is in its ordinary queue, and then in its lite topic if it has one.
pub(crate) fn queue_slots(record: &pb::KeptRecord) -> impl Iterator<Item = (Queue, QueueOffset)> + use<'_> {
    record.slots.iter().map(|it| (Queue { topic: TopicId(record.topic), id: it.queue }, QueueOffset(it.offset)))
}

impl Apply<'_> {
    pub fn keep(&mut self, command: pb::Keep) -> Applied {
        for body in command.bodies {
            let (attached, old, first) =
                (body.copy.unwrap_or_default(), body.record.unwrap_or_default(), Position(body.position));
            let (copy, from) = (self.locate(&attached)?, old.location.unwrap_or_default());
            let latest = self.state.kept(first)?.and_then(|it| it.location).map_or(first.index(), |it| it.index);
            // It may have expired since it was read, or another leader may have copied it.
            let Some((queue, _)) =
                queue_slots(&old).next().filter(|_| latest == from.index && latest >= self.state.floor())
            else {
                continue;
            };
            self.post_keys(queue.topic, &copy, false);
            self.oldest_posted = self.oldest_posted.min(Timestamp(old.stored_millis));
            self.record_placement(queue, Role::Kept { first }, &copy);
            self.store.put(kept_key(first), &pb::KeptRecord { location: Some(copy.location), ..old });
        }
        Ok(Done::Nothing)
    }
}

impl State {
    pub(crate) fn kept(&self, position: Position) -> Result<Option<pb::KeptRecord>, Error> {
        self.store.get(&kept_key(position))
    }

    /// Lists the kept messages in the order in which they were first stored.
    pub(crate) fn all_kept(&self) -> impl Iterator<Item = Result<(Position, pb::KeptRecord), Error>> {
        self.store.scan(Table::Kept.key(), Table::Kept.key().prefix_end()).map(|item| {
            let (key, value) = item?;
            let (position, record) = (key.position()?, pb::KeptRecord::decode(&value[..])?);
            let stored_millis = self.stored_time(position.index(), record.stored_millis).0;
            Ok((position, pb::KeptRecord { stored_millis, ..record }))
        })
    }

    /// When the oldest of the messages that were copied forward was stored.
    pub fn first_kept(&self) -> Result<Option<Timestamp>, Error> {
        Ok(self.all_kept().next().transpose()?.map(|(_, record)| Timestamp(record.stored_millis)))
    }

    /// Finds a kept message. It returns `None` once the message has left its queues, which may be before its record
    /// goes.
    pub(crate) fn kept_placement(&self, position: Position) -> Result<Option<Placement>, Error> {
        let Some(record) = self.kept(position)? else { return Ok(None) };
        let is_queued = queue_slots(&record).try_fold(false, |is_queued, (queue, offset)| {
            Ok::<_, Error>(is_queued || self.bounds(queue)?.contains(&offset))
        })?;
        let stored = self.stored_time(position.index(), record.stored_millis);
        let found = queue_slots(&record).next().zip(record.location).filter(|_| is_queued);
        Ok(found.map(|((queue, offset), location)| Placement {
            position,
            queue,
            offset: Some(offset),
            location,
            stored,
        }))
    }

    /// The record of a row that is the latest copy of a kept message.
    pub(crate) fn kept_in(&self, row: &Row) -> Result<Option<(Position, pb::KeptRecord)>, Error> {
        let Role::Kept { first } = row.role else { return Ok(None) };
        Ok(self.kept(first)?.filter(|record| record.location == Some(row.location)).map(|record| (first, record)))
    }

    /// Like [`rows`](Self::rows), without the rows of queued messages that have a copy further on.
    pub(crate) fn unmoved_rows(&self, entries: Range<u64>) -> impl Iterator<Item = Result<(u64, Vec<Row>), Error>> {
        let moved = self.store.scan(first_of(entries.start), first_of(entries.end));
        let mut moved = moved.map(|item| item?.0.position()).peekable();
        self.rows(entries).map(move |entry| {
            let ((index, mut rows), mut own) = (entry?, Vec::new());
            while let Some(position) = moved.next_if(|it| !it.as_ref().is_ok_and(|it| it.index() > index)) {
                own.push(position?);
            }
            rows.retain(|row| own.binary_search(&row.position).is_err());
            Ok((index, rows))
        })
    }
}
