//! This node's commands, from `propose` until its own apply answers them.
//!
//! Commands gather in drafts while earlier batches are in flight, so batches grow with the load and nothing
//! lingers. A draft gets its sequence number when it is first sent, and is sent again until it is applied.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::ReplicaId;
use crate::batch::{self, COMMAND_LEN_MAX, LENGTH_PREFIX, Origin};
use crate::outcomes::{Proposal, ProposeError, Waiters};

const IN_FLIGHT_MAX: usize = 3;
/// The most bytes in a batch. A single command may be larger, and then has a batch to itself.
const BATCH_LEN: usize = 1 << 20;
const QUEUED_LEN_MAX: usize = 128 << 20;
/// What a command takes beyond its bytes.
const COMMAND_COST: usize = 256;
/// The commands of a batch share a deadline, so a draft takes no more once it is this old.
const DRAFT_AGE_MAX: Duration = Duration::from_millis(50);

/// The log holds a batch of this replica, from this boot or a later one, that this run has not sent.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ReusedBoot;

pub(crate) struct Outgoing {
    pub origin: Origin,
    pub data: Bytes,
    /// When its hold ends. It is `None` once the batch is emptied, and only uses up its sequence number.
    pub deadline: Option<Instant>,
}

struct Pending<D, O> {
    data: D,
    waiters: Waiters<O>,
    opened: Instant,
}

impl<D: AsRef<[u8]>, O> Pending<D, O> {
    fn cost(&self) -> usize {
        self.data.as_ref().len() + self.waiters.count() * COMMAND_COST
    }
}

struct Queue<O> {
    /// The origin of the first batch in `sent`.
    unapplied: Origin,
    sent: VecDeque<Pending<Bytes, O>>,
    drafts: VecDeque<Pending<BytesMut, O>>,
    drafts_cost: usize,
    /// The length of the last batch. The next draft starts with that capacity, which saves copying it as it grows.
    last_len: usize,
    /// The sum of the weights in the newest draft.
    draft_weight: f64,
    closed: bool,
}

impl<O> Queue<O> {
    fn refusal(&self, len: usize) -> Option<ProposeError> {
        if len > COMMAND_LEN_MAX {
            Some(ProposeError::TooLarge)
        } else if self.closed {
            Some(ProposeError::NotSent)
        } else {
            (self.drafts_cost > QUEUED_LEN_MAX).then_some(ProposeError::Busy)
        }
    }
}

pub(crate) struct Proposals<O> {
    queue: Mutex<Queue<O>>,
    sendable: Notify,
    hold: Duration,
}

impl<O> Proposals<O> {
    pub fn new(replica: ReplicaId, boot: u64, hold: Duration) -> Self {
        let unapplied = Origin { replica, boot, sequence: 0 };
        let (sent, drafts) = (VecDeque::new(), VecDeque::new());
        let queue = Queue { unapplied, sent, drafts, drafts_cost: 0, last_len: 0, draft_weight: 0.0, closed: false };
        Self { queue: Mutex::new(queue), sendable: Notify::new(), hold }
    }

    pub fn propose(&self, len: usize, weight: f64, write: impl FnOnce(&mut BytesMut)) -> Proposal<O> {
        let (now, framed_len) = (Instant::now(), LENGTH_PREFIX + len);
        let queue = &mut *self.queue.lock();
        if let Some(refusal) = queue.refusal(len) {
            return Proposal::refused(refusal);
        }
        queue.draft_weight += weight;
        let has_room = |data: &BytesMut| data.len() + framed_len <= BATCH_LEN && queue.draft_weight <= 1.0;
        let draft = match queue.drafts.back_mut() {
            Some(draft) if has_room(&draft.data) && now < draft.opened + DRAFT_AGE_MAX => draft,
            _ => {
                queue.draft_weight = weight;
                self.sendable.notify_one();
                let data = BytesMut::with_capacity(framed_len.max(std::mem::take(&mut queue.last_len)));
                queue.drafts.push_back_mut(Pending { data, waiters: Waiters::new(), opened: now })
            }
        };
        batch::push_command(&mut draft.data, len, write);
        queue.drafts_cost += framed_len + COMMAND_COST;
        draft.waiters.add()
    }

