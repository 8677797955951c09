//! Moving a consumer group to a place that an operator names.

use std::collections::BTreeMap;
use std::fmt;

use ferrymq_model::{QueueId, QueueOffset, Timestamp};
use ferrymq_state::pb::reset::Target;
use ferrymq_state::{Queue, Refusal, STEPPED_LEVEL, State, TopicId, pb};
use futures::{StreamExt, TryStreamExt, stream};

use ferrymq_broker::{Error, Lane, again};

const RESETS_AT_ONCE: usize = 256;

/// One outside a queue means its nearer end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Offset(QueueOffset),
    BeforeEnd(u64),
    Time(Timestamp),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Offset(QueueOffset(offset)) => write!(f, "offset {offset}"),
            Self::BeforeEnd(0) => f.write_str("the end"),
            Self::BeforeEnd(count) => write!(f, "{count} before the end"),
            Self::Time(Timestamp(millis)) => write!(f, "the time {millis} ms"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// A topic that is created again has another.
    pub topic: TopicId,
    pub queue: QueueId,
    /// Of the queue.
    pub start: QueueOffset,
    pub before: Option<QueueOffset>,
    pub after: QueueOffset,
}

impl Place {
    pub const START: Self = Self::Time(Timestamp(0));

    pub(super) fn find(self, state: &State, queue: Queue) -> Result<QueueOffset, Error> {
        let bounds = state.bounds(queue)?;
        let offset = match self {
            Self::Offset(offset) => offset,
            Self::BeforeEnd(count) => QueueOffset(bounds.end.0.saturating_sub(count)),
            Self::START => bounds.start,
            Self::Time(time) => return Ok(state.search(queue, time)?),
        };
        Ok(offset.clamp(bounds.start, bounds.end))
    }
}

impl super::Operator {
    /// What [`seek`](Self::seek) would do now.
    pub async fn plan_seek(
        &self,
        consumer_group: &str,
        name: &str,
        queue: Option<QueueId>,
        to: Place,
    ) -> Result<Vec<Move>, Error> {
        self.barrier_for(Some(consumer_group)).await?;
        let (topic, group) = (self.state().catalog().topic(name)?, consumer_group.to_owned());
        if self.state().catalog().consumer_group(&group).is_none() {
            return Err(Refusal::NoSuchConsumerGroup(group).into());
        }
        let queues = topic.queues_of(name, queue)?;
        let planned = self.read(Lane::Cold, move |reader| {
            let plan = |queue: Queue| {
                let before = reader.state.committed(&group, queue)?.map(|committed| committed.offset);
                let start = reader.state.bounds(queue)?.start;
                Ok(Move {
                    topic: queue.topic,
                    queue: queue.id,
                    start,
                    before,
                    after: again(|| to.find(&reader.state, queue))?,
                })
            };
            queues.map(|id| plan(topic.queue(id))).collect()
        });
        planned.await
    }

    pub async fn seek(
        &self,
        consumer_group: &str,
        topic: &str,
        queue: Option<QueueId>,
        to: Place,
    ) -> Result<Vec<Move>, Error> {
        let moves = self.plan_seek(consumer_group, topic, queue, to).await?;
        let command = pb::Reset { queue, ..reset(consumer_group, topic) };
        // Where apply can find the place by itself, it does.
        let reached = match to {
            Place::Time(time) => {
                self.propose_reset(pb::Reset { target: Some(Target::TimeMillis(time.0)), ..command }).await
            }
            Place::BeforeEnd(0) => self.propose_reset(command).await,
            _ => self.reach(consumer_group, topic, moves.iter().map(|it| (it.queue, it.after.0)).collect()).await,
        };
        Ok(as_reached(moves, reached?))
    }

    /// Makes the moves that [`plan_seek`](Self::plan_seek) has returned, however the queues have grown since. A move ahead
    /// that the group has made by itself meanwhile is left out, since it would now deliver messages again.
    pub async fn seek_as_planned(
        &self,
        consumer_group: &str,
        topic: &str,
        planned: &[Move],
    ) -> Result<Vec<Move>, Error> {
        let now = self.plan_seek(consumer_group, topic, None, Place::BeforeEnd(0)).await?;
        let moves = planned.iter().map(|it| {
            let found = now.get(it.queue as usize).filter(|now| now.topic == it.topic && it.after <= now.after);
            // What has expired meanwhile is gone whatever is done.
            found.map(|now| Move { after: it.after.max(now.start), ..*now }).ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "queue {} of topic {topic} is no longer the one that was previewed, so nothing has moved; \
                     preview the seek again",
                    it.queue
                ))
            })
        });
        let (mut moves, mut targets) = (moves.collect::<Result<Vec<_>, _>>()?, BTreeMap::new());
        for (it, planned) in moves.iter_mut().zip(planned) {
            match it.before.filter(|&before| before > it.after && planned.before <= Some(planned.after)) {
                Some(before) => it.after = before,
                None => _ = targets.insert(it.queue, it.after.0),
            }
        }
        Ok(as_reached(moves, self.reach(consumer_group, topic, targets).await?))
    }

    /// Moves all of the queues or none, unless a member's release takes only one queue a command.
    async fn reach(
        &self,
        consumer_group: &str,
        topic: &str,
        offsets: BTreeMap<QueueId, u64>,
    ) -> Result<Vec<(QueueId, QueueOffset)>, Error> {
        if self.replica().level() >= STEPPED_LEVEL && !offsets.is_empty() {
            return self.propose_reset(pb::Reset { offsets, ..reset(consumer_group, topic) }).await;
        }
        let resets = stream::iter(offsets).map(|(queue, offset)| {
            let (queue, target) = (Some(queue), Some(Target::Offset(offset)));
            self.propose_reset(pb::Reset { queue, target, ..reset(consumer_group, topic) })
        });
        resets.buffered(RESETS_AT_ONCE).try_concat().await
    }
}

fn reset(consumer_group: &str, topic: &str) -> pb::Reset {
    let (consumer_group, topic) = (consumer_group.to_owned(), topic.to_owned());
    pb::Reset { consumer_group, topic, may_skip: true, ..Default::default() }
}

fn as_reached(mut moves: Vec<Move>, reached: Vec<(QueueId, QueueOffset)>) -> Vec<Move> {
    let reached = BTreeMap::from_iter(reached);
    moves.iter_mut().for_each(|it| it.after = reached.get(&it.queue).copied().unwrap_or(it.after));
    moves
}
