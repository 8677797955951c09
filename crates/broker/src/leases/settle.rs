//! Takes what a consumer does with a receipt: an ack, a new invisible time, or a dead letter.
//!
//! A receipt names the entry that granted its lease, so any node can take it, and apply decides whether it is still
//! good.

use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_model::limits::{self, RECEIPTS_MAX};
use ferrymq_model::{QueueOffset, property};
use ferrymq_raft::ProposeError;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::extend::Reason;
use ferrymq_state::{ITEMS_MAX, Queue, TopicId, pb};
use futures::TryFutureExt;

use super::{Leases, Subject, check_invisible};
use crate::attached::describe;
use crate::log::honoured;
use crate::retries::{is_last_attempt, mark_failed};
use crate::{Deferred, Delivery, Error, Lane, Reader, Result, again, millis};

impl Leases {
    /// Returns whether each receipt was good.
    pub async fn ack(&self, caller: &Caller, subject: Subject<'_>, receipts: Vec<pb::Receipt>) -> Result<Vec<bool>> {
        limits::check("the number of receipts", receipts.len(), RECEIPTS_MAX)?;
        let of = Some(self.group_topic(caller, subject).await?.0);
        let mut all = Vec::with_capacity(receipts.len());
        // One part is proposed at a time, so that other commands get their turn in between.
        for part in receipts.chunks(ITEMS_MAX) {
            match self.log.propose(Kind::Ack(pb::Ack { of: of.clone(), receipts: part.to_vec() })).await {
                Ok(done) => all.extend(honoured(done)),
                Err(cause) if all.is_empty() => return Err(cause),
                // The earlier parts have taken effect, so this is no refusal.
                Err(_) => return Err(ProposeError::Unknown.into()),
            }
        }
        Ok(all)
    }

    /// Makes the message visible after `invisible`. With `suspend`, this delivery does not count as an attempt.
    pub async fn change_invisible(
        &self,
        caller: &Caller,
        subject: Subject<'_>,
        receipt: pb::Receipt,
        invisible: Duration,
        suspend: bool,
    ) -> Result<()> {
        check_invisible(invisible, Duration::ZERO)?;
        let (of, _) = self.group_topic(caller, subject).await?;
        let config = self.log.confirmed(|| async { self.groups.config(&of.consumer_group) }).await?;
        let reason = if suspend { Reason::Suspend } else { Reason::Change };
        if self.propose_extend(&of, vec![receipt], invisible, reason, None).await? != [true] {
            return Err(Error::StaleReceipt);
        }
        // This failure is the last, so the dead letter need not wait out the delay.
        let held = of.clone();
        let record = self.log.read(Lane::Hot, move |reader| Ok(reader.state.held(&held, &receipt)?)).await?;
        if record.is_some_and(|record| record.pushed && !suspend && is_last_attempt(&config, record.attempts)) {
            self.bury(&of, receipt, false).await?;
        }
        Ok(())
    }

    /// Makes the message a dead letter, since its consumer has given up on it.
    pub async fn dead_letter(&self, caller: &Caller, subject: Subject<'_>, receipt: pb::Receipt) -> Result<()> {
        let (of, _) = self.group_topic(caller, subject).await?;
        self.log.barrier().await?;
        self.bury(&of, receipt, false).await?.then_some(()).ok_or(Error::StaleReceipt)
    }

    /// Proposes the message's dead letter, and returns whether the receipt was good.
    pub(super) async fn bury(&self, of: &pb::GroupTopic, receipt: pb::Receipt, only_if_expired: bool) -> Result<bool> {
        let Some((Delivery { topic, mut message, .. }, record)) = self.read_held(of, receipt).await? else {
            return Ok(false);
        };
        let id = message.properties.get(property::ID).unwrap_or_default().to_owned();
        mark_failed(&mut message, &topic, &id, record.attempts);
        let command = pb::Bury {
            of: Some(of.clone()),
            receipt: Some(receipt),
            message: Some(describe(&message)),
            only_if_expired,
        };
        Ok(honoured(self.log.propose_with(Kind::Bury(command), &[message]).await?) == [true])
    }

    pub(super) async fn read_held(
        &self,
        of: &pb::GroupTopic,
        receipt: pb::Receipt,
    ) -> Result<Option<(Delivery, pb::LeaseRecord)>> {
        let (of, offset) = (of.clone(), QueueOffset(receipt.offset));
        let read = move |reader: &Reader| {
            let Some(record) = reader.state.held(&of, &receipt)? else { return Ok(None) };
            let queue = Queue { topic: TopicId(of.topic), id: receipt.queue };
            Ok(Some((reader.delivery(reader.state.slots(queue, offset..offset.next())?[0].placement)?, record)))
        };
        self.log.read(Lane::Cold, move |reader| again(|| read(reader))).await
    }

    /// Ends leases that their consumer will never get to. The delivery does not count as an attempt.
    pub(super) fn give_back(&self, of: &pb::GroupTopic, receipts: Vec<pb::Receipt>) {
        if !receipts.is_empty() {
            drop(self.propose_extend(of, receipts, Duration::ZERO, Reason::Suspend, None));
        }
    }

    pub(super) fn propose_extend(
        &self,
        of: &pb::GroupTopic,
        receipts: Vec<pb::Receipt>,
        invisible: Duration,
        reason: Reason,
        holder: Option<pb::ConnectionId>,
    ) -> impl Deferred<Vec<bool>> + use<> {
        let (of, invisible_millis, reason) = (Some(of.clone()), millis(invisible), reason.into());
        let command = pb::Extend { of, receipts, invisible_millis, reason, holder, ..Default::default() };
        self.log.propose(Kind::Extend(command)).map_ok(honoured)
    }
}