    /// Waits for the first unapplied batch whose sequence number is at least `sequence`. One task at a time calls it.
    pub async fn next(&self, sequence: u64) -> Outgoing {
        loop {
            if let Some(outgoing) = self.try_next(sequence) {
                return outgoing;
            }
            self.sendable.notified().await;
        }
    }

    fn try_next(&self, sequence: u64) -> Option<Outgoing> {
        let queue = &mut *self.queue.lock();
        self.expire(queue);
        let origin = Origin { sequence: sequence.max(queue.unapplied.sequence), ..queue.unapplied };
        let slot = (origin.sequence - queue.unapplied.sequence) as usize;
        if slot == queue.sent.len() && slot < IN_FLIGHT_MAX {
            let draft = queue.drafts.pop_front()?;
            queue.drafts_cost -= draft.cost();
            queue.last_len = draft.data.len().min(BATCH_LEN);
            // The log's cache counts lengths, so it must not be handed much spare capacity.
            let roomy = draft.data.capacity() > 2 * draft.data.len();
            let data = if roomy { Bytes::copy_from_slice(&draft.data) } else { draft.data.freeze() };
            queue.sent.push_back(Pending { data, waiters: draft.waiters, opened: draft.opened });
        }
        let batch = queue.sent.get(slot)?;
        let deadline = (!batch.data.is_empty()).then(|| batch.opened + self.hold);
        Some(Outgoing { origin, data: batch.data.clone(), deadline })
    }

    /// Hands out the outcomes, if the batch is this node's.
    pub fn applied(&self, origin: Origin, data: &[u8], outcomes: Vec<O>) -> Result<(), ReusedBoot> {
        let mut queue = self.queue.lock();
        if origin.replica != queue.unapplied.replica || origin.boot < queue.unapplied.boot {
            return Ok(());
        }
        // The outcomes of another run's batch must not answer this run's commands. An emptied one has no waiters.
        let is_next = origin == queue.unapplied;
        let is_same = |sent: &mut Pending<Bytes, O>| is_next && (sent.data.is_empty() || sent.data == data);
        let mut batch = queue.sent.pop_front_if(is_same).ok_or(ReusedBoot)?;
        queue.unapplied.sequence += 1;
        if !queue.drafts.is_empty() {
            self.sendable.notify_one();
        }
        drop(queue);
        batch.waiters.answer(outcomes);
        Ok(())
    }

    /// Ends each hold on time, with one timer for all.
    pub async fn keep_expiring(&self) -> std::convert::Infallible {
        loop {
            let oldest = {
                let queue = &mut *self.queue.lock();
                self.expire(queue);
                let sent = queue.sent.iter().find(|batch| batch.waiters.count() > 0);
                sent.map(|batch| batch.opened).or(queue.drafts.front().map(|draft| draft.opened))
            };
            tokio::time::sleep_until(oldest.unwrap_or_else(Instant::now) + self.hold).await;
        }
    }

    /// Ends every hold now, and refuses later commands.
    pub fn close(&self) {
        let queue = &mut *self.queue.lock();
        queue.closed = true;
        self.expire(queue);
    }

