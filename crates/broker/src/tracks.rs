//! Where one connection has been led in each queue that it pulls. That tells an offset which this node has given to a
//! consumer from one which the consumer has brought along, and which may be outdated.

use std::collections::HashMap;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_state::{Held, TopicId, pb};
use parking_lot::Mutex;

/// Of one connection. One that goes beyond it starts afresh, and its next pulls fill in what is still true.
const QUEUES_MAX: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct Tracks(Mutex<Known>);

#[derive(Default)]
struct Known {
    tracks: HashMap<pb::GroupQueue, Track>,
    /// What its queries were answered, until it pulls from there. `None` has left the choice to the client.
    answers: HashMap<pb::GroupQueue, (TopicId, Option<QueueOffset>)>,
}

#[derive(Clone, Copy)]
struct Track {
    served: pb::commit::Served,
    /// Where its latest pull was told to go on.
    next: QueueOffset,
    asked: Asked,
    /// It has been told to go to `next`, and has not pulled from there yet.
    is_sent: bool,
    /// It was moved against its will, and may go on committing where it was before.
    was_moved: bool,
}

/// When a pull came.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub time: Timestamp,
    /// Clients change their node with the leader, so within a term they have not pulled elsewhere meanwhile.
    pub term: u64,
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
    pub fn held(self, kind: Held) -> Held {
        match self {
            Self::Continued | Self::Sent | Self::Answered => Held::Led,
            Self::Outdated => Held::Outdated,
            Self::Unknown => kind,
        }
    }
}

/// What is known of a commit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Backing {
    Served(pb::commit::Served),
    /// It is from before the client was moved to this offset.
    Superseded(QueueOffset),
}

impl Known {
    fn arrival(&self, queue: &pb::GroupQueue, topic: TopicId, offset: QueueOffset) -> Arrival {
        let is_answer = |&(of, answer): &(_, Option<_>)| of == topic && answer.is_none_or(|answer| answer == offset);
        match self.tracks.get(queue) {
            Some(track) if track.served.topic == topic.0 && track.is_sent && track.next == offset => Arrival::Sent,
            _ if self.answers.get(queue).is_some_and(is_answer) => Arrival::Answered,
            Some(track) if track.served.topic == topic.0 && !track.is_sent => Arrival::Continued,
            Some(track) if track.served.topic != topic.0 && track.next == offset => Arrival::Outdated,
            _ => Arrival::Unknown,
        }
    }

    fn set(&mut self, queue: &pb::GroupQueue, track: Track) {
        match self.tracks.get_mut(queue) {
            Some(known) => *known = track,
            None => insert_bounded(&mut self.tracks, queue, track),
        }
    }
}

fn insert_bounded<T>(map: &mut HashMap<pb::GroupQueue, T>, queue: &pb::GroupQueue, value: T) {
    if map.len() >= QUEUES_MAX {
        map.clear();
    }
    map.insert(queue.clone(), value);
}

fn served_from(topic: TopicId, start: QueueOffset) -> pb::commit::Served {
    pb::commit::Served { topic: topic.0, start: start.0, end: start.0, jumped_from: None }
}

impl Tracks {
    pub fn arrival(&self, queue: &pb::GroupQueue, topic: TopicId, offset: QueueOffset) -> Arrival {
        self.0.lock().arrival(queue, topic, offset)
    }

    pub fn note_answer(&self, queue: &pb::GroupQueue, topic: TopicId, answer: Option<QueueOffset>) {
        insert_bounded(&mut self.0.lock().answers, queue, (topic, answer));
    }

    /// A pull at `offset` is to go on at `next`. With `may_jump`, its client can choose its offsets.
    pub fn note_served(
        &self,
        queue: &pb::GroupQueue,
        topic: TopicId,
        (offset, next): (QueueOffset, QueueOffset),
        asked: Asked,
        may_jump: bool,
    ) {
        let mut known = self.0.lock();
        let old = known.tracks.get(queue).copied().filter(|old| old.served.topic == topic.0);
        // A pull that its client has given up on may end after the next one.
        if old.is_some_and(|old| old.asked.time > asked.time) {
            return;
        }
        let arrival = known.arrival(queue, topic, offset);
        let answer = known.answers.remove(queue).filter(|it| it.0 == topic).and_then(|it| it.1);
        let is_within =
            |old: &Track| arrival != Arrival::Answered && (old.served.start..=old.served.end).contains(&offset.0);
        let (mut served, was_moved) = match old.filter(is_within) {
            Some(old) => (old.served, old.was_moved),
            None => {
                let last = old.filter(|old| old.asked.term == asked.term).map(|old| QueueOffset(old.served.end));
                let from = answer.max(last).filter(|&from| may_jump && from < offset && arrival != Arrival::Answered);
                (pb::commit::Served { jumped_from: from.map(|from| from.0), ..served_from(topic, offset) }, false)
            }
        };
        served.end = served.end.max(next.0);
        known.set(queue, Track { served, next, asked, is_sent: false, was_moved });
    }

