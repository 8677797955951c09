//! Remembers what one connection has been served and told in each queue that it pulls.
//!
//! That tells an offset which this node has given to a consumer from one which the consumer has brought along, and
//! which may be outdated. The history is bounded, and losing it only makes an offset count as brought along.

use std::collections::HashMap;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_state::{OffsetOrigin, TopicId, pb};
use parking_lot::Mutex;

use super::stale_commits::StaleCommits;

/// The most queues in the history of one connection. Beyond that it starts afresh, and the next pulls fill in what is
/// still true.
const QUEUES_MAX: usize = 1 << 14;
const GAPS_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct PullHistory(Mutex<Table>);

#[derive(Default)]
struct Table {
    queues: HashMap<pb::GroupQueue, QueueHistory>,
    /// The answers to the client's offset queries, until it pulls from there. `None` has left the choice to the client.
    answers: HashMap<pb::GroupQueue, (TopicId, Option<QueueOffset>)>,
}

struct QueueHistory {
    served: pb::commit::Served,
    /// The offset at which the latest pull was told to go on.
    next: QueueOffset,
    stamp: PullStamp,
    /// Whether the client has been told to go to `next`, and has not pulled from there yet.
    is_sent: bool,
    /// Whether the client was moved against its will, and so may go on committing its old offset.
    was_moved: bool,
    /// The offset that the next pull is to be sent to, since its client keeps its own offsets and cannot take a pushed
    /// rewind.
    rewind: Option<QueueOffset>,
    stale_commits: Option<StaleCommits>,
}

/// When a pull came, and from which kind of client.
#[derive(Clone, Copy)]
pub(crate) struct PullStamp {
    pub time: Timestamp,
    /// The Raft term. Clients change their node with the leader, so within a term they have not pulled elsewhere
    /// meanwhile.
    pub term: u64,
    /// Whether the client can choose its offsets.
    pub may_jump: bool,
}

/// The span of a queue that an offset belongs to, as one consumer group sees it. A reset begins a new one, and so does
/// a topic that is created again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueEpoch {
    pub topic: TopicId,
    pub reset_index: u64,
}

/// What a pull's connection has done in its queue before.
#[derive(Clone, Copy)]
pub(crate) struct Provenance {
    pub source: OffsetSource,
    /// The log index of the last reset that the connection has followed, or 0.
    pub reset_index: u64,
    /// The offset that a reset has sent this client alone to.
    pub rewind: Option<QueueOffset>,
}

/// How a pull has come to its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OffsetSource {
    /// It goes on from an earlier pull, or chooses another offset in a queue that it is reading.
    Continued,
    /// It was told that the offset has moved there.
    Sent,
    /// It has asked for its consumer group's offset.
    Answered,
    /// It goes on from pulls of an earlier topic of this name.
    Outdated,
    Unknown,
}

impl OffsetSource {
    /// Tells the state how the offset is held. `kind` is what the pull itself says of its client.
    pub fn origin(self, kind: OffsetOrigin) -> OffsetOrigin {
        match self {
            Self::Continued | Self::Sent | Self::Answered => OffsetOrigin::Led,
            Self::Outdated => OffsetOrigin::Outdated,
            Self::Unknown => kind,
        }
    }
}

/// What a connection's history says of a commit.
#[derive(Debug, PartialEq)]
pub(crate) enum CommitEvidence {
    Served(pb::commit::Served),
    /// The commit is from before the client was moved to this offset.
    Superseded(QueueOffset),
    /// The client was served that far since a move, but the commit may be from before the move.
    Doubtful,
}

impl CommitEvidence {
    pub fn covers(&self, offset: QueueOffset) -> bool {
        match self {
            Self::Served(served) => served.covers(offset.0),
            Self::Superseded(_) => false,
            Self::Doubtful => true,
        }
    }
}

impl QueueHistory {
    fn rewind_in(&self, topic: TopicId) -> Option<QueueOffset> {
        self.rewind.filter(|_| self.served.topic == topic.0)
    }
}

/// Whether a client that has had this answer to its query may go on at `offset`.
fn allows(answer: Option<QueueOffset>, offset: QueueOffset) -> bool {
    answer.is_none_or(|answer| answer == offset)
}

fn insert_bounded<T>(map: &mut HashMap<pb::GroupQueue, T>, queue: &pb::GroupQueue, value: T) {
    if map.len() >= QUEUES_MAX && !map.contains_key(queue) {
        map.clear();
    }
    map.insert(queue.clone(), value);
}

