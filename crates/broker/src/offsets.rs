//! Consumer offsets: commits, queries and resets.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{QueueId, QueueOffset, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, Refusal, pb};
use futures::future::join_all;

use crate::reader::{Lane, again};
use crate::tracks::Backing;
use crate::{Broker, Error, Session};

const MEND_PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn check_queue(queue: &pb::GroupQueue) -> Result<(), Error> {
    names::check_consumer_group(&queue.consumer_group)?;
    names::check_topic(&queue.topic)?;
    limits::check("the queue id", queue.queue as usize, QUEUES_MAX as usize - 1).map_err(Error::invalid_argument)
}

impl Broker {
    /// For a commit that nobody waits for.
    pub fn commit_soon(
        &self,
        caller: &Caller,
        session: &Session,
        queue: pb::GroupQueue,
        offset: QueueOffset,
    ) -> Result<(), Error> {
        check_queue(&queue)?;
        self.guard().check_consumer(caller, &queue.consumer_group, &queue.topic)?;
        let Ok(commit) = self.back(session, &queue, offset, false) else { return Ok(()) };
        self.coalesce_commit(queue, commit);
        Ok(())
    }

    pub fn commit(
        self: &Arc<Self>,
        caller: &Caller,
        session: &Session,
        queue: pb::GroupQueue,
        offset: QueueOffset,
    ) -> Result<impl Future<Output = Result<(), Error>> + Send + use<>, Error> {
        check_queue(&queue)?;
        self.guard().check_consumer(caller, &queue.consumer_group, &queue.topic)?;
        let commit = self.back(session, &queue, offset, true)?;
        Ok(self.await_commit(queue, commit))
    }

    /// Adds to a commit what this node knows of how its client has come to the offset.
    fn back(
        &self,
        session: &Session,
        queue: &pb::GroupQueue,
        offset: QueueOffset,
        is_awaited: bool,
    ) -> Result<pb::commit::Offset, Refusal> {
        let (group, term) = (&queue.consumer_group, self.replica.status().borrow().term);
        // Clients repeat their offsets without waiting, and so one that is held back comes again.
        let repeated_at = (!is_awaited).then(|| self.now());
        let backing = |session: &Session| session.tracks.backing(queue, offset, term, repeated_at);
        // Through the VIP port a client commits on one connection what it has pulled on another.
        let of_members = || {
            let connections = Vec::from_iter(self.state.roster().members(group).map(|member| member.connection));
            let sessions = connections.into_iter().filter_map(|connection| self.signals.sessions.get(connection));
            sessions.filter_map(|session| backing(&session)).find(|it| it.covers(offset))
        };
        let served = match backing(session).or_else(of_members) {
            Some(Backing::Doubtful) => return Err(Refusal::Outdated(offset)),
            Some(Backing::Superseded(offset)) => return Err(Refusal::Fenced(offset)),
            Some(Backing::Served(served)) => Some(served),
            None => None,
        };
        if served.as_ref().is_none_or(|served| offset.0 > served.end) && session.repeats_old_commits(group) {
            return Err(Refusal::Outdated(offset));
        }
        // The other consumers commit without waiting.
        let is_outsider = served.is_none() && is_awaited && session.member(group, |_, _| ()).is_none();
        Ok(pb::commit::Offset { queue: None, offset: offset.0, served, is_outsider })
    }

    /// Where the group goes on. With `or_start`, a group that has no offset is told where it starts, unless that is
    /// for its consumer to choose.
    pub async fn committed(
        &self,
        caller: &Caller,
        session: &Session,
        at: pb::GroupQueue,
        or_start: bool,
    ) -> Result<Option<QueueOffset>, Error> {
        check_queue(&at)?;
        self.guard().check(caller, Actions::ALL, Resource::ConsumerGroup(&at.consumer_group))?;
        self.guard().check(caller, Actions::ALL, Resource::Topic(&at.topic))?;
        self.flush_commits().await;
        self.barrier().await?;
        self.await_jobs(Some(&at.consumer_group)).await?;
        let Some(topic) = self.catalog().find_topic(&at.topic) else {
            // A consumer's first heartbeat creates its retry topic, and its query may overtake that.
            return Ok((or_start && names::retried_group(&at.topic).is_some()).then_some(QueueOffset(0)));
        };
        let (queue, group) = (topic.queue(at.queue), at.consumer_group.clone());
        let read = self.reader.run(Lane::Hot, move |reader| {
            again(|| match reader.state.resume_offset(&group, queue)? {
                None if or_start => Ok(reader.state.start(&group, queue, reader.state.requested_start(&group))?),
                found => Ok(found),
            })
        });
        let answer = read.await?;
        if or_start || answer.is_some() {
            session.tracks.note_answer(&at, topic.id, answer);
        }
        Ok(answer)
    }

    /// Returns the new offsets. Consumers that are running move to them with their next pull.
    pub async fn reset(&self, caller: &Caller, command: pb::Reset) -> Result<Vec<(QueueId, QueueOffset)>, Error> {
        names::check_consumer_group(&command.consumer_group)?;
        names::check_topic(&command.topic)?;
        let pb::Reset { consumer_group, topic, target, .. } = &command;
        self.guard().check(caller, Actions::ALL, Resource::Topic(topic))?;
        let to = match target {
            Some(pb::reset::Target::Offset(offset)) => format!("offset {offset}"),
            Some(pb::reset::Target::TimeMillis(millis)) => format!("the time {millis} ms"),
            None => "the end".to_owned(),
        };
        let action = format!("reset the offsets of {consumer_group} in {topic} to {to}");
        let audit = self.guard().begin(caller, Actions::UPDATE, Resource::ConsumerGroup(consumer_group), action)?;
        audit.end(self.propose_reset(command).await)
    }

    /// Puts a restore or a recovery into the log, before any consumer is served from what it has left.
    pub(crate) async fn note_restoration(&self) -> Result<(), Error> {
        let noted = self.catalog().restorations().last().map(|moment| moment.index);
        match self.replica.local().disk().forced_index(GUARDED_LEVEL).filter(|&index| Some(index) > noted) {
            Some(index) if self.replica.level() >= GUARDED_LEVEL => {
                self.propose(Kind::Restored(pb::Restored { index })).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// A duty, once in each term: a group whose offset is past the end of a queue would pass over each message as that
    /// arrives. An earlier release has stored such commits.
    pub(crate) async fn mend_offsets(&self) -> Infallible {
        let mend = async || {
            // It reads every offset, which must not hold up the timers after an election.
            let found = self
                .reader
                .run(Lane::Cold, |reader| Ok(reader.state.offsets_past_the_end(ferrymq_state::ITEMS_MAX)?));
            let resets = found.await?.into_iter().map(|pb::GroupQueue { consumer_group, topic, queue }| {
                let (queue, target) = (Some(queue), Some(pb::reset::Target::TimeMillis(0)));
                self.propose(Kind::Reset(pb::Reset { consumer_group, topic, queue, target, ..Default::default() }))
            });
            let outcomes = join_all(Vec::from_iter(resets)).await;
            Ok::<_, Error>(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Refused(_)))))
        };
        while self.replica.level() < GUARDED_LEVEL || !self.is_ready() || !matches!(mend().await, Ok(true)) {
            tokio::time::sleep(MEND_PAUSE).await;
        }
        std::future::pending().await
    }

    /// Returns once all that this node has taken on so far is applied.
    pub async fn settle(&self) -> Result<(), Error> {
        self.propose_after_commits(Kind::Commit(pb::Commit::default())).await.map(drop)
    }
}