    /// The client is told to go on at `next`. With `is_forced`, what it holds from before no longer counts.
    pub fn note_moved(&self, queue: &pb::GroupQueue, topic: TopicId, next: QueueOffset, asked: Asked, is_forced: bool) {
        let mut known = self.0.lock();
        known.answers.remove(queue);
        known.set(queue, Track { served: served_from(topic, next), next, asked, is_sent: true, was_moved: is_forced });
    }

    /// `None` if the connection has not pulled the queue, nor been left to choose where to start.
    pub fn backing(&self, queue: &pb::GroupQueue, offset: QueueOffset) -> Option<Backing> {
        let known = self.0.lock();
        let Some(&Track { served, was_moved, .. }) = known.tracks.get(queue) else {
            let (topic, _) = known.answers.get(queue).filter(|(_, answer)| answer.is_none())?;
            return Some(Backing::Served(served_from(*topic, offset)));
        };
        Some(match was_moved && !(served.start..=served.end).contains(&offset.0) {
            true => Backing::Superseded(QueueOffset(served.start)),
            false => Backing::Served(served),
        })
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
    const ASKED: Asked = Asked { time: Timestamp(0), term: 1 };

    fn pull(tracks: &Tracks, offset: u64, next: u64, asked: Asked) {
        tracks.note_served(&Default::default(), TOPIC, (QueueOffset(offset), QueueOffset(next)), asked, true);
    }

    fn backing(tracks: &Tracks, offset: u64) -> Option<Backing> {
        tracks.backing(&Default::default(), QueueOffset(offset))
    }

    fn served(start: u64, end: u64, jumped_from: Option<u64>) -> Option<Backing> {
        Some(Backing::Served(pb::commit::Served { topic: TOPIC.0, start, end, jumped_from }))
    }

    #[test]
    fn an_offset_from_a_deleted_topic_is_outdated_whatever_the_client_asks_meanwhile() {
        let (tracks, queue, new) = (Tracks::default(), pb::GroupQueue::default(), TopicId(2));
        let arrival = |topic, offset| tracks.arrival(&queue, topic, QueueOffset(offset));
        assert_eq!(arrival(TOPIC, 0), Arrival::Unknown);
        pull(&tracks, 0, 100, ASKED);
        tracks.note_answer(&queue, new, Some(QueueOffset(0)));
        assert_eq!([arrival(TOPIC, 100), arrival(new, 100)], [Arrival::Continued, Arrival::Outdated]);
        assert_eq!(arrival(new, 0), Arrival::Answered);
        tracks.note_moved(&queue, new, QueueOffset(0), ASKED, true);
        assert_eq!([arrival(new, 0), arrival(new, 100)], [Arrival::Sent, Arrival::Unknown]);
    }

    #[test]
    fn after_a_move_only_what_was_served_since_can_be_committed() {
        let tracks = Tracks::default();
        assert_eq!(backing(&tracks, 0), None);
        pull(&tracks, 0, 100, ASKED);
        tracks.note_moved(&Default::default(), TOPIC, QueueOffset(40), ASKED, true);
        pull(&tracks, 40, 50, ASKED);
        let superseded = || Some(Backing::Superseded(QueueOffset(40)));
        assert_eq!([39, 45, 100].map(|it| backing(&tracks, it)), [superseded(), served(40, 50, None), superseded()]);
        // The client goes back by itself.
        pull(&tracks, 10, 20, ASKED);
        assert_eq!(backing(&tracks, 15), served(10, 20, None));
    }

    #[test]
    fn a_gap_is_a_jump_unless_the_client_may_have_pulled_elsewhere() {
        let tracks = Tracks::default();
        pull(&tracks, 0, 10, ASKED);
        pull(&tracks, 30, 40, ASKED);
        assert_eq!(backing(&tracks, 35), served(30, 40, Some(10)));
        pull(&tracks, 60, 70, Asked { term: 3, ..ASKED });
        assert_eq!(backing(&tracks, 65), served(60, 70, None));
        // Another member has had the queue meanwhile.
        tracks.note_answer(&Default::default(), TOPIC, Some(QueueOffset(90)));
        pull(&tracks, 90, 95, Asked { term: 3, ..ASKED });
        assert_eq!(backing(&tracks, 95), served(90, 95, None));
    }
}
