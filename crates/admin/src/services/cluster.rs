//! The `Admin` service: groups, their members and leaders, and the cluster's users and quotas.
//!
//! A call here is about one group at most, and works on a node that is not ready as far as that node's parts allow.

use std::sync::Arc;

use ferrymq_access::{Caller, Resource};
use ferrymq_broker::Lane;
use ferrymq_model::Excerpt;
use ferrymq_model::access::Actions;
use ferrymq_proto::admin::admin_server::Admin;
use ferrymq_proto::admin::{self as pb, GroupScoped, rpc};
use ferrymq_raft::{Change, MemberStatus, Role};
use futures::future::join_all;
use tonic::{Request, Response, Status};

use super::users;
use crate::call::{Authorizer, Call, Needs, Reply, in_group};
use crate::error::{changed, unavailable};
use crate::fan_out::FanOut;
use crate::local_node::LocalNode;

const UPDATE_CLUSTER: Needs<'_> = Needs::Grant(Actions::UPDATE, Resource::Cluster);
const UPDATE_USERS: Needs<'_> = Needs::Grant(Actions::UPDATE, Resource::Users);

pub struct ClusterService {
    pub auth: Authorizer,
    pub fan_out: FanOut,
    pub node: Arc<LocalNode>,
}

#[tonic::async_trait]
impl Admin for ClusterService {
    async fn describe_cluster(&self, request: Request<pb::Empty>) -> Reply<pb::Cluster> {
        let call = self.auth.check(request, |_| Needs::Observer).await?;
        let running = self.node.running_groups();
        let names = self.node.known_groups(&running);
        let answers =
            join_all(names.iter().map(|name| self.group(call.with(pb::GroupRequest { group: name.clone() }))));
        let home = self.node.control.get().map(|control| control.document().home.clone());
        let mut all = pb::Cluster { home: home.filter(|home| !home.is_empty()), ..Default::default() };
        for (answer, name) in answers.await.into_iter().zip(names) {
            let group = answer.unwrap_or_else(|status| {
                let cause = status.message().to_owned();
                let (cluster, term) = running.get(&name).map(|it| (it.cluster.clone(), it.term)).unwrap_or_default();
                all.missing.push(pb::Missing { group: name.clone(), cause: cause.clone() });
                pb::Group { name, cluster, term, trouble: Some(cause), ..Default::default() }
            });
            all.groups.push(group);
        }
        Ok(Response::new(all))
    }

    async fn describe_group(&self, request: Request<pb::GroupRequest>) -> Reply<pb::Group> {
        let call = self.auth.check(request, |_| Needs::Observer).await?;
        self.group(call).await.map(Response::new)
    }

    async fn describe_backlog(&self, request: Request<pb::GroupRequest>) -> Reply<pb::Backlog> {
        let call = self.auth.check(request, |_| Needs::Observer).await?;
        self.fan_out.ask_one(&call, rpc::DESCRIBE_BACKLOG, backlog_part(&self.node)).await.map(Response::new)
    }

    async fn add_member(&self, request: Request<pb::AddMemberRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let pb::AddMemberRequest { node_id: node, address, non_voter, .. } = call.request.clone();
        let role = if non_voter { "non-voter" } else { "voter" };
        let action = format!("add node {node} at {} as a {role}", Excerpt::from(&*address));
        self.change_members(&call, rpc::ADD_MEMBER, &action, Change::Add { node, address, non_voter }).await
    }

    async fn promote_member(&self, request: Request<pb::MemberRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let node = call.request.node_id;
        self.change_members(&call, rpc::PROMOTE_MEMBER, &format!("promote node {node}"), Change::Promote(node)).await
    }

    async fn remove_member(&self, request: Request<pb::MemberRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let node = call.request.node_id;
        self.change_members(&call, rpc::REMOVE_MEMBER, &format!("remove node {node}"), Change::Remove(node)).await
    }

    async fn transfer_leadership(&self, request: Request<pb::MemberRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let successor = Some(call.request.node_id).filter(|&node| node != 0);
        let to = successor.map_or("another node".to_owned(), |node| format!("node {node}"));
        let action = format!("transfer leadership to {to}");
        self.change_members(&call, rpc::TRANSFER_LEADERSHIP, &action, Change::Lead(successor)).await
    }