fn served_from(epoch: QueueEpoch, start: QueueOffset) -> pb::commit::Served {
    let QueueEpoch { topic: TopicId(topic), reset_index } = epoch;
    pb::commit::Served { topic, start: start.0, end: start.0, gaps: Vec::new(), reset_index }
}

fn add_gap(gaps: &mut Vec<pb::commit::Gap>, start: u64, end: u64) {
    gaps.push(pb::commit::Gap { start, end });
    gaps.drain(..gaps.len().saturating_sub(GAPS_MAX));
}

impl PullHistory {
    /// Returns how a pull has come to its offset. A guess goes on from an earlier pull only as far as that was served.
    pub fn provenance(
        &self,
        queue: &pb::GroupQueue,
        topic: TopicId,
        offset: QueueOffset,
        is_guess: bool,
    ) -> Provenance {
        let table = self.0.lock();
        let past = table.queues.get(queue);
        let is_answer = |&(of, answer): &(_, Option<_>)| of == topic && allows(answer, offset);
        let source = match past {
            Some(past) if past.served.topic == topic.0 && past.is_sent && past.next == offset => OffsetSource::Sent,
            _ if table.answers.get(queue).is_some_and(is_answer) => OffsetSource::Answered,
            Some(past) if is_guess && !past.served.covers(offset.0) => OffsetSource::Unknown,
            Some(past) if past.served.topic == topic.0 && !past.is_sent => OffsetSource::Continued,
            Some(past) if past.served.topic != topic.0 && past.next == offset => OffsetSource::Outdated,
            _ => OffsetSource::Unknown,
        };
        let reset_index = past.map_or(0, |past| past.served.reset_index);
        Provenance { source, reset_index, rewind: past.and_then(|past| past.rewind_in(topic)) }
    }

    /// Has the next pull of the queue sent to `offset`. It does nothing if the client pulls the queue on another
    /// connection.
    pub fn note_rewind(&self, queue: &pb::GroupQueue, offset: QueueOffset) {
        if let Some(past) = self.0.lock().queues.get_mut(queue) {
            past.rewind = Some(offset);
        }
    }

    pub fn note_answer(&self, queue: &pb::GroupQueue, topic: TopicId, answer: Option<QueueOffset>) {
        insert_bounded(&mut self.0.lock().answers, queue, (topic, answer));
    }

    /// Notes that a pull at `offset` was told to go on at `next`.
    pub fn note_served(
        &self,
        queue: &pb::GroupQueue,
        epoch: QueueEpoch,
        offset: QueueOffset,
        next: QueueOffset,
        stamp: PullStamp,
    ) {
        let Table { queues, answers } = &mut *self.0.lock();
        let rewind = queues.get(queue).and_then(|old| old.rewind_in(epoch.topic));
        let stale_commits = queues.get(queue).and_then(|old| old.stale_commits);
        let is_same = |it: &pb::commit::Served| (it.topic, it.reset_index) == (epoch.topic.0, epoch.reset_index);
        let mut old = queues.get_mut(queue).filter(|old| is_same(&old.served));
        // A pull that its client has given up on may end after the next one.
        if old.as_ref().is_some_and(|old| old.stamp.time > stamp.time) {
            return;
        }
        let answer = answers.remove(queue).filter(|it| it.0 == epoch.topic).map(|it| it.1);
        let is_answered = answer.is_some_and(|answer| allows(answer, offset));
        let goes_on = |old: &&mut &mut QueueHistory| (!is_answered || old.is_sent) && old.served.covers(offset.0);
        if let Some(old) = old.as_mut().filter(goes_on) {
            (old.served.end, old.next, old.stamp, old.is_sent) = (old.served.end.max(next.0), next, stamp, false);
            return;
        }
        let mut served = pb::commit::Served { end: next.0, ..served_from(epoch, offset) };
        let last = old.filter(|old| old.stamp.term == stamp.term).map(|old| &old.served);
        let from = answer.flatten().map(|answer| answer.0).max(last.map(|last| last.end));
        if let Some(from) = from.filter(|&from| stamp.may_jump && !is_answered && from < offset.0) {
            served.gaps.extend(last.into_iter().flat_map(|last| &last.gaps));
            add_gap(&mut served.gaps, from, offset.0);
        }
        // A client that starts from an answer has dropped its old offset.
        let stale_commits = stale_commits.filter(|_| !is_answered);
        let past = QueueHistory { served, next, stamp, is_sent: false, was_moved: false, rewind, stale_commits };
        insert_bounded(queues, queue, past);
    }

