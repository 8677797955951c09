//! Decides which commands a group still writes when it is short of room.
//!
//! Every command passes here, so nothing can take the room that a start and a trim need.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_model::Message;
use ferrymq_raft::Room;
use ferrymq_state::pb::command::Kind;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Log;
use crate::{Error, Result};

/// How far ahead of its pace a node may copy.
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct RoomCheck {
    /// Whether the log is far over `retention.size`, because retention has fallen behind or is held.
    pub is_oversized: AtomicBool,
    /// The time until which copies have used up their pace. While a disk is full they are paced, since the news that it
    /// is fuller still takes a moment.
    copies_until: Mutex<Option<Instant>>,
}

/// Returns the degree of shortage from which the command is refused.
fn refused_from(kind: &Kind) -> Option<Room> {
    use Kind::*;
    match kind {
        // As in a read-only group, retries and replies go on: they come from consuming.
        Append(it) if it.is_failure || it.reply_to.is_some() => Some(Room::Low),
        Append(_) | Redrive(_) => Some(Room::Full),
        Release(_) | Bury(_) => Some(Room::Low),
        // An empty commit only shows that the group is in service.
        Commit(it) if it.offsets.is_empty() => None,
        Commit(_) | Resume(_) | Lock(_) | Lease(_) | Ack(_) | Extend(_) | Subscribe(_) => Some(Room::Spent),
        Check(_) | Checked(_) | Join(_) => Some(Room::Spent),
        Carry(_) | Keep(_) => Some(Room::Exhausted),
        // The rest make room, end what has begun, or come from operators.
        _ => None,
    }
}

impl Log {
    pub fn check_room(&self, kind: &Kind, attached: &[Message]) -> Result<()> {
        let Some(limit) = refused_from(kind) else { return Ok(()) };
        let space = self.replica.space();
        if space.room >= limit || (limit == Room::Low && space.room == Room::Full && !self.may_copy(attached)) {
            return Err(Error::DiskFull(space.node));
        }
        if limit == Room::Full && self.room.is_oversized.load(Ordering::Relaxed) {
            let cause = "the log is far over retention.size; sends resume once it is trimmed, and \
                         `ferrymq doctor` says if something holds that up";
            return Err(Error::Busy(cause.to_owned()));
        }
        Ok(())
    }

    /// Whether the copies fit into the pace of a segment a second, which is a quarter of the usual reserve.
    fn may_copy(&self, attached: &[Message]) -> bool {
        let (now, mut until) = (Instant::now(), self.room.copies_until.lock());
        let start = until.map_or(now, |until| until.max(now));
        let len: usize = attached.iter().map(Message::stored_len).sum();
        let segments = len as f64 / self.replica.local().usage().segment_len.max(1) as f64;
        let is_allowed = start <= now + BURST;
        if is_allowed {
            *until = Some(start + Duration::from_secs_f64(segments.min(1.0)));
        }
        is_allowed
    }
}