    fn expire(&self, queue: &mut Queue<O>) {
        let (now, closed) = (Instant::now(), queue.closed);
        let is_over = |opened: Instant| closed || opened + self.hold <= now;
        for batch in queue.sent.iter_mut().take_while(|batch| is_over(batch.opened)) {
            // The log may hold it already. If not, its sequence number is used up without effect.
            batch.data = Bytes::new();
            batch.waiters.fail(ProposeError::Unknown);
        }
        while let Some(mut draft) = queue.drafts.pop_front_if(|draft| is_over(draft.opened)) {
            queue.drafts_cost -= draft.cost();
            draft.waiters.fail(ProposeError::NotSent);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use futures::FutureExt;

    use super::*;

    const HOLD: Duration = Duration::from_secs(3);

    fn propose(proposals: &Proposals<u8>, len: usize) -> Proposal<u8> {
        proposals.propose(len, 0.0, |out| out.put_bytes(7, len))
    }

    #[tokio::test(start_paused = true)]
    async fn commands_gather_while_the_window_is_full_and_are_resent_unchanged() {
        let proposals = Proposals::new(ReplicaId(1), 1, HOLD);
        let (mut waiting, mut sent) = (Vec::new(), Vec::new());
        for sequence in 0..IN_FLIGHT_MAX as u64 {
            waiting.push(propose(&proposals, 1));
            sent.push(proposals.try_next(sequence).unwrap());
        }
        let gathered = [propose(&proposals, 1), propose(&proposals, 1)];
        assert!(proposals.try_next(IN_FLIGHT_MAX as u64).is_none());

        proposals.applied(Origin { replica: ReplicaId(2), ..sent[0].origin }, &[], vec![9]).unwrap();
        proposals.applied(sent[0].origin, &sent[0].data, vec![1]).unwrap();
        assert_eq!(waiting.remove(0).await, Ok(1));
        let resent = proposals.try_next(0).unwrap();
        assert_eq!((resent.origin, &resent.data), (sent[1].origin, &sent[1].data));

        let last = proposals.try_next(IN_FLIGHT_MAX as u64).unwrap();
        sent[1..].iter().for_each(|batch| proposals.applied(batch.origin, &batch.data, vec![0]).unwrap());
        proposals.applied(last.origin, &last.data, vec![4, 5]).unwrap();
        assert_eq!(futures::future::join_all(gathered).await, [Ok(4), Ok(5)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_ends_as_unknown_only_if_the_batch_was_sent() {
        let proposals = Proposals::new(ReplicaId(1), 1, HOLD);
        let start = Instant::now();
        let sent = propose(&proposals, 1);
        let origin = proposals.try_next(0).unwrap().origin;
        tokio::time::advance(Duration::from_secs(1)).await;
        let unsent = propose(&proposals, 1);

        let ends = async { ((sent.await, start.elapsed()), (unsent.await, start.elapsed())) };
        let ends = tokio::select! { ends = ends => ends, never = proposals.keep_expiring() => match never {} };
        assert_eq!(ends.0, (Err(ProposeError::Unknown), HOLD));
        assert_eq!(ends.1, (Err(ProposeError::NotSent), HOLD + Duration::from_secs(1)));

        let void = proposals.try_next(0).unwrap();
        assert_eq!((void.origin, void.data.len(), void.deadline), (origin, 0, None));
        assert!(proposals.try_next(1).is_none());
    }

    #[tokio::test]
    async fn a_batch_from_another_run_under_this_boot_count_answers_nobody() {
        let proposals = Proposals::new(ReplicaId(1), 2, HOLD);
        let origin = |boot| Origin { replica: ReplicaId(1), boot, sequence: 0 };
        assert_eq!(proposals.applied(origin(1), b"earlier", vec![9]), Ok(()));
        assert_eq!(proposals.applied(origin(2), b"unsent", vec![9]), Err(ReusedBoot));
        let mut waiting = propose(&proposals, 1);
        let sent = proposals.try_next(0).unwrap();
        assert_eq!(proposals.applied(origin(2), b"another", vec![9]), Err(ReusedBoot));
        assert_eq!(proposals.applied(origin(3), &sent.data, vec![9]), Err(ReusedBoot));
        assert_eq!((&mut waiting).now_or_never(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_is_closed_by_the_weight_of_its_commands() {
        let proposals = Proposals::<u8>::new(ReplicaId(1), 1, HOLD);
        for weight in [0.5, 0.25, 0.25, 0.25, 3.0, 0.0, 0.5] {
            drop(proposals.propose(1, weight, |out| out.put_u8(7)));
        }
        let counts = Vec::from_iter(proposals.queue.lock().drafts.iter().map(|draft| draft.waiters.count()));
        assert_eq!(counts, [3, 1, 1, 2]);
    }

    #[tokio::test]
    async fn the_queue_is_bounded() {
        let proposals = Proposals::new(ReplicaId(1), 1, HOLD * 100);
        assert_eq!(propose(&proposals, COMMAND_LEN_MAX + 1).await, Err(ProposeError::TooLarge));
        for _ in 0..QUEUED_LEN_MAX / COMMAND_LEN_MAX {
            assert!(propose(&proposals, COMMAND_LEN_MAX).now_or_never().is_none());
        }
        assert_eq!(propose(&proposals, 1).await, Err(ProposeError::Busy));
    }
}
