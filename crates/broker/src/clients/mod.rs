//! Keeps the replicated roster of clients in step with this node's connections.
//!
//! Only changes go into the log, never a plain heartbeat. Each session knows what the roster should say of it, and a
//! sweep repairs any difference once a second.

mod assignment;
mod roster;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::budget::Share;
use ferrymq_model::limits::{self, CLIENT_ID_LEN_MAX};
use ferrymq_model::{Timestamp, names};
use ferrymq_raft::ReplicaId;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, ITEMS_MAX, pb};
use futures::future::OptionFuture;
use futures::{FutureExt, TryFutureExt};
use prost::Message;
use tokio::time::{Instant, sleep};

pub use self::assignment::{Assignment, AssignmentRequest};
pub(crate) use self::roster::may_know_of;
use crate::session::SessionTable;
use crate::{ConsumerGroups, Deferred, Error, Link, Log, Options, Result, Session, millis};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A node that has not answered the leader for this long has lost its clients.
const SILENCE_MAX: Duration = Duration::from_secs(3);
const CLIENT_LEN_MAX: usize = 4 << 20;
/// The most groups and subscriptions in one heartbeat, each of which apply has to index. A stock client cannot fit more
/// into one.
const CLIENT_NAMES_MAX: usize = 32_768;
/// How many producer groups a connection can reveal through its sends.
const RECOGNIZED_GROUPS_MAX: usize = 1024;

pub(crate) fn check_client_id(id: &str) -> Result<()> {
    if id.is_empty() {
        return Err(Error::InvalidArgument("the client id is empty".to_owned()));
    }
    Ok(limits::check("the client id's length in bytes", id.len(), CLIENT_ID_LEN_MAX)?)
}

/// The part that keeps this node's sessions, and the members of the producer and consumer groups.
pub struct Clients {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) options: Arc<Options>,
    pub(crate) groups: Arc<ConsumerGroups>,
    pub(crate) sessions: Arc<SessionTable>,
}

impl Clients {
    pub fn open_session(&self, address: String, link: impl Link, responses: Share) -> Arc<Session> {
        self.sessions.open(address, Box::new(link), responses)
    }

    /// A client that closed the connection has left. If this node closed it, the client gets time to come back.
    pub fn close_session(&self, session: &Session, by_client: bool) {
        if session.presence.lock().client.take().is_some() {
            let leave = Kind::Leave(pb::Leave { connection: Some(session.id) });
            drop(self.log.propose_after_commits(if by_client { leave } else { self.detach(vec![session.id]) }));
        }
        self.sessions.remove(session.id);
    }

    /// Replaces what was known of the connection with `client`. A consumer group or a topic that the caller may not
    /// subscribe to is left out and reported, and the others still join.
    pub fn heartbeat(
        &self,
        caller: &Caller,
        session: &Session,
        mut client: pb::Client,
    ) -> Result<impl Deferred<()> + use<>> {
        check_client_id(&client.id)?;
        limits::check("the heartbeat's length in bytes", client.encoded_len(), CLIENT_LEN_MAX)?;
        let subscriptions: usize = client.consumers.values().map(|consumer| consumer.subscriptions.len()).sum();
        let count = client.producer_groups.len() + client.consumers.len() + subscriptions;
        limits::check("the number of groups and subscriptions in the heartbeat", count, CLIENT_NAMES_MAX)?;
        client.consumers.keys().try_for_each(|group| names::check_consumer_group(group))?;
        client.producer_groups.iter().try_for_each(|group| names::check_producer_group(group))?;
        client.producer_groups.sort_unstable();
        client.producer_groups.dedup();
        client.address.clone_from(&session.address);
        client.is_sole_connection &= self.log.replica.level() >= 3;
        client.user = caller.user().unwrap_or_default().to_owned();
        let mut refusal = None;
        let mut is_granted = |resource: Resource<'_>| {
            self.guard.check(caller, Actions::SUBSCRIBE, resource).map_err(|denied| refusal = Some(denied)).is_ok()
        };
        client.consumers.retain(|group, consumer| {
            consumer.subscriptions.retain(|topic, _| is_granted(Resource::Topic(topic)));
            is_granted(Resource::ConsumerGroup(group))
        });

