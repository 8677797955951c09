//! Where one connection has been led in each queue that it pulls. That tells an offset which this node has given to a
//! consumer from one which the consumer has brought along, and which may be outdated.

use std::collections::HashMap;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_state::{OffsetOrigin, TopicId, pb};
use parking_lot::Mutex;

use crate::leftovers::Leftovers;

/// Of one connection. One that goes beyond it starts afresh, and its next pulls fill in what is still true.
const QUEUES_MAX: usize = 1 << 14;
const GAPS_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct Tracks(Mutex<Known>);

#[derive(Default)]
struct Known {
    tracks: HashMap<pb::GroupQueue, Track>,
    /// What its queries were answered, until it pulls from there. `None` has left the choice to the client.
    answers: HashMap<pb::GroupQueue, (TopicId, Option<QueueOffset>)>,
}

struct Track {
    served: pb::commit::Served,
    /// Where its latest pull was told to go on.
    next: QueueOffset,
    asked: Asked,
    /// It has been told to go to `next`, and has not pulled from there yet.
    is_sent: bool,
    /// It was moved against its will, and may go on committing where it was before.
    was_moved: bool,
    /// Where its next pull is to be sent, since its client keeps its own offsets and cannot take a pushed rewind.
    rewind: Option<QueueOffset>,
    leftovers: Option<Leftovers>,
}

/// When a pull came.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub time: Timestamp,
    /// Clients change their node with the leader, so within a term they have not pulled elsewhere meanwhile.
    pub term: u64,
    /// Its client can choose its offsets.
    pub may_jump: bool,
}

/// The history of a queue that an offset belongs to, as one consumer group sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Life {
    pub topic: TopicId,
    pub reset_index: u64,
}

/// What a pull's connection has done in its queue before.
#[derive(Clone, Copy)]
pub(crate) struct History {
    pub arrival: Arrival,
    /// The last reset that it has followed, or 0.
    pub reset_index: u64,
    /// Where a reset has sent this client alone.
    pub rewind: Option<QueueOffset>,
}

/// How a pull has come to its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// It goes on from an earlier pull, or chooses another place in a queue that it is reading.
    Continued,
    /// It was told that the offset has moved there.
    Sent,
    /// It has asked where its group is.
    Answered,
    /// From pulls of an earlier topic of this name.
    Outdated,
    Unknown,
}

impl Arrival {
    /// `kind` is what the pull itself says of its client.
    pub fn held(self, kind: OffsetOrigin) -> OffsetOrigin {
        match self {
            Self::Continued | Self::Sent | Self::Answered => OffsetOrigin::Led,
            Self::Outdated => OffsetOrigin::Outdated,
            Self::Unknown => kind,
        }
    }
}

/// What is known of a commit.
#[derive(Debug, PartialEq)]
pub(crate) enum Backing {
    Served(pb::commit::Served),
    /// It is from before the client was moved to this offset.
    Superseded(QueueOffset),
    /// It was served since a move, but may be from before that.
    Doubtful,
}

impl Backing {
    pub fn covers(&self, offset: QueueOffset) -> bool {
        match self {
            Self::Served(served) => served.covers(offset.0),
            Self::Superseded(_) => false,
            Self::Doubtful => true,
        }
    }
}

