//! Grants queue locks, which give each queue one orderly consumer.
//!
//! A lock is a lease in the log, so a new leader cannot grant a second one. An unlock follows this node's commits, so
//! the next owner starts where the last has stopped.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::names;
use ferrymq_raft::ProposeError;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, ITEMS_MAX, pb};
use futures::FutureExt;
use futures::future::join_all;

use crate::clients::check_client_id;
use crate::{Deferred, Log, Result, millis};

/// How long a lock lasts. Clients renew theirs every 20 s, and trust one for 30 s.
const LEASE: Duration = Duration::from_secs(60);

/// The part that grants queue locks.
pub struct Locks {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
}

impl Locks {
    /// Takes or renews the locks that no other client holds, and returns those. The request's lease is ignored.
    pub fn lock(&self, caller: &Caller, request: pb::Lock) -> Result<impl Deferred<Vec<pb::TopicQueue>> + use<>> {
        let parts = self.lock_commands(caller, request)?;
        let outcomes = join_all(Vec::from_iter(parts.into_iter().map(|part| self.log.propose(Kind::Lock(part)))));
        let locked = |done| match done {
            Done::Locked(queues) => queues,
            other => unreachable!("a lock ended in {other:?}"),
        };
        Ok(outcomes.map(move |outcomes| Ok(of_all(outcomes)?.into_iter().flat_map(locked).collect())))
    }

    pub fn unlock(&self, caller: &Caller, request: pb::Lock) -> Result<impl Deferred<()> + use<>> {
        let parts = self.lock_commands(caller, request)?;
        let proposals =
            Vec::from_iter(parts.into_iter().map(|part| self.log.propose_after_commits(Kind::Unlock(part))));
        Ok(join_all(proposals).map(|outcomes| of_all(outcomes).map(drop)))
    }

    /// Checks the caller, and makes the commands. Each queue's lock stands by itself, so a long list is split.
    fn lock_commands(&self, caller: &Caller, request: pb::Lock) -> Result<Vec<pb::Lock>> {
        let pb::Lock { consumer_group, client_id, queues, .. } = request;
        names::check_consumer_group(&consumer_group)?;
        check_client_id(&client_id)?;
        limits::check("the number of queues", queues.len(), QUEUES_MAX as usize)?;
        let resources = queues.iter().map(|queue| Resource::Topic(&queue.topic));
        for resource in resources.chain([Resource::ConsumerGroup(&consumer_group)]) {
            self.guard.check(caller, Actions::SUBSCRIBE, resource)?;
        }
        let command = pb::Lock { consumer_group, client_id, queues: Vec::new(), lease_millis: millis(LEASE) };
        Ok(queues.chunks(ITEMS_MAX).map(|part| pb::Lock { queues: part.to_vec(), ..command.clone() }).collect())
    }
}

/// Joins the outcomes of a split command. If only some parts have failed, the others have taken effect, so the outcome
/// is unknown and no refusal.
fn of_all(outcomes: Vec<Result<Done>>) -> Result<Vec<Done>> {
    let has_effect = outcomes.iter().any(Result::is_ok);
    let all = outcomes.into_iter().collect::<Result<_, _>>();
    all.map_err(|cause| if has_effect { ProposeError::Unknown.into() } else { cause })
}
