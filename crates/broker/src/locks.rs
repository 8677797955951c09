//! Queue locks, which give each queue one orderly consumer.

use std::time::Duration;

use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::names;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, pb};
use futures::TryFutureExt;

use crate::options::millis;
use crate::presence::check_client_id;
use crate::{Broker, Caller, Error, Resource};

/// Clients renew every 20 s, and trust a lock for 30 s.
const LEASE: Duration = Duration::from_secs(60);

impl Broker {
    /// Takes or renews the locks that no other client holds, and returns those.
    pub fn lock(
        &self,
        caller: &Caller,
        consumer_group: String,
        client_id: String,
        queues: Vec<pb::TopicQueue>,
    ) -> Result<impl Future<Output = Result<Vec<pb::TopicQueue>, Error>> + Send + use<>, Error> {
        Ok(self.propose(Kind::Lock(self.lock_command(caller, consumer_group, client_id, queues)?)).map_ok(|done| {
            match done {
                Done::Locked(queues) => queues,
                other => unreachable!("a lock ended in {other:?}"),
            }
        }))
    }

    pub fn unlock(
        &self,
        caller: &Caller,
        consumer_group: String,
        client_id: String,
        queues: Vec<pb::TopicQueue>,
    ) -> Result<impl Future<Output = Result<(), Error>> + Send + use<>, Error> {
        Ok(self
            .propose_after_commits(Kind::Unlock(self.lock_command(caller, consumer_group, client_id, queues)?))
            .map_ok(drop))
    }

    fn lock_command(
        &self,
        caller: &Caller,
        consumer_group: String,
        client_id: String,
        queues: Vec<pb::TopicQueue>,
    ) -> Result<pb::Lock, Error> {
        names::check_consumer_group(&consumer_group)?;
        check_client_id(&client_id)?;
        limits::check("the number of queues", queues.len(), QUEUES_MAX as usize).map_err(Error::invalid_argument)?;
        let resources = queues.iter().map(|queue| Resource::Topic(&queue.topic));
        for resource in resources.chain([Resource::ConsumerGroup(&consumer_group)]) {
            self.guard().check(caller, Actions::SUBSCRIBE, resource)?;
        }
        Ok(pb::Lock { consumer_group, client_id, queues, lease_millis: millis(LEASE) })
    }
}