impl Track {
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

fn served_from(life: Life, start: QueueOffset) -> pb::commit::Served {
    let Life { topic: TopicId(topic), reset_index } = life;
    pb::commit::Served { topic, start: start.0, end: start.0, gaps: Vec::new(), reset_index }
}

fn add_gap(gaps: &mut Vec<pb::commit::Gap>, start: u64, end: u64) {
    gaps.push(pb::commit::Gap { start, end });
    gaps.drain(..gaps.len().saturating_sub(GAPS_MAX));
}

impl Tracks {
    /// A guess goes on from an earlier pull only as far as that was served.
    pub fn history(&self, queue: &pb::GroupQueue, topic: TopicId, offset: QueueOffset, is_guess: bool) -> History {
        let known = self.0.lock();
        let track = known.tracks.get(queue);
        let is_answer = |&(of, answer): &(_, Option<_>)| of == topic && allows(answer, offset);
        let arrival = match track {
            Some(track) if track.served.topic == topic.0 && track.is_sent && track.next == offset => Arrival::Sent,
            _ if known.answers.get(queue).is_some_and(is_answer) => Arrival::Answered,
            Some(track) if is_guess && !track.served.covers(offset.0) => Arrival::Unknown,
            Some(track) if track.served.topic == topic.0 && !track.is_sent => Arrival::Continued,
            Some(track) if track.served.topic != topic.0 && track.next == offset => Arrival::Outdated,
            _ => Arrival::Unknown,
        };
        let reset_index = track.map_or(0, |track| track.served.reset_index);
        History { arrival, reset_index, rewind: track.and_then(|track| track.rewind_in(topic)) }
    }

    /// It does nothing if the client pulls the queue on another connection.
    pub fn note_rewind(&self, queue: &pb::GroupQueue, offset: QueueOffset) {
        if let Some(track) = self.0.lock().tracks.get_mut(queue) {
            track.rewind = Some(offset);
        }
    }

    pub fn note_answer(&self, queue: &pb::GroupQueue, topic: TopicId, answer: Option<QueueOffset>) {
        insert_bounded(&mut self.0.lock().answers, queue, (topic, answer));
    }

    /// A pull at `offset` is to go on at `next`.
    pub fn note_served(
        &self,
        queue: &pb::GroupQueue,
        life: Life,
        offset: QueueOffset,
        next: QueueOffset,
        asked: Asked,
    ) {
        let Known { tracks, answers } = &mut *self.0.lock();
        let rewind = tracks.get(queue).and_then(|old| old.rewind_in(life.topic));
        let leftovers = tracks.get(queue).and_then(|old| old.leftovers);
        let is_same = |it: &pb::commit::Served| (it.topic, it.reset_index) == (life.topic.0, life.reset_index);
        let mut old = tracks.get_mut(queue).filter(|old| is_same(&old.served));
        // A pull that its client has given up on may end after the next one.
        if old.as_ref().is_some_and(|old| old.asked.time > asked.time) {
            return;
        }
        let answer = answers.remove(queue).filter(|it| it.0 == life.topic).map(|it| it.1);
        let is_answered = answer.is_some_and(|answer| allows(answer, offset));
        let goes_on = |old: &&mut &mut Track| (!is_answered || old.is_sent) && old.served.covers(offset.0);
        if let Some(old) = old.as_mut().filter(goes_on) {
            (old.served.end, old.next, old.asked, old.is_sent) = (old.served.end.max(next.0), next, asked, false);
            return;
        }
        let mut served = pb::commit::Served { end: next.0, ..served_from(life, offset) };
        let last = old.filter(|old| old.asked.term == asked.term).map(|old| &old.served);
        let from = answer.flatten().map(|answer| answer.0).max(last.map(|last| last.end));
        if let Some(from) = from.filter(|&from| asked.may_jump && !is_answered && from < offset.0) {
            served.gaps.extend(last.into_iter().flat_map(|last| &last.gaps));
            add_gap(&mut served.gaps, from, offset.0);
        }
        // A client that starts from an answer has dropped its old offset.
        let leftovers = leftovers.filter(|_| !is_answered);
        let track = Track { served, next, asked, is_sent: false, was_moved: false, rewind, leftovers };
        insert_bounded(tracks, queue, track);
    }

    /// The client is told to go on at `next`. With `is_forced`, what it holds from before no longer counts.
    pub fn note_moved(&self, queue: &pb::GroupQueue, life: Life, next: QueueOffset, asked: Asked, is_forced: bool) {
        let mut known = self.0.lock();
        known.answers.remove(queue);
        let (served, leftovers) = (served_from(life, next), known.tracks.get(queue).and_then(|old| old.leftovers));
        let track = Track { served, next, asked, is_sent: true, was_moved: is_forced, rewind: None, leftovers };
        insert_bounded(&mut known.tracks, queue, track);
    }

