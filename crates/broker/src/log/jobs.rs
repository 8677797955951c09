//! Drives and awaits jobs, which are the rest of commands that are too large for one entry.
//!
//! While a consumer group has a job, its offsets show only a part of what the command has done. So whatever reads or
//! changes them waits here first.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::{QueueId, QueueOffset};
use ferrymq_raft::{NoMajority, ProposeError};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Effect, Refusal, pb};
use tokio::sync::{broadcast, watch};
use tokio::time::{sleep, timeout};

use super::{Lane, Log};
use crate::{Error, Result};

const FAILURE_PAUSE: Duration = Duration::from_millis(200);
/// How often a command waits for the jobs of others that have got in before it.
const TRIES_MAX: usize = 16;
/// How many ended resets are kept for a proposer that has yet to look for its own.
const MOVES_MAX: usize = 256;

type Offsets = Vec<(QueueId, QueueOffset)>;

#[derive(Clone)]
pub(crate) struct JobNews {
    /// It signals each time that a job begins, makes a step or ends.
    pub changed: watch::Sender<()>,
    /// It carries each [`Effect::Moved`], which is the outcome of a reset that has gone in steps.
    pub moved: broadcast::Sender<Arc<Effect>>,
}

impl Default for JobNews {
    fn default() -> Self {
        Self { changed: watch::Sender::default(), moved: broadcast::Sender::new(MOVES_MAX) }
    }
}

impl Log {
    /// Proposes the steps of jobs, as a duty of the leader. One step is in flight at a time, and the consumer groups
    /// take turns.
    pub async fn keep_stepping(&self) -> Infallible {
        let (mut changed, mut last) = (self.jobs.changed.subscribe(), String::new());
        loop {
            let Some(group) = self.state.next_to_step(&last) else {
                // The sender lives in the log, so the wait never fails.
                _ = changed.changed().await;
                continue;
            };
            if let Err(cause) = self.propose(Kind::Step(pb::Step { consumer_group: group.clone() })).await {
                tracing::warn!(consumer_group = group, %cause, "a step of a job has failed, and will be tried again");
                sleep(FAILURE_PAUSE).await;
            }
            last = group;
        }
    }

    /// Returns once the jobs that this node knows of are done, of one consumer group or of all. Until then the offsets
    /// show only a part of what a command has done. It waits for as long as steps are being made.
    pub async fn await_jobs(&self, consumer_group: Option<&str>) -> Result<()> {
        if consumer_group.is_some_and(|group| !self.state.has_jobs(group)) {
            return Ok(());
        }
        let mut changed = self.jobs.changed.subscribe();
        let Some(oldest) = self.state.oldest_job(consumer_group) else { return Ok(()) };
        // Jobs that begin later are not waited for, or there might be no end.
        let last = self.replica.applied_index().map_or(0, |index| index + 1).max(oldest);
        while self.state.oldest_job(consumer_group).is_some_and(|oldest| oldest <= last) {
            _ = timeout(self.raft_options().hold, changed.changed()).await.map_err(|_| NoMajority)?;
        }
        Ok(())
    }

    /// Waits for a barrier and then for the jobs, before a read of offsets that a client or an operator acts on.
    pub async fn barrier_for(&self, consumer_group: Option<&str>) -> Result<()> {
        self.barrier().await?;
        self.await_jobs(consumer_group).await
    }

    /// Proposes a command that apply refuses while the consumer group has a job. It returns once its own job is done
    /// too.
    pub async fn propose_in_turn(&self, consumer_group: &str, kind: Kind) -> Result<Done> {
        let mut tries = 0;
        loop {
            tries += 1;
            self.await_jobs(Some(consumer_group)).await?;
            match self.propose_after_commits(kind.clone()).await {
                Err(Error::Refused(Refusal::Unfinished(_) | Refusal::TopicUnfinished(_))) if tries < TRIES_MAX => {}
                Ok(begun @ Done::Begun(_)) => {
                    // The command has taken effect, so a failure to see its end must not read as a refusal.
                    self.await_jobs(Some(consumer_group)).await.map_err(|_| ProposeError::Unknown)?;
                    return Ok(begun);
                }
                outcome => return outcome,
            }
        }
    }

    /// Resets a consumer group's offsets, and returns the new ones.
    pub async fn propose_reset(&self, command: pb::Reset) -> Result<Offsets> {
        let (group, name) = (command.consumer_group.clone(), command.topic.clone());
        // Apply checks an offset only against as many queues as one entry allows.
        if let (None, Some(pb::reset::Target::Offset(_))) = (command.queue, command.target) {
            self.barrier().await?;
            let (topic, command) = (self.catalog().topic(&name)?, command.clone());
            let refusal = self.read(Lane::Cold, move |reader| Ok(reader.state.refusal_of(&command, &topic)?));
            refusal.await?.map_or(Ok(()), Err)?;
        }
        let mut moves = self.jobs.moved.subscribe();
        let begun_at = match self.propose_in_turn(&group, Kind::Reset(command)).await? {
            Done::Reset(offsets) => return Ok(offsets),
            Done::Begun(index) => index,
            other => unreachable!("a reset ended in {other:?}"),
        };
        let topic = self.catalog().topic(&name)?.id;
        let own = pb::GroupTopic { consumer_group: group, topic: topic.0 };
        loop {
            match timeout(self.raft_options().hold, moves.recv()).await {
                Ok(Ok(moved)) => match &*moved {
                    Effect::Moved { index, of, offsets } if (*index, of) == (begun_at, &own) => {
                        return Ok(offsets.clone());
                    }
                    _ => {}
                },
                Ok(Err(broadcast::error::RecvError::Lagged(_))) => {}
                _ => return Err(ProposeError::Unknown.into()),
            }
        }
    }
}
