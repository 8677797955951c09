//! Decides whether a pull is served from its offset, or moved to another.
//!
//! The state has the rules. This module tells it how the client has come by its offset, so that an outdated one never
//! takes a consumer group past unconsumed messages.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_state::pb::consumer::Mode;
use ferrymq_state::{Committed, OffsetOrigin, State, Topic};

use super::Pull;
use crate::session::{OffsetSource, Provenance, QueueEpoch};
use crate::{PullFilter, Result, Session};

/// What a pull and its connection's heartbeat say of the client.
#[derive(Clone, Copy)]
pub(super) struct PullClient {
    pub kind: OffsetOrigin,
    /// Whether the client commits its offsets to the broker, if that is known.
    commits: Option<bool>,
}

impl PullClient {
    pub fn of(pull: &Pull, session: &Session) -> Self {
        let member = session
            .member(&pull.from.consumer_group, |_, consumer| (consumer.mode() == Mode::Push, consumer.broadcasting));
        let is_pushed = pull.commit.is_some() || matches!(pull.filter, PullFilter::Subscription { .. });
        let kind = match member {
            _ if pull.is_guess => OffsetOrigin::Outdated,
            Some((true, _)) => OffsetOrigin::Pushed,
            _ if is_pushed => OffsetOrigin::Pushed,
            None if pull.wait.is_zero() => OffsetOrigin::Browsed,
            _ => OffsetOrigin::Pulled,
        };
        let commits = match member {
            Some((_, true)) => Some(false),
            Some((true, _)) => Some(true),
            _ => (pull.commit.is_some() || pull.is_guess).then_some(true),
        };
        Self { kind, commits }
    }

    pub fn chooses_its_offsets(self) -> bool {
        matches!(self.kind, OffsetOrigin::Pulled | OffsetOrigin::Browsed)
    }
}

/// A pull's claim to its offset.
pub(super) struct OffsetClaim {
    pub pull: Arc<Pull>,
    pub topic: Topic,
    pub client: PullClient,
    pub offset: QueueOffset,
    pub provenance: Provenance,
    /// Whether the log may be told where the group starts. A pull does that at most once.
    pub may_resume: bool,
    pub now: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) enum Admission {
    Served,
    /// The client is sent to `next`. The move is forced unless its offset is merely outside the queue.
    Moved {
        next: QueueOffset,
        is_forced: bool,
    },
    /// The log has yet to record that the group goes on from this offset. If a reset has put it there, the fence can
    /// then go.
    Resuming {
        is_reset: bool,
    },
}

impl OffsetClaim {
    pub fn judge(&self, state: &State, bounds: &Range<QueueOffset>) -> Result<(QueueEpoch, Admission)> {
        let Self { pull, topic, .. } = self;
        let committed = state.committed(&pull.from.consumer_group, topic.queue(pull.from.queue))?;
        let epoch = QueueEpoch { topic: topic.id, reset_index: committed.map_or(0, |it| it.reset_index) };
        if let Some(next) = self.provenance.rewind {
            return Ok((epoch, Admission::Moved { next, is_forced: true }));
        }
        let admission = match committed.filter(|it| it.fenced || self.has_missed(it)) {
            // A client that was told of the reset, and obeys, may still commit its old offset.
            Some(reset)
                if self.offset == reset.offset
                    && (self.provenance.source == OffsetSource::Sent || starts_afresh(pull, reset.offset)) =>
            {
                Admission::Resuming { is_reset: true }
            }
            Some(reset) => Admission::Moved { next: reset.offset, is_forced: true },
            None if self.provenance.source == OffsetSource::Continued
                && (bounds.start..=bounds.end).contains(&self.offset) =>
            {
                Admission::Served
            }
            None => self.judge_newcomer(state, bounds, committed.is_some())?,
        };
        Ok((epoch, admission))
    }

    /// Whether the client knows nothing of a reset that has no fence: it was out of touch, or another has resumed.
    fn has_missed(&self, committed: &Committed) -> bool {
        let follows_the_group = self.client.kind != OffsetOrigin::Browsed && self.client.commits != Some(false);
        follows_the_group
            && match self.provenance.source {
                OffsetSource::Continued | OffsetSource::Sent => self.provenance.reset_index < committed.reset_index,
                OffsetSource::Answered => false,
                OffsetSource::Outdated | OffsetSource::Unknown => committed.is_pinned,
            }
    }

    fn judge_newcomer(&self, state: &State, bounds: &Range<QueueOffset>, has_offset: bool) -> Result<Admission> {
        let Self { pull, topic, .. } = self;
        let (group, queue) = (&pull.from.consumer_group, topic.queue(pull.from.queue));
        let origin = self.provenance.source.origin(self.client.kind);
        if let Some(next) = state.corrected_offset(group, topic, queue, (self.offset, origin), self.now)? {
            let is_past_the_end = next == bounds.end
                && matches!(origin, OffsetOrigin::Led | OffsetOrigin::Browsed | OffsetOrigin::Pulled);
            return Ok(Admission::Moved { next, is_forced: self.offset > bounds.start && !is_past_the_end });
        }
        let starts = !has_offset && self.client.commits.unwrap_or(self.provenance.source == OffsetSource::Answered);
        let is_consumer = self.client.kind != OffsetOrigin::Browsed;
        let is_news = self.may_resume && (starts || (is_consumer && state.awaits_resumption(group, topic, queue)?));
        Ok(if is_news { Admission::Resuming { is_reset: false } } else { Admission::Served })
    }
}

/// Whether the consumer starts at `offset` with nothing in hand. One that has fetched up to there, but commits less,
/// still holds earlier messages.
fn starts_afresh(pull: &Pull, offset: QueueOffset) -> bool {
    // Push consumers, which leave out the expression, commit with every pull unless they are still at 0.
    let is_pushed = matches!(pull.filter, PullFilter::Subscription { .. });
    let consumed = pull.commit.or(is_pushed.then_some(QueueOffset(0)));
    pull.offset == offset && consumed.is_none_or(|consumed| consumed == offset)
}
