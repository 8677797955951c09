//! What may be in the queues, and what must be.

use std::collections::BTreeMap;

use ferrymq_model::QueueId;

use super::{describe, require, tolerance_millis};
use crate::checks::Verdict;
use crate::history::{History, Kind, MessageId, Outcome, Send, Sighting, Slot};
use crate::setup::GRACE_MILLIS;

/// The queues, pieced together from receipts and sightings.
pub(super) struct Queues<'a> {
    history: &'a History,
    ids: BTreeMap<Slot, MessageId>,
    offsets: BTreeMap<MessageId, u64>,
    /// The first sighting of each message.
    seen: BTreeMap<MessageId, Sighting>,
}

impl<'a> Queues<'a> {
    pub fn of(history: &'a History) -> Verdict<Self> {
        let mut queues = Self { history, ids: BTreeMap::new(), offsets: BTreeMap::new(), seen: BTreeMap::new() };
        for (id, send) in history.sends.iter().enumerate() {
            send.offset.into_iter().try_for_each(|offset| queues.place(id, (send.queue, offset)))?;
        }
        for sighting in &history.sightings {
            let is_sent = |&id: &MessageId| history.sends.get(id).is_some_and(|send| send.queue == sighting.slot.0);
            let id = sighting.id.filter(is_sent).ok_or_else(|| format!("phantom: nobody has sent {sighting:?}"))?;
            queues.place(id, sighting.slot)?;
            let first = *queues.seen.entry(id).or_insert(*sighting);
            require!(
                (first.position, first.stored) == (sighting.position, sighting.stored),
                "divergence: one message was read as {first:?} and as {sighting:?}"
            );
        }
        Ok(queues)
    }

    fn place(&mut self, id: MessageId, slot: Slot) -> Verdict {
        let (other, offset) = (*self.ids.entry(slot).or_insert(id), *self.offsets.entry(id).or_insert(slot.1));
        require!(other == id, "inconsistent offset: messages {other} and {id} were both at {slot:?}");
        let name = describe(id, &self.history.sends[id]);
        require!(offset == slot.1, "duplicate: {name} is at offsets {offset} and {}", slot.1);
        Ok(())
    }

    pub fn check_deliveries(&self) -> Verdict {
        for (id, send) in self.history.sends.iter().enumerate() {
            let name = describe(id, send);
            require!(!send.is_overruled, "two outcomes: {name} was both committed and rolled back");
            let Some(seen) = self.seen.get(&id) else { continue };
            require!(!is_withdrawn(send), "aborted read: {name} was read, after {send:?}");
            match send.kind {
                Kind::Plain => {}
                Kind::Half { .. } => {
                    require!(send.decided.is_some_and(|at| at < seen.at), "aborted read: {name} was not decided yet");
                }
                Kind::Timer { due, is_relative } => {
                    // With a wrong clock the log's time may stand still, and a relative delay counts from there.
                    let due = if is_relative && self.history.has_skew { 0 } else { due }.max(send.due.unwrap_or(0));
                    let fired = seen.stored.min(seen.millis + tolerance_millis(self.history));
                    require!(fired >= due, "early timer: {name} has fired {} ms early", due - fired);
                }
            }
        }
        Ok(())
    }

    /// A send comes after those that were acknowledged before it began, and after earlier ones of its connection.
    pub fn check_order(&self) -> Verdict {
        let plain = self.ids.iter().map(|(&slot, &id)| (slot, id, &self.history.sends[id]));
        let plain = Vec::from_iter(plain.filter(|(.., send)| send.kind == Kind::Plain));
        for (place, (slot, id, ahead)) in plain.iter().enumerate() {
            for (_, other, behind) in plain[place + 1..].iter().take_while(|(later, ..)| later.0 == slot.0) {
                let is_earlier = behind.outcome.done_at().is_some_and(|at| at < ahead.began)
                    || (behind.connection == ahead.connection && behind.began < ahead.began);
                require!(!is_earlier, "send order: message {id} has overtaken message {other}");
            }
        }
        Ok(())
    }

    pub fn check_expiry(&self) -> Verdict {
        let history = self.history;
        for bounds in &history.bounds {
            let expired = self.ids.range((bounds.queue, 0)..(bounds.queue, bounds.start));
            let Some(newest) = expired.rev().find_map(|(_, id)| self.seen.get(id)) else { continue };
            // In the grace after a stop, nothing is older than it was when that began.
            let stop = history.stops.iter().rfind(|stop| (stop.end..stop.end + GRACE_MILLIS).contains(&bounds.millis));
            let millis = stop.map_or(bounds.millis, |stop| stop.start) + tolerance_millis(history);
            let (is_old, is_consumed) =
                (newest.stored + history.retention_millis <= millis, self.may_be_consumed(newest.slot));
            let may_go = match history.was_short_of_room {
                true => is_old || is_consumed,
                false => is_old && (is_consumed || !history.keeps_unconsumed),
            };
            require!(may_go, "early expiry: {newest:?} is gone from {bounds:?}");
        }
        Ok(())
    }

    /// Which of the consumer groups existed at a time is not recorded, so one of them is enough.
    fn may_be_consumed(&self, slot: Slot) -> bool {
        let mut commits = self.history.offset_calls.iter().filter(|call| call.is_commit);
        (slot.0 == 0 && commits.any(|commit| commit.value > slot.1))
            || self.history.leases.iter().any(|it| it.0 == slot)
    }

    /// A message that nobody has read must have expired. A parked one has no receipt for its offset, so there must
    /// be an expired offset for it that no other message is known to have.
    pub fn check_nothing_is_lost(&self) -> Verdict {
        let starts = BTreeMap::from_iter(self.history.bounds.iter().map(|bounds| (bounds.queue, bounds.start)));
        let start = |queue: QueueId| starts.get(&queue).copied().unwrap_or(0);
        let mut unclaimed = BTreeMap::new();
        for (id, send) in self.history.sends.iter().enumerate() {
            if self.seen.contains_key(&id) || !is_owed(send) {
                continue;
            }
            let (queue, start) = (send.queue, start(send.queue));
            let free = unclaimed
                .entry(queue)
                .or_insert_with(|| (0..start).filter(move |&offset| !self.ids.contains_key(&(queue, offset))));
            let has_expired = send.offset.or_else(|| free.next()).is_some_and(|offset| offset < start);
            require!(has_expired, "lost write: {} was never read, after {send:?}", describe(id, send));
        }
        Ok(())
    }
}

fn is_withdrawn(send: &Send) -> bool {
    send.outcome == Outcome::Refused
        || send.kind == Kind::Half { commit: false }
        || matches!(send.recall, Some(Outcome::Done(_)))
}

fn is_owed(send: &Send) -> bool {
    send.outcome.done_at().is_some() && !is_withdrawn(send) && send.recall != Some(Outcome::Unknown)
}
