//! Takes the commits, queries and resets of consumer offsets.
//!
//! A commit carries what its connection was served, so that apply can refuse one that is left over from before a reset.
//! A query follows this node's commits and a barrier, so it never returns an older offset than was committed.

use std::sync::Arc;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{QueueId, QueueOffset, names};
use ferrymq_state::{Refusal, pb};

use crate::session::{CommitEvidence, SessionTable};
use crate::{Deferred, Lane, Log, Result, Session, again};

pub(crate) fn check_queue(queue: &pb::GroupQueue) -> Result<()> {
    names::check_consumer_group(&queue.consumer_group)?;
    names::check_topic(&queue.topic)?;
    Ok(limits::check("the queue id", queue.queue as usize, QUEUES_MAX as usize - 1)?)
}

/// The part that keeps the consumer groups' offsets.
pub struct Offsets {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) sessions: Arc<SessionTable>,
}

impl Offsets {
    /// Takes a commit that nobody waits for. One that is held back is dropped silently.
    pub fn commit_soon(
        &self,
        caller: &Caller,
        session: &Session,
        queue: pb::GroupQueue,
        offset: QueueOffset,
    ) -> Result<()> {
        check_queue(&queue)?;
        self.guard.check_consumer(caller, &queue.consumer_group, &queue.topic)?;
        let Ok(commit) = self.with_evidence(session, &queue, offset, false) else { return Ok(()) };
        self.log.coalesce_commit(queue, commit);
        Ok(())
    }

    pub fn commit(
        &self,
        caller: &Caller,
        session: &Session,
        queue: pb::GroupQueue,
        offset: QueueOffset,
    ) -> Result<impl Deferred<()> + use<>> {
        check_queue(&queue)?;
        self.guard.check_consumer(caller, &queue.consumer_group, &queue.topic)?;
        let commit = self.with_evidence(session, &queue, offset, true)?;
        Ok(self.log.await_commit(queue, commit))
    }

    /// Adds to a commit what this node knows of how its client has come to the offset.
    fn with_evidence(
        &self,
        session: &Session,
        queue: &pb::GroupQueue,
        offset: QueueOffset,
        is_awaited: bool,
    ) -> Result<pb::commit::Offset, Refusal> {
        let (group, term) = (&queue.consumer_group, self.log.replica.status().borrow().term);
        // Clients repeat their offsets without waiting, and so one that is held back comes again.
        let repeated_at = (!is_awaited).then(|| self.log.now());
        let evidence = |session: &Session| session.history.evidence(queue, offset, term, repeated_at);
        // Through the VIP port a client commits on one connection what it has pulled on another.
        let of_members = || {
            let connections = Vec::from_iter(self.log.state.roster().members(group).map(|member| member.connection));
            let sessions = connections.into_iter().filter_map(|connection| self.sessions.get(connection));
            sessions.filter_map(|session| evidence(&session)).find(|it| it.covers(offset))
        };
        let served = match evidence(session).or_else(of_members) {
            Some(CommitEvidence::Doubtful) => return Err(Refusal::Outdated(offset)),
            Some(CommitEvidence::Superseded(offset)) => return Err(Refusal::Fenced(offset)),
            Some(CommitEvidence::Served(served)) => Some(served),
            None => None,
        };
        if served.as_ref().is_none_or(|served| offset.0 > served.end) && session.repeats_old_commits(group) {
            return Err(Refusal::Outdated(offset));
        }
        // A consumer that was served elsewhere commits without waiting, so an awaited commit like this comes from a
        // tool.
        let is_outsider = served.is_none() && is_awaited && session.member(group, |_, _| ()).is_none();
        Ok(pb::commit::Offset { queue: None, offset: offset.0, served, is_outsider })
    }

    /// Returns where the consumer group goes on. With `or_start`, a group that has no offset is told where it starts,
    /// unless that is for its consumer to choose.
    pub async fn committed(
        &self,
        caller: &Caller,
        session: &Session,
        at: pb::GroupQueue,
        or_start: bool,
    ) -> Result<Option<QueueOffset>> {
        check_queue(&at)?;
        self.guard.check(caller, Actions::ALL, Resource::ConsumerGroup(&at.consumer_group))?;
        self.guard.check(caller, Actions::ALL, Resource::Topic(&at.topic))?;
        self.log.flush_commits().await;
        self.log.barrier().await?;
        self.log.await_jobs(Some(&at.consumer_group)).await?;
        let Some(topic) = self.log.catalog().find_topic(&at.topic) else {
            // A consumer's first heartbeat creates its retry topic, and its query may overtake that.
            return Ok((or_start && names::retried_group(&at.topic).is_some()).then_some(QueueOffset(0)));
        };
        let (queue, group) = (topic.queue(at.queue), at.consumer_group.clone());
        let read = self.log.read(Lane::Hot, move |reader| {
            again(|| match reader.state.resume_offset(&group, queue)? {
                None if or_start => Ok(reader.state.start(&group, queue, reader.state.requested_start(&group))?),
                found => Ok(found),
            })
        });
        let answer = read.await?;
        if or_start || answer.is_some() {
            session.history.note_answer(&at, topic.id, answer);
        }
        Ok(answer)
    }

    /// Returns the new offsets. Consumers that are running move to them with their next pull.
    pub async fn reset(&self, caller: &Caller, command: pb::Reset) -> Result<Vec<(QueueId, QueueOffset)>> {
        names::check_consumer_group(&command.consumer_group)?;
        names::check_topic(&command.topic)?;
        let pb::Reset { consumer_group, topic, target, .. } = &command;
        self.guard.check(caller, Actions::ALL, Resource::Topic(topic))?;
        let to = match target {
            Some(pb::reset::Target::Offset(offset)) => format!("offset {offset}"),
            Some(pb::reset::Target::TimeMillis(millis)) => format!("the time {millis} ms"),
            None => "the end".to_owned(),
        };
        let action = format!("reset the offsets of {consumer_group} in {topic} to {to}");
        let audit = self.guard.begin(caller, Actions::UPDATE, Resource::ConsumerGroup(consumer_group), action)?;
        audit.end(self.log.propose_reset(command).await)
    }
}
