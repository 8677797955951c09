//! Consumer offsets: commits, queries and resets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{QueueId, QueueOffset, Timestamp, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer::Start;
use ferrymq_state::{Done, pb};
use futures::future::{BoxFuture, OptionFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::operator::Place;
use crate::reader::Lane;
use crate::{Broker, Caller, Error, Resource};

/// Nearly every pull carries a commit, and only the last of each queue matters.
const COALESCE_FOR: Duration = Duration::from_millis(50);
const PENDING_MAX: usize = 4096;
/// A new group that asks to start at the end reads a queue of at most this many messages from its start.
const YOUNG_QUEUE_LEN: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Commits {
    /// Held while commits are proposed, so that they keep their order.
    pending: Mutex<Pending>,
    added: Notify,
}

#[derive(Default)]
struct Pending {
    offsets: BTreeMap<pb::GroupQueue, QueueOffset>,
    /// Ends when the last proposal has been applied, or has failed.
    settled: Option<Shared<BoxFuture<'static, ()>>>,
}

pub(crate) fn is_young(bounds: &Range<QueueOffset>) -> bool {
    bounds.start.0 == 0 && bounds.end.0 <= YOUNG_QUEUE_LEN
}

pub(crate) fn check_queue(queue: &pb::GroupQueue) -> Result<(), Error> {
    names::check_consumer_group(&queue.consumer_group)?;
    names::check_topic(&queue.topic)?;
    limits::check("the queue id", queue.queue as usize, QUEUES_MAX as usize - 1).map_err(Error::invalid_argument)
}

impl Broker {
    /// For a commit that nobody waits for.
    pub fn commit_soon(&self, caller: &Caller, queue: pb::GroupQueue, offset: QueueOffset) -> Result<(), Error> {
        check_queue(&queue)?;
        self.guard().check_consumer(caller, &queue.consumer_group, &queue.topic)?;
        let mut pending = self.commits.pending.lock();
        pending.offsets.insert(queue, offset);
        match pending.offsets.len() {
            1 => self.commits.added.notify_one(),
            PENDING_MAX => self.propose_pending(&mut pending),
            _ => {}
        }
        Ok(())
    }

    pub fn commit(
        &self,
        caller: &Caller,
        queue: pb::GroupQueue,
        offset: QueueOffset,
    ) -> Result<impl Future<Output = Result<(), Error>> + Send + use<>, Error> {
        check_queue(&queue)?;
        self.guard().check_consumer(caller, &queue.consumer_group, &queue.topic)?;
        let mut pending = self.commits.pending.lock();
        pending.offsets.remove(&queue);
        let outcome = self.propose_commit([(queue, offset)]).map_ok(drop).shared();
        pending.settled = Some(outcome.clone().map(drop).boxed().shared());
        Ok(outcome)
    }

    /// Where the group goes on. With `start_young`, a group that has no offset is given the start of a young queue,
    /// as in RocketMQ, so that it does not miss what was sent while it was starting.
    pub async fn committed(
        &self,
        caller: &Caller,
        at: pb::GroupQueue,
        start_young: bool,
    ) -> Result<Option<QueueOffset>, Error> {
        check_queue(&at)?;
        self.guard().check(caller, Actions::ALL, Resource::ConsumerGroup(&at.consumer_group))?;
        self.guard().check(caller, Actions::ALL, Resource::Topic(&at.topic))?;
        let settled = {
            let mut pending = self.commits.pending.lock();
            self.propose_pending(&mut pending);
            pending.settled.clone()
        };
        OptionFuture::from(settled).await;
        #[cfg(feature = "planted-bugs")]
        if !ferrymq_planted::is_on("query-without-barrier") {
            self.barrier().await?;
        }
        #[cfg(not(feature = "planted-bugs"))]
        self.barrier().await?;
        let Some(topic) = self.catalog().find_topic(&at.topic) else { return Ok(None) };
        let (queue, group) = (topic.queue(at.queue), at.consumer_group);
        let wants_a_time =
            self.state.roster().members(&group).any(|member| member.consumer.start() == Start::Timestamp);
        self.reader
            .run(Lane::Hot, move |reader| {
                let bounds = reader.state.bounds(queue)?;
                // A slow consumer may have committed an offset that had expired by then.
                let committed = reader.state.committed(&group, queue)?.map(|it| it.offset.max(bounds.start));
                Ok(committed.or((is_young(&bounds) && start_young && !wants_a_time).then_some(bounds.start)))
            })
            .await
    }

    /// Returns the new offsets. Consumers that are running move to them with their next pull.
    pub async fn reset(&self, caller: &Caller, command: pb::Reset) -> Result<Vec<(QueueId, QueueOffset)>, Error> {
        names::check_consumer_group(&command.consumer_group)?;
        names::check_topic(&command.topic)?;
        let pb::Reset { consumer_group, topic, target, .. } = &command;
        self.guard().check(caller, Actions::ALL, Resource::Topic(topic))?;
        let to = target.map_or(Place::BeforeEnd(0), |target| match target {
            pb::reset::Target::Offset(offset) => Place::Offset(QueueOffset(offset)),
            pb::reset::Target::TimeMillis(millis) => Place::Time(Timestamp(millis)),
        });
        let action = format!("reset the offsets of {consumer_group} in {topic} to {to}");
        let deed = self.guard().begin(caller, Actions::UPDATE, Resource::ConsumerGroup(consumer_group), action)?;
        match deed.end(self.propose_after_commits(Kind::Reset(command)).await)? {
            Done::Reset(offsets) => Ok(offsets),
            other => unreachable!("a reset ended in {other:?}"),
        }
    }

    /// Returns once all that this node has taken on so far is applied.
    pub async fn settle(&self) -> Result<(), Error> {
        self.propose_after_commits(Kind::Commit(pb::Commit::default())).await.map(drop)
    }

    /// For a command after which another consumer may read the offsets.
    pub(crate) fn propose_after_commits(&self, kind: Kind) -> impl Future<Output = Result<Done, Error>> + Send + use<> {
        self.propose_pending(&mut self.commits.pending.lock());
        self.propose(kind)
    }

    pub(crate) async fn keep_committing(self: Arc<Self>) -> Infallible {
        loop {
            self.commits.added.notified().await;
            tokio::time::sleep(COALESCE_FOR).await;
            self.propose_pending(&mut self.commits.pending.lock());
        }
    }

    fn propose_pending(&self, pending: &mut Pending) {
        if !pending.offsets.is_empty() {
            pending.settled =
                Some(self.propose_commit(std::mem::take(&mut pending.offsets)).map(drop).boxed().shared());
        }
    }

    fn propose_commit(
        &self,
        offsets: impl IntoIterator<Item = (pb::GroupQueue, QueueOffset)>,
    ) -> BoxFuture<'static, Result<Done, Error>> {
        let offsets =
            offsets.into_iter().map(|(queue, offset)| pb::commit::Offset { queue: Some(queue), offset: offset.0 });
        let command = pb::Commit { offsets: offsets.collect(), groups: self.options.group_creation() };
        self.propose(Kind::Commit(command)).boxed()
    }
}