    /// The client was just moved back from `offset`, and is of a kind that goes on committing what it had.
    pub fn note_leftovers(&self, queue: &pb::GroupQueue, offset: QueueOffset) {
        if let Some(track) = self.0.lock().tracks.get_mut(queue) {
            track.leftovers = Some(Leftovers::up_to(offset, track.leftovers));
        }
    }

    /// `None` if the connection has not pulled the queue, nor been left to choose where to start.
    ///
    /// `repeated_at` is the time of a commit that its client will repeat. Such a one is held back if it may be left over
    /// from before a move, although the client has been served that far since.
    pub fn backing(
        &self,
        queue: &pb::GroupQueue,
        offset: QueueOffset,
        term: u64,
        repeated_at: Option<Timestamp>,
    ) -> Option<Backing> {
        let known = &mut *self.0.lock();
        let Some(Track { served, was_moved, asked, leftovers, .. }) = known.tracks.get_mut(queue) else {
            let &(topic, _) = known.answers.get(queue).filter(|(_, answer)| answer.is_none())?;
            let mut served = served_from(Life { topic, reset_index: 0 }, offset);
            add_gap(&mut served.gaps, 0, offset.0);
            return Some(Backing::Served(served));
        };
        if let Some(now) = repeated_at.filter(|_| served.start < offset.0 && served.covers(offset.0)) {
            *leftovers = leftovers.and_then(|it| it.after_commit(offset, now));
            if leftovers.is_some() {
                return Some(Backing::Doubtful);
            }
        }
        if *was_moved && !served.covers(offset.0) {
            return Some(Backing::Superseded(QueueOffset(served.start)));
        }
        let mut served = served.clone();
        if asked.may_jump && asked.term == term && offset.0 > served.end {
            add_gap(&mut served.gaps, served.end, offset.0);
        }
        Some(Backing::Served(served))
    }