    /// Notes that the client was told to go on at `next`. With `is_forced`, what it holds from before counts no more.
    pub fn note_moved(
        &self,
        queue: &pb::GroupQueue,
        epoch: QueueEpoch,
        next: QueueOffset,
        stamp: PullStamp,
        is_forced: bool,
    ) {
        let mut table = self.0.lock();
        table.answers.remove(queue);
        let (served, stale_commits) =
            (served_from(epoch, next), table.queues.get(queue).and_then(|old| old.stale_commits));
        let past =
            QueueHistory { served, next, stamp, is_sent: true, was_moved: is_forced, rewind: None, stale_commits };
        insert_bounded(&mut table.queues, queue, past);
    }

    /// Notes that the client was just moved back from `offset`, and is of a kind that goes on committing what it had.
    pub fn note_stale_commits(&self, queue: &pb::GroupQueue, offset: QueueOffset) {
        if let Some(past) = self.0.lock().queues.get_mut(queue) {
            past.stale_commits = Some(StaleCommits::up_to(offset, past.stale_commits));
        }
    }

    /// Returns `None` if the connection has not pulled the queue, nor been left to choose where to start.
    ///
    /// `repeated_at` is the time of a commit that its client will repeat. Such a commit is held back if it may be left
    /// over from before a move, although the client has been served that far since.
    pub fn evidence(
        &self,
        queue: &pb::GroupQueue,
        offset: QueueOffset,
        term: u64,
        repeated_at: Option<Timestamp>,
    ) -> Option<CommitEvidence> {
        let table = &mut *self.0.lock();
        let Some(QueueHistory { served, was_moved, stamp, stale_commits, .. }) = table.queues.get_mut(queue) else {
            let &(topic, _) = table.answers.get(queue).filter(|(_, answer)| answer.is_none())?;
            let mut served = served_from(QueueEpoch { topic, reset_index: 0 }, offset);
            add_gap(&mut served.gaps, 0, offset.0);
            return Some(CommitEvidence::Served(served));
        };
        if let Some(now) = repeated_at.filter(|_| served.start < offset.0 && served.covers(offset.0)) {
            *stale_commits = stale_commits.and_then(|it| it.after_commit(offset, now));
            if stale_commits.is_some() {
                return Some(CommitEvidence::Doubtful);
            }
        }
        if *was_moved && !served.covers(offset.0) {
            return Some(CommitEvidence::Superseded(QueueOffset(served.start)));
        }
        let mut served = served.clone();
        if stamp.may_jump && stamp.term == term && offset.0 > served.end {
            add_gap(&mut served.gaps, served.end, offset.0);
        }
        Some(CommitEvidence::Served(served))
    }

