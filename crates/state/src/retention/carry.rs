//! Pending messages never expire, so their bodies are copied forward before the log is trimmed.
//!
//! Timers and halves keep no index by entry. An entry's rows name the messages that were pending from it, and each is
//! looked up when the entry is about to go.

use ferrymq_model::{Position, Timestamp};

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::messages::placements::{Role, Row};
use crate::messages::transactions::half_key;
use crate::outcome::Applied;
use crate::{Done, Due, Error, Placement, Queue, State, TopicId, pb};

/// The body of a message that may still be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingBody {
    /// The position at which the message was sent, which stays its identity.
    pub position: Position,
    /// The time that the message was first due. It is absent for a half, decided or not.
    pub due: Option<Timestamp>,
    /// Where the latest copy of the body is.
    pub location: pb::Location,
}

impl PendingBody {
    /// Describes the body in a `Carry` command that attaches a copy of `len` bytes.
    pub fn carry(&self, len: u32) -> pb::carry::Body {
        let due_millis = self.due.map(|due| due.0);
        pb::carry::Body { position: self.position.0, due_millis, from: self.location.index, len }
    }
}

/// The record that points to a pending message's body.
enum Holder {
    Timer(Due, pb::TimerRecord),
    Half(pb::HalfRecord),
}

impl Holder {
    fn message(&self) -> pb::Pending {
        let (Self::Timer(_, pb::TimerRecord { message, .. }) | Self::Half(pb::HalfRecord { message, .. })) = self;
        message.unwrap_or_default()
    }
}

fn carried_key(first: Position) -> Key {
    Table::Carried.key().u64(first.0)
}

impl Apply<'_> {
    pub fn carry(&mut self, command: &pb::Carry) -> Applied {
        for body in &command.bodies {
            let attached = pb::Attached { len: body.len, ..Default::default() };
            let (copy, first, due) = (self.locate(&attached)?, Position(body.position), body.due_millis.map(Timestamp));
            let Some(holder) = self.holder_of(body)? else { continue };
            let Some((Placement { queue, .. }, stored_millis)) =
                self.state.placement(first)?.zip(self.state.stamp_of(first)?)
            else {
                continue;
            };
            let old = holder.message();
            let (location, topic) = (Some(copy.location), queue.topic.0);
            let new = pb::Pending { location, ..old };
            match holder {
                Holder::Timer(due, timer) => {
                    self.store.put(due.key(Table::Timers), &pb::TimerRecord { message: Some(new), ..timer });
                }
                Holder::Half(half) => {
                    self.store.put(half_key(first), &pb::HalfRecord { message: Some(new), ..half });
                }
            }
            self.count_carry(&old, &new);
            let record = pb::CarriedRecord { location, topic, queue: queue.id, stored_millis };
            self.store.put(carried_key(first), &record);
            self.record_placement(queue, Role::Carried { first, due }, &copy);
        }
        Ok(Done::Nothing)
    }

    pub fn abandon_bodies(&mut self, command: &pb::AbandonBodies) -> Applied {
        let mut record = *self.state.retention.read();
        for body in &command.bodies {
            match self.holder_of(body)? {
                Some(Holder::Timer(due, timer)) => {
                    self.withdraw_timer(due, timer)?;
                    self.forget_decision(due.position);
                }
                Some(Holder::Half(half)) => self.close_half(Position(body.position), &half, None)?,
                None => continue,
            }
            (record.lost, record.lost_millis) = (record.lost + 1, self.now.0);
        }
        self.store.put(Table::Retention.key(), &record);
        *self.state.retention.write() = record;
        Ok(Done::Nothing)
    }

    /// Finds the record of the body that a command names, unless the body has been copied or delivered since it was
    /// read.
    fn holder_of(&self, body: &pb::carry::Body) -> Result<Option<Holder>, Error> {
        let holder = self.state.holder(Position(body.position), body.due_millis.map(Timestamp))?;
        Ok(holder.filter(|it| it.message().location.is_some_and(|location| location.index == body.from)))
    }

    /// Forgets a copy that is trimmed, if it is the message's last. Until then, the message is found by its first
    /// position.
    pub fn drop_copy(&self, first: Position, location: pb::Location) -> Result<(), Error> {
        if self.state.carried(first)?.is_some_and(|latest| latest.location == location) {
            self.store.delete(carried_key(first));
        }
        Ok(())
    }
}

impl State {
    /// The pending messages whose first entry has expired, so that the key index has lost them.
    pub fn pending_below_floor(&self) -> impl Iterator<Item = Result<Position, Error>> {
        let floor = Position::new(self.floor(), 0).unwrap_or_default();
        self.store.scan(Table::Carried.key(), carried_key(floor)).map(|item| item?.0.position())
    }

    /// Returns the row's body if a pending message still needs these very bytes.
    pub(crate) fn pending_body(&self, row: &Row) -> Result<Option<PendingBody>, Error> {
        let (position, due) = match row.role {
            Role::Queued(_) | Role::Kept { .. } => return Ok(None),
            Role::Pending { due } => (row.position, due),
            Role::Carried { first, due } => (first, due),
        };
        let holder = self.holder(position, due)?.filter(|holder| holder.message().location == Some(row.location));
        Ok(holder.map(|_| PendingBody { position, due, location: row.location }))
    }

    pub(crate) fn carried_record(&self, position: Position) -> Result<Option<pb::CarriedRecord>, Error> {
        self.store.get(&carried_key(position))
    }

    pub(crate) fn carried(&self, position: Position) -> Result<Option<Placement>, Error> {
        Ok(self.carried_record(position)?.map(|record| Placement {
            position,
            queue: Queue { topic: TopicId(record.topic), id: record.queue },
            offset: None,
            location: record.location.unwrap_or_default(),
            stored: self.stored_time(position.index(), record.stored_millis),
        }))
    }

    /// Finds the message's timer or half, unless it has been delivered or never will be.
    fn holder(&self, position: Position, due: Option<Timestamp>) -> Result<Option<Holder>, Error> {
        let due = match due {
            Some(time) => Some(self.present_due(Due { time, position })?),
            None => match self.half(position)? {
                Some(half) => {
                    let topic = TopicId(half.message.unwrap_or_default().topic);
                    return Ok(self.catalog().topic_by_id(topic).map(|_| Holder::Half(half)));
                }
                None => self.decided(position)?,
            },
        };
        let Some(due) = due else { return Ok(None) };
        let is_wanted = |it: &pb::TimerRecord| self.destination(it.cause(), &it.message.unwrap_or_default()).is_some();
        Ok(self.timer(due)?.filter(is_wanted).map(|timer| Holder::Timer(due, timer)))
    }
}
