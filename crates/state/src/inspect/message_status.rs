//! What has become of one message, as an operator's trace shows it.

use ferrymq_model::{QueueOffset, Timestamp};

use crate::consumption::offsets::group_topic;
use crate::messages::placements::{Role, Row};
use crate::pb::timer_record::Cause;
use crate::{Due, Error, Placement, Queue, State, pb};

/// What has become of a message that was pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingStatus {
    /// It is a half whose transaction is open.
    Undecided,
    /// It waits for this time.
    Timer(Timestamp, Cause),
    /// It was released, recalled or rolled back. Only a release leaves a copy.
    Over,
}

/// How far one consumer group has got with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryStatus {
    /// The group's offset has not reached the message.
    Untaken,
    /// The message is taken and not settled.
    Leased(pb::LeaseRecord),
    /// The message is consumed, or the group's filter has passed over it.
    Passed,
    /// The group's offset has passed the message unconsumed.
    Skipped(pb::skip::Cause),
}

impl State {
    /// Returns the status of a placement that has no offset.
    pub fn pending_status(&self, placement: &Placement) -> Result<PendingStatus, Error> {
        let position = placement.position;
        let time = self.rows_of(placement)?.into_iter().find_map(|row| match row.role {
            Role::Pending { due } | Role::Carried { due, .. } => due,
            Role::Queued(_) | Role::Kept { .. } => None,
        });
        let due = match time {
            Some(time) => Some(self.present_due(Due { time, position })?),
            None if self.half(position)?.is_some() => return Ok(PendingStatus::Undecided),
            None => self.decided(position)?,
        };
        let Some(due) = due else { return Ok(PendingStatus::Over) };
        Ok(self.timer(due)?.map_or(PendingStatus::Over, |timer| PendingStatus::Timer(due.time, timer.cause())))
    }

    /// Returns `None` if the message is pending, or is in a lite topic that the group does not read.
    pub fn delivery_status(
        &self,
        consumer_group: &str,
        placement: &Placement,
    ) -> Result<Option<DeliveryStatus>, Error> {
        let Some(offset) = placement.offset else { return Ok(None) };
        let (mut queue, mut offset) = (placement.queue, offset);
        let mut record = self.offset_record(consumer_group, queue)?;
        if record.is_none()
            && let Some((lite, lite_offset)) = self.lite_slot(placement)?
        {
            (queue, offset, record) = (lite, lite_offset, self.offset_record(consumer_group, lite)?);
            if record.is_none() {
                return Ok(None);
            }
        }
        if record.is_none_or(|record| QueueOffset(record.offset) <= offset) {
            return Ok(Some(DeliveryStatus::Untaken));
        }
        let of = group_topic(consumer_group, queue.topic);
        Ok(Some(match self.live_lease(&of, queue.id, offset.0)? {
            Some(lease) => DeliveryStatus::Leased(lease),
            None => {
                self.skip_cause(consumer_group, queue, offset)?.map_or(DeliveryStatus::Passed, DeliveryStatus::Skipped)
            }
        }))
    }

    fn lite_slot(&self, placement: &Placement) -> Result<Option<(Queue, QueueOffset)>, Error> {
        if let Some(kept) = self.kept(placement.position)? {
            return Ok(crate::retention::kept::queue_slots(&kept).nth(1));
        }
        let [_, Row { queue, role: Role::Queued(offset), .. }] = self.rows_of(placement)?[..] else { return Ok(None) };
        Ok(Some((queue, offset)))
    }

    fn rows_of(&self, placement: &Placement) -> Result<Vec<Row>, Error> {
        let index = placement.location.index;
        let (_, mut rows) = self.rows(index..index + 1).next().transpose()?.ok_or(Error::Overtaken)?;
        rows.retain(|row| row.location == placement.location);
        Ok(rows)
    }
}
