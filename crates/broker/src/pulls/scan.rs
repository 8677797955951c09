//! One scan of a queue for a pull. It runs on a thread of the log's reader, its work is bounded, and it changes
//! nothing.

use std::sync::Arc;

use ferrymq_model::budget::Share;
use ferrymq_model::{Filter, QueueOffset};

use super::admission::{Admission, OffsetClaim};
use super::{PullStatus, Pulled};
use crate::pacing::Allowance;
use crate::session::QueueEpoch;
use crate::{Delivery, Lane, Reader, Result};

const MESSAGES_MAX: usize = 1024;
const LEN_MAX: usize = 1 << 20;
/// The most that one pull passes over, in slots and in bytes read, before it tells the consumer how far it got.
const SKIPPED_MAX: u64 = 65_536;
const SKIPPED_LEN_MAX: usize = 4 << 20;

pub(super) struct Scan {
    pub name: Arc<str>,
    pub filter: Arc<Filter>,
    pub claim: OffsetClaim,
    pub allowance: Allowance,
    pub share: Share,
}

pub(super) enum Scanned {
    /// The next message does not fit into the consumer's share of memory.
    NoRoom,
    /// The pull was judged. It has messages only if it was served.
    Judged(QueueEpoch, Admission, Pulled),
}

impl Scan {
    /// Returns `None` if it runs in the hot lane, and would have to read the disk.
    pub fn run(&self, reader: &Reader, lane: Lane) -> Result<Option<Scanned>> {
        let OffsetClaim { ref pull, topic, offset, .. } = self.claim;
        let queue = topic.queue(pull.from.queue);
        let (bounds, mut charge) = (reader.state.bounds(queue)?, self.share.take(0));
        let (epoch, admission) = self.claim.judge(&reader.state, &bounds)?;
        let pulled = |status, next, messages, charge| {
            Some(Scanned::Judged(epoch, admission, Pulled { status, messages, next, bounds: bounds.clone(), charge }))
        };
        match admission {
            Admission::Served => {}
            Admission::Moved { next, .. } => return Ok(pulled(PullStatus::Moved, next, Vec::new(), charge)),
            Admission::Resuming { .. } => return Ok(pulled(PullStatus::Moved, offset, Vec::new(), charge)),
        }

        let end = bounds.end.min(QueueOffset(offset.0 + SKIPPED_MAX));
        let messages_max = pull.messages_max.min(self.allowance.messages).clamp(1, MESSAGES_MAX);
        let room = self.share.room();
        let len_max = pull.len_max.min(self.allowance.len).min(LEN_MAX).min(room);
        let (mut next, mut messages, mut len, mut read_len) = (offset, Vec::new(), 0, 0);
        'pages: while next < end {
            for slot in reader.state.slots(queue, next..end)? {
                let (placement, slot_len) = (slot.placement, slot.placement.location.len as usize);
                if self.filter.may_match(slot.tag) {
                    if read_len == 0 && lane == Lane::Hot && !reader.is_cached(placement.location) {
                        return Ok(None);
                    }
                    if read_len >= SKIPPED_LEN_MAX || (!messages.is_empty() && len + slot_len > len_max) {
                        break 'pages;
                    }
                    if slot_len > room {
                        let skipped = || pulled(PullStatus::Skipped, next, messages, charge);
                        return Ok(if next == offset { Some(Scanned::NoRoom) } else { skipped() });
                    }
                    read_len += slot_len;
                    let message = match reader.message(placement.location) {
                        Ok(message) => message,
                        Err(cause) if next == offset => return Err(cause),
                        Err(_) => break 'pages,
                    };
                    if self.filter.matches(&message.properties) && message.properties.admit(&pull.from.consumer_group) {
                        len += slot_len;
                        messages.push(Delivery { topic: self.name.clone(), placement, message });
                    }
                }
                next = next.next();
                if messages.len() == messages_max {
                    break 'pages;
                }
            }
        }
        charge.resize(len);
        let status = match (messages.is_empty(), next == offset) {
            (false, _) => PullStatus::Found,
            (true, false) => PullStatus::Skipped,
            (true, true) => PullStatus::AtEnd,
        };
        Ok(pulled(status, next, messages, charge))
    }
}