    /// Each wanted queue, with how far it was pulled and when.
    pub fn latest(&self, is_wanted: impl Fn(&pb::GroupQueue) -> bool) -> Vec<(pb::GroupQueue, QueueOffset, Timestamp)> {
        let known = self.0.lock();
        let wanted = known.tracks.iter().filter(|(queue, _)| is_wanted(queue));
        wanted.map(|(queue, track)| (queue.clone(), track.next, track.asked.time)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: TopicId = TopicId(1);
    const LIFE: Life = Life { topic: TOPIC, reset_index: 0 };
    const ASKED: Asked = Asked { time: Timestamp(0), term: 1, may_jump: true };

    fn pull(tracks: &Tracks, offset: u64, next: u64, asked: Asked) {
        tracks.note_served(&Default::default(), LIFE, QueueOffset(offset), QueueOffset(next), asked);
    }

    fn backing(tracks: &Tracks, offset: u64) -> Option<Backing> {
        tracks.backing(&Default::default(), QueueOffset(offset), ASKED.term, None)
    }

    fn served(start: u64, end: u64, gaps: &[(u64, u64)]) -> Option<Backing> {
        let gaps = gaps.iter().map(|&(start, end)| pb::commit::Gap { start, end }).collect();
        Some(Backing::Served(pb::commit::Served { topic: TOPIC.0, start, end, gaps, reset_index: 0 }))
    }

    #[test]
    fn an_offset_from_a_deleted_topic_is_outdated_whatever_the_client_asks_meanwhile() {
        let (tracks, queue, new) = (Tracks::default(), pb::GroupQueue::default(), TopicId(2));
        let arrival = |topic, offset| tracks.history(&queue, topic, QueueOffset(offset), false).arrival;
        assert_eq!(arrival(TOPIC, 0), Arrival::Unknown);
        pull(&tracks, 0, 100, ASKED);
        tracks.note_answer(&queue, new, Some(QueueOffset(0)));
        assert_eq!([arrival(TOPIC, 100), arrival(new, 100)], [Arrival::Continued, Arrival::Outdated]);
        assert_eq!(arrival(new, 0), Arrival::Answered);
        tracks.note_moved(&queue, Life { topic: new, ..LIFE }, QueueOffset(0), ASKED, true);
        assert_eq!([arrival(new, 0), arrival(new, 100)], [Arrival::Sent, Arrival::Unknown]);
    }

    #[test]
    fn a_guess_continues_only_from_what_was_served() {
        let tracks = Tracks::default();
        pull(&tracks, 0, 10, ASKED);
        let arrival = |offset| tracks.history(&Default::default(), TOPIC, QueueOffset(offset), true).arrival;
        assert_eq!([10, 11].map(arrival), [Arrival::Continued, Arrival::Unknown]);
    }

    #[test]
    fn after_a_move_only_what_was_served_since_can_be_committed() {
        let tracks = Tracks::default();
        assert_eq!(backing(&tracks, 0), None);
        pull(&tracks, 0, 100, ASKED);
        tracks.note_moved(&Default::default(), LIFE, QueueOffset(40), ASKED, true);
        pull(&tracks, 40, 50, ASKED);
        let superseded = || Some(Backing::Superseded(QueueOffset(40)));
        assert_eq!([39, 45, 100].map(|it| backing(&tracks, it)), [superseded(), served(40, 50, &[]), superseded()]);
        // The client goes back by itself.
        pull(&tracks, 10, 20, ASKED);
        assert_eq!(backing(&tracks, 15), served(10, 20, &[]));
    }

    #[test]
    fn an_old_offset_is_held_back_when_the_client_has_fetched_that_far_again() {
        let (tracks, queue) = (Tracks::default(), pb::GroupQueue::default());
        let holds_back = |offset| {
            tracks.backing(&queue, QueueOffset(offset), ASKED.term, Some(ASKED.time)) == Some(Backing::Doubtful)
        };
        for (from, to) in [(99, 70), (80, 63)] {
            tracks.note_moved(&queue, LIFE, QueueOffset(to), ASKED, true);
            tracks.note_leftovers(&queue, QueueOffset(from));
        }
        pull(&tracks, 63, 117, ASKED);
        assert_eq!([63, 95, 118, 99].map(holds_back), [false, true, false, true]);
        assert_eq!([100, 95].map(holds_back), [false, false]);
    }

    #[test]
    fn a_rewind_waits_until_a_pull_has_been_told_of_it() {
        let (tracks, queue) = (Tracks::default(), pb::GroupQueue::default());
        pull(&tracks, 0, 10, ASKED);
        tracks.note_rewind(&queue, QueueOffset(3));
        pull(&tracks, 30, 40, ASKED);
        let rewind = |topic| tracks.history(&queue, topic, QueueOffset(40), false).rewind;
        assert_eq!([TOPIC, TopicId(2)].map(rewind), [Some(QueueOffset(3)), None]);
        tracks.note_moved(&queue, LIFE, QueueOffset(3), ASKED, true);
        assert_eq!(rewind(TOPIC), None);
    }

    #[test]
    fn a_gap_is_a_jump_unless_the_client_may_have_pulled_elsewhere() {
        let tracks = Tracks::default();
        pull(&tracks, 0, 10, ASKED);
        pull(&tracks, 30, 40, ASKED);
        assert_eq!(backing(&tracks, 35), served(30, 40, &[(10, 30)]));
        pull(&tracks, 45, 50, ASKED);
        assert_eq!(backing(&tracks, 55), served(45, 50, &[(10, 30), (40, 45), (50, 55)]));
        pull(&tracks, 60, 70, Asked { term: 3, ..ASKED });
        assert_eq!(backing(&tracks, 65), served(60, 70, &[]));
        // Another member has had the queue meanwhile.
        tracks.note_answer(&Default::default(), TOPIC, Some(QueueOffset(90)));
        pull(&tracks, 90, 95, Asked { term: 3, ..ASKED });
        assert_eq!(backing(&tracks, 95), served(90, 95, &[]));
    }
}