    /// Returns each wanted queue, with how far it was pulled and when.
    pub fn latest(&self, is_wanted: impl Fn(&pb::GroupQueue) -> bool) -> Vec<(pb::GroupQueue, QueueOffset, Timestamp)> {
        let table = self.0.lock();
        let wanted = table.queues.iter().filter(|(queue, _)| is_wanted(queue));
        wanted.map(|(queue, past)| (queue.clone(), past.next, past.stamp.time)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: TopicId = TopicId(1);
    const EPOCH: QueueEpoch = QueueEpoch { topic: TOPIC, reset_index: 0 };
    const STAMP: PullStamp = PullStamp { time: Timestamp(0), term: 1, may_jump: true };

    fn pull(history: &PullHistory, offset: u64, next: u64, stamp: PullStamp) {
        history.note_served(&Default::default(), EPOCH, QueueOffset(offset), QueueOffset(next), stamp);
    }

    fn evidence(history: &PullHistory, offset: u64) -> Option<CommitEvidence> {
        history.evidence(&Default::default(), QueueOffset(offset), STAMP.term, None)
    }

    fn served(start: u64, end: u64, gaps: &[(u64, u64)]) -> Option<CommitEvidence> {
        let gaps = gaps.iter().map(|&(start, end)| pb::commit::Gap { start, end }).collect();
        Some(CommitEvidence::Served(pb::commit::Served { topic: TOPIC.0, start, end, gaps, reset_index: 0 }))
    }

    #[test]
    fn an_offset_from_a_deleted_topic_is_outdated_whatever_the_client_asks_meanwhile() {
        let (history, queue, new) = (PullHistory::default(), pb::GroupQueue::default(), TopicId(2));
        let source = |topic, offset| history.provenance(&queue, topic, QueueOffset(offset), false).source;
        assert_eq!(source(TOPIC, 0), OffsetSource::Unknown);
        pull(&history, 0, 100, STAMP);
        history.note_answer(&queue, new, Some(QueueOffset(0)));
        assert_eq!([source(TOPIC, 100), source(new, 100)], [OffsetSource::Continued, OffsetSource::Outdated]);
        assert_eq!(source(new, 0), OffsetSource::Answered);
        history.note_moved(&queue, QueueEpoch { topic: new, ..EPOCH }, QueueOffset(0), STAMP, true);
        assert_eq!([source(new, 0), source(new, 100)], [OffsetSource::Sent, OffsetSource::Unknown]);
    }

    #[test]
    fn a_guess_continues_only_from_what_was_served() {
        let history = PullHistory::default();
        pull(&history, 0, 10, STAMP);
        let source = |offset| history.provenance(&Default::default(), TOPIC, QueueOffset(offset), true).source;
        assert_eq!([10, 11].map(source), [OffsetSource::Continued, OffsetSource::Unknown]);
    }

    #[test]
    fn after_a_move_only_what_was_served_since_can_be_committed() {
        let history = PullHistory::default();
        assert_eq!(evidence(&history, 0), None);
        pull(&history, 0, 100, STAMP);
        history.note_moved(&Default::default(), EPOCH, QueueOffset(40), STAMP, true);
        pull(&history, 40, 50, STAMP);
        let superseded = || Some(CommitEvidence::Superseded(QueueOffset(40)));
        assert_eq!([39, 45, 100].map(|it| evidence(&history, it)), [superseded(), served(40, 50, &[]), superseded()]);
        // The client goes back by itself.
        pull(&history, 10, 20, STAMP);
        assert_eq!(evidence(&history, 15), served(10, 20, &[]));
    }

    #[test]
    fn an_old_offset_is_held_back_when_the_client_has_fetched_that_far_again() {
        let (history, queue) = (PullHistory::default(), pb::GroupQueue::default());
        let holds_back = |offset| {
            history.evidence(&queue, QueueOffset(offset), STAMP.term, Some(STAMP.time))
                == Some(CommitEvidence::Doubtful)
        };
        for (from, to) in [(99, 70), (80, 63)] {
            history.note_moved(&queue, EPOCH, QueueOffset(to), STAMP, true);
            history.note_stale_commits(&queue, QueueOffset(from));
        }
        pull(&history, 63, 117, STAMP);
        assert_eq!([63, 95, 118, 99].map(holds_back), [false, true, false, true]);
        assert_eq!([100, 95].map(holds_back), [false, false]);
    }

    #[test]
    fn a_rewind_waits_until_a_pull_has_been_told_of_it() {
        let (history, queue) = (PullHistory::default(), pb::GroupQueue::default());
        pull(&history, 0, 10, STAMP);
        history.note_rewind(&queue, QueueOffset(3));
        pull(&history, 30, 40, STAMP);
        let rewind = |topic| history.provenance(&queue, topic, QueueOffset(40), false).rewind;
        assert_eq!([TOPIC, TopicId(2)].map(rewind), [Some(QueueOffset(3)), None]);
        history.note_moved(&queue, EPOCH, QueueOffset(3), STAMP, true);
        assert_eq!(rewind(TOPIC), None);
    }

    #[test]
    fn a_gap_is_a_jump_unless_the_client_may_have_pulled_elsewhere() {
        let history = PullHistory::default();
        pull(&history, 0, 10, STAMP);
        pull(&history, 30, 40, STAMP);
        assert_eq!(evidence(&history, 35), served(30, 40, &[(10, 30)]));
        pull(&history, 45, 50, STAMP);
        assert_eq!(evidence(&history, 55), served(45, 50, &[(10, 30), (40, 45), (50, 55)]));
        pull(&history, 60, 70, PullStamp { term: 3, ..STAMP });
        assert_eq!(evidence(&history, 65), served(60, 70, &[]));
        // Another member has had the queue meanwhile.
        history.note_answer(&Default::default(), TOPIC, Some(QueueOffset(90)));
        pull(&history, 90, 95, PullStamp { term: 3, ..STAMP });
        assert_eq!(evidence(&history, 95), served(90, 95, &[]));
    }
}