    async fn confirm_clock(&self, request: Request<pb::GroupRequest>) -> Reply<pb::ConfirmedClock> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let local = async {
            let rewound = self.node.admin()?.confirm_clock().await?;
            Ok(pb::ConfirmedClock { rewound_millis: rewound.as_millis() as u64 })
        };
        self.audited(&call, "confirm the clocks", self.fan_out.ask_one(&call, rpc::CONFIRM_CLOCK, local)).await
    }

    async fn set_read_only(&self, request: Request<pb::SetReadOnlyRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let read_only = call.request.read_only;
        let local = async {
            self.node.admin()?.broker.topics.set_read_only(&Caller::NODE, read_only).await.map_err(unavailable)?;
            Ok(pb::Empty {})
        };
        let action = if read_only { "refuse sends" } else { "take sends" };
        self.audited(&call, action, self.fan_out.ask_one(&call, rpc::SET_READ_ONLY, local)).await
    }

    async fn move_home(&self, request: Request<pb::MoveHomeRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let pb::MoveHomeRequest { group, force } = &call.request;
        let moved = async { changed(self.node.control()?.move_home(self.node.named_or_own(group)?, *force).await) };
        self.audited(&call, if *force { "put the home by force" } else { "put the home" }, moved).await
    }

    async fn retire_group(&self, request: Request<pb::GroupRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_CLUSTER).await?;
        let group = &call.request.group;
        let retired = async { changed(self.node.control()?.retire_group(self.node.named_or_own(group)?).await) };
        self.audited(&call, "retire all nodes", retired).await
    }

    async fn adopt_group(&self, request: Request<pb::GroupRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |_| UPDATE_USERS).await?;
        let name = self.node.named_or_own(&call.request.group)?;
        self.audited(&call, "replace the users", async { changed(self.node.control()?.adopt_group(name).await) }).await
    }

    // The calls below catch up before the check, since they often follow a change of the caller's own rights.

    async fn list_users(&self, request: Request<pb::Empty>) -> Reply<pb::Users> {
        users::catch_up_with_home(&self.node).await?;
        let call = self.auth.check(request, |_| Needs::Grant(Actions::LIST, Resource::Users)).await?;
        users::list_users(&call).map(Response::new)
    }

    async fn edit_users(&self, request: Request<pb::EditUsersRequest>) -> Reply<pb::Empty> {
        self.node.catch_up().await?;
        let call = self.auth.check(request, |_| UPDATE_USERS).await?;
        users::edit_users(self.node.control()?, &call).await.map(Response::new)
    }

    async fn list_quotas(&self, request: Request<pb::Empty>) -> Reply<pb::Quotas> {
        users::catch_up_with_home(&self.node).await?;
        self.auth.check(request, |_| Needs::Observer).await?;
        Ok(Response::new(users::list_quotas(self.node.control()?)))
    }

    async fn set_quota(&self, request: Request<pb::Quota>) -> Reply<pb::Empty> {
        self.node.catch_up().await?;
        let call = self.auth.check(request, |_| UPDATE_USERS).await?;
        users::set_quota(self.node.control()?, &call).await.map(Response::new)
    }
}

impl ClusterService {
    async fn group(&self, call: Call<pb::GroupRequest>) -> Result<pb::Group, Status> {
        self.fan_out.ask_one(&call, rpc::DESCRIBE_GROUP, group_part(&self.node)).await
    }

    /// As [`Call::audited`], with the group that the change is for added to the action.
    async fn audited<A>(
        &self,
        call: &Call<impl GroupScoped>,
        action: &str,
        change: impl Future<Output = Result<A, Status>>,
    ) -> Reply<A> {
        let group = self.node.named_or_own(call.request.group()).unwrap_or_default();
        call.audited(format!("{action}{}", in_group(group)), change).await
    }

    async fn change_members<Q: GroupScoped>(
        &self,
        call: &Call<Q>,
        rpc: pb::Rpc<Q, pb::Empty>,
        action: &str,
        change: Change,
    ) -> Reply<pb::Empty> {
        let local = async {
            self.node.admin()?.replica().change(change).await?;
            Ok(pb::Empty {})
        };
        self.audited(call, action, self.fan_out.ask_one(call, rpc, local)).await
    }
}

async fn group_part(node: &LocalNode) -> Result<pb::Group, Status> {
    let (local, admin) = (node.member()?, node.admin.get());
    let members = Vec::from_iter(local.poll_members().await.into_iter().map(member));
    Ok(pb::Group {
        name: local.options().group.clone(),
        cluster: local.options().cluster.clone(),
        term: admin.map_or(0, |admin| admin.replica().status().borrow().term),
        read_only: admin.is_some_and(|admin| admin.state().catalog().is_read_only()),
        level: admin.map_or(0, |admin| admin.replica().level()),
        trouble: node.why_unready().filter(|_| members.is_empty()),
        members,
    })
}

async fn backlog_part(node: &LocalNode) -> Result<pb::Backlog, Status> {
    let admin = node.admin()?;
    admin.barrier_for(None).await.map_err(unavailable)?;
    let read = admin.read(Lane::Cold, |reader| {
        let summary = reader.state.summary()?;
        let lags = reader.state.lags()?.into_iter().map(|lag| pb::backlog::Lag {
            consumer_group: lag.consumer_group,
            topic: lag.topic,
            unconsumed: lag.unconsumed,
            expired_unconsumed: lag.missed,
        });
        Ok(pb::Backlog {
            retained: summary.retained,
            timers: summary.pending.timers,
            open_transactions: summary.pending.halves,
            lags: lags.collect(),
            unread_topics: reader.state.unread_topics()?,
        })
    });
    read.await.map_err(unavailable)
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