        let mut presence = session.presence.lock();
        (presence.heard, presence.caller) = (Instant::now(), Some(caller.clone()));
        let is_known = presence.client.as_ref() == Some(&client)
            && self.log.state.roster().attached(session.id) == Some(&client)
            && !client.consumers.iter().any(|(group, consumer)| self.lacks_its_parts(group, consumer));
        let joined = (!is_known).then(|| self.join(session, &client));
        presence.client = Some(client);
        Ok(OptionFuture::from(joined).map(|joined| joined.transpose().and(refusal.map_or(Ok(()), |it| Err(it.into())))))
    }

    /// Takes a client out of a group. Another process may have the same client id, so a connection that has sent a
    /// heartbeat speaks only for itself. Clients unregister on each of their connections.
    pub fn unregister(
        &self,
        caller: &Caller,
        session: &Session,
        mut command: pb::Unregister,
    ) -> Result<impl Deferred<()> + use<>> {
        check_client_id(&command.client_id)?;
        command.consumer_group.as_deref().map(names::check_consumer_group).transpose()?;
        command.producer_group.as_deref().map(names::check_producer_group).transpose()?;
        if let Some(group) = &command.consumer_group {
            self.guard.check(caller, Actions::SUBSCRIBE, Resource::ConsumerGroup(group))?;
        }
        command.user = caller.user().unwrap_or_default().to_owned();
        let mut presence = session.presence.lock();
        if let Some(client) = &mut presence.client {
            ferrymq_state::withdraw(client, &command);
            if client.id != command.client_id {
                drop(self.join(session, client));
            } else if !client.provisional {
                return Ok(self.log.propose_after_commits(self.join_command(session, client)).map_ok(drop));
            }
        }
        // The client has reconnected since its last heartbeat. If this also removes another process with the same id, a
        // sweep brings that back.
        Ok(self.log.propose_after_commits(Kind::Unregister(command)).map_ok(drop))
    }

    /// Puts a producer on the roster from what its send says. Its first heartbeat on a connection may be half a minute
    /// away, and its transaction checks and replies cannot wait for that.
    pub(crate) fn recognize(
        &self,
        caller: &Caller,
        session: &Session,
        producer_group: Option<&str>,
        client_id: Option<&str>,
    ) {
        let client_id = client_id.filter(|id| check_client_id(id).is_ok());
        if producer_group.is_none() && client_id.is_none() {
            return;
        }
        let mut presence = session.presence.lock();
        presence.caller.get_or_insert_with(|| caller.clone());
        let (address, user) = (session.address.clone(), caller.user().unwrap_or_default().to_owned());
        let unknown = || pb::Client { address, user, provisional: true, ..Default::default() };
        let client = presence.client.get_or_insert_with(unknown);
        let new_id = client_id.filter(|_| client.id.is_empty());
        let groups = &mut client.producer_groups;
        let new_group = producer_group
            .filter(|_| groups.len() < RECOGNIZED_GROUPS_MAX)
            .and_then(|group| Some((groups.binary_search_by(|known| known.as_str().cmp(group)).err()?, group)));
        if let Some((index, group)) = new_group {
            groups.insert(index, group.to_owned());
        }
        if let Some(id) = new_id {
            client.id = id.to_owned();
        }
        if new_group.is_some() || new_id.is_some() {
            drop(self.join(session, client));
        }
    }

    /// Repairs what a lost proposal, a restart or a partition has left wrong about this node's connections.
    pub(crate) async fn keep_sessions(self: Arc<Self>) -> Infallible {
        let (sessions, mut readiness) = (&self.sessions, self.log.readiness());
        loop {
            _ = readiness.wait_for(|&ready| ready).await;
            self.detach_all(|&connection| {
                connection.replica == sessions.node.replica && sessions.get(connection).is_none()
            })
            .await;
            sessions.all().iter().for_each(|session| self.sweep(session));
            sleep(SWEEP_INTERVAL).await;
        }
    }

    fn sweep(&self, session: &Session) {
        let mut presence = session.presence.lock();
        if presence.heard.elapsed() > self.options.heartbeat_timeout {
            presence.client.take_if(|client| !client.provisional);
        }
        let roster = self.log.state.roster();
        let attached = roster.attached(session.id);
        let (is_attached, is_true) = (attached.is_some(), attached == presence.client.as_ref());
        drop(roster);
        match &presence.client {
            Some(client) if !is_true => drop(self.join(session, client)),
            None if is_attached => {
                drop(self.log.propose_after_commits(Kind::Leave(pb::Leave { connection: Some(session.id) })))
            }
            _ => {}
        }
    }

    /// Detaches the clients of silent nodes, and removes those whose grace has ended. It is a duty of the leader.
    pub(crate) async fn watch_clients(&self) -> Infallible {
        let (since, own) = (Instant::now(), self.sessions.node.replica);
        loop {
            sleep(SWEEP_INTERVAL).await;
            let is_silent =
                |replica| replica != own && !self.log.replica.has_heard_from(ReplicaId(replica), SILENCE_MAX);
            self.detach_all(|connection| since.elapsed() >= SILENCE_MAX && is_silent(connection.replica)).await;
            let first_expired = |now: Timestamp| self.log.state.roster().expired(now.0).next();
            // One command removes a bounded number, and none if the leader's time has yet to reach this node's.
            let mut first = first_expired(self.log.now());
            while first.is_some() && self.log.propose(Kind::ExpireClients(pb::ExpireClients {})).await.is_ok() {
                first = first_expired(self.log.state.time());
            }
        }
    }

    /// Detaches the lost connections. One command takes a bounded number, so that other commands get their turn in
    /// between.
    async fn detach_all(&self, is_lost: impl Fn(&pb::ConnectionId) -> bool) {
        let mut lost = self.attached(&is_lost);
        while !lost.is_empty() {
            if self.log.propose(self.detach(lost.iter().copied().take(ITEMS_MAX).collect())).await.is_err() {
                return;
            }
            // The command has detached at least the first. A connection whose node has come back is left alone.
            let mut index = 0..;
            lost.retain(|it| index.next() > Some(0) && is_lost(it) && self.log.state.roster().attached(*it).is_some());
        }
    }

    /// Whether a join would create something: the group, or its retry topic, was deleted under the consumer.
    fn lacks_its_parts(&self, group: &str, consumer: &pb::Consumer) -> bool {
        let catalog = self.log.catalog();
        match catalog.consumer_group(group) {
            Some(_) => !consumer.broadcasting && catalog.find_topic(&names::retry_topic(group)).is_none(),
            None => self.groups.may_create(&catalog, group).is_ok(),
        }
    }

    fn attached(&self, is_wanted: impl Fn(&pb::ConnectionId) -> bool) -> Vec<pb::ConnectionId> {
        let roster = self.log.state.roster();
        roster.connections().filter(|(_, expires)| expires.is_none()).map(|(id, _)| id).filter(is_wanted).collect()
    }

    fn join(&self, session: &Session, client: &pb::Client) -> impl Deferred<Done> + use<> {
        self.log.propose(self.join_command(session, client))
    }

    fn join_command(&self, session: &Session, client: &pb::Client) -> Kind {
        let groups = self.options.group_creation();
        Kind::Join(pb::Join { connection: Some(session.id), client: Some(client.clone()), groups })
    }

    fn detach(&self, connections: Vec<pb::ConnectionId>) -> Kind {
        Kind::Detach(pb::Detach { connections, grace_millis: millis(self.options.client_grace) })
    }
}
