//! The admin API.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_control::Control;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::admin_client::AdminClient;
use ferrymq_proto::admin::admin_server::Admin;
use ferrymq_raft::{Change, MemberStatus, Role};
use futures::future::join_all;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

use super::Parts;

type Answer<T> = Result<Response<T>, Status>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than a change of members is tried for.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the other group's answer, if the request is for another. That gets it without the name, so it goes no further.
macro_rules! pass_on {
    ($parts:ident, $call:ident, $request:ident) => {
        let mut $request = $request.into_inner();
        if let Some(mut other) = $parts.other_group(&std::mem::take(&mut $request.group)).await? {
            return other.$call($request).await;
        }
    };
}

impl Parts {
    fn unready(&self) -> Status {
        Status::unavailable(self.why_unready().unwrap_or_else(|| "the node is starting".to_owned()))
    }

    fn broker(&self) -> Result<&Arc<Broker>, Status> {
        self.broker.get().ok_or_else(|| self.unready())
    }

    fn control(&self) -> Result<&Arc<Control>, Status> {
        self.control.get().ok_or_else(|| self.unready())
    }

    fn named<'a>(&'a self, group: &'a str) -> Result<&'a str, Status> {
        let name = Some(group).filter(|group| !group.is_empty()).or(self.group.as_deref());
        name.ok_or_else(|| Status::invalid_argument("this node belongs to no group; name one with --group"))
    }

    /// `None` for this node's own group.
    async fn other_group(&self, group: &str) -> Result<Option<AdminClient<Channel>>, Status> {
        let name = self.named(group)?;
        if self.group.as_deref() == Some(name) {
            return Ok(None);
        }
        let mut groups = self.control()?.groups();
        let Some(group) = groups.remove(name) else {
            let known = Vec::from_iter(groups.into_keys()).join(", ");
            return Err(Status::invalid_argument(format!("there is no group {name}; this node knows of: {known}")));
        };
        let mut nodes = Vec::from_iter(group.nodes.into_values());
        nodes.sort_by_key(|node| !node.ready);
        for node in nodes {
            let Ok(endpoint) = Endpoint::from_shared(format!("http://{}", node.http_address)) else { continue };
            if let Ok(channel) = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(FORWARD_TIMEOUT).connect().await {
                return Ok(Some(AdminClient::new(channel)));
            }
        }
        Err(Status::unavailable(format!("no node of group {name} can be reached")))
    }

    async fn change(&self, change: Change) -> Answer<pb::Empty> {
        self.broker()?.replica().change(change).await?;
        Ok(Response::new(pb::Empty {}))
    }
}

#[tonic::async_trait]
impl Admin for Parts {
    async fn describe_cluster(&self, _: Request<pb::Empty>) -> Answer<pb::Cluster> {
        let mut known = self.control.get().map(|control| control.groups()).unwrap_or_default();
        self.group.iter().for_each(|own| _ = known.entry(own.clone()).or_default());
        let groups = known.into_iter().map(|(name, known)| async move {
            match self.describe_group(Request::new(pb::GroupRequest { group: name.clone() })).await {
                Ok(group) => group.into_inner(),
                Err(cause) => {
                    let trouble = Some(cause.message().to_owned());
                    pb::Group { name, cluster: known.cluster, term: known.term, trouble, ..Default::default() }
                }
            }
        });
        let home = self.control.get().map(|control| control.document().home.clone()).filter(|home| !home.is_empty());
        Ok(Response::new(pb::Cluster { groups: join_all(groups).await, home }))
    }

    async fn describe_group(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Group> {
        pass_on!(self, describe_group, request);
        let (station, broker) = (self.station.get().ok_or_else(|| self.unready())?, self.broker.get());
        station.greet_all().await;
        let members = Vec::from_iter(station.members().into_iter().map(member));
        Ok(Response::new(pb::Group {
            name: station.options().group.clone(),
            cluster: station.options().cluster.clone(),
            term: broker.map_or(0, |broker| broker.replica().status().borrow().term),
            read_only: broker.is_some_and(|broker| broker.catalog().is_read_only()),
            level: broker.map_or(0, |broker| broker.replica().level()),
            trouble: self.why_unready().filter(|_| members.is_empty()),
            members,
        }))
    }

    async fn describe_backlog(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Backlog> {
        pass_on!(self, describe_backlog, request);
        let backlog = self.broker()?.backlog().await.map_err(unavailable)?;
        let lags = backlog.lags.into_iter().map(|lag| pb::backlog::Lag {
            consumer_group: lag.consumer_group,
            topic: lag.topic,
            unconsumed: lag.unconsumed,
            expired_unconsumed: lag.missed,
        });
        Ok(Response::new(pb::Backlog {
            retained: backlog.summary.retained,
            timers: backlog.summary.parked.timers,
            open_transactions: backlog.summary.parked.halves,
            lags: lags.collect(),
            unread_topics: self.broker()?.unread_topics().await.map_err(unavailable)?,
        }))
    }

    async fn add_member(&self, request: Request<pb::AddMemberRequest>) -> Answer<pb::Empty> {
        pass_on!(self, add_member, request);
        self.change(Change::Add { node: request.node_id, address: request.address, non_voter: request.non_voter }).await
    }

    async fn promote_member(&self, request: Request<pb::MemberRequest>) -> Answer<pb::Empty> {
        pass_on!(self, promote_member, request);
        self.change(Change::Promote(request.node_id)).await
    }

    async fn remove_member(&self, request: Request<pb::MemberRequest>) -> Answer<pb::Empty> {
        pass_on!(self, remove_member, request);
        self.change(Change::Remove(request.node_id)).await
    }

    async fn transfer_leadership(&self, request: Request<pb::MemberRequest>) -> Answer<pb::Empty> {
        pass_on!(self, transfer_leadership, request);
        self.change(Change::Lead(Some(request.node_id).filter(|&node| node != 0))).await
    }

    async fn set_read_only(&self, request: Request<pb::SetReadOnlyRequest>) -> Answer<pb::Empty> {
        pass_on!(self, set_read_only, request);
        let changed = self.broker()?.set_read_only(request.read_only).await;
        changed.map(|()| Response::new(pb::Empty {})).map_err(unavailable)
    }

    async fn move_home(&self, request: Request<pb::MoveHomeRequest>) -> Answer<pb::Empty> {
        let pb::MoveHomeRequest { group, force } = request.into_inner();
        match self.control()?.move_home(self.named(&group)?, force).await {
            Ok(()) => Ok(Response::new(pb::Empty {})),
            Err(ferrymq_control::ChangeError::Refused(cause)) => Err(Status::invalid_argument(cause)),
            Err(cause) => Err(unavailable(cause)),
        }
    }
}

fn unavailable(cause: impl Display) -> Status {
    Status::unavailable(cause.to_string())
}

fn member(member: MemberStatus) -> pb::Member {
    let role = match member.role {
        Role::Leader => "leader",
        Role::Voter => "voter",
        Role::Joining => "joining",
        Role::NonVoter => "non-voter",
    };
    pb::Member {
        node_id: member.node_id,
        address: member.address,
        role: role.to_owned(),
        ready: member.is_ready,
        trouble: member.trouble,
        disk_full: member.is_disk_full,
        damaged_entries: member.damaged_entries,
        lag: member.lag,
        progress: member.progress.map(|it| pb::member::Progress { step: it.step, done: it.done, total: it.total }),
        release: Some(member.release).filter(|release| !release.is_empty()),
        level: member.level,
    }
}
