//! The admin API's members, leaders and groups. Its calls about users and quotas go on to `access.rs`.

use std::time::Duration;

use crate::status_of;
use ferrymq_access::{AuditRecord, Caller, Resource};
use ferrymq_model::Excerpt;
use ferrymq_model::access::Actions;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::admin_client::AdminClient;
use ferrymq_proto::admin::admin_server::Admin;
use ferrymq_raft::{Change, MemberStatus, Role};
use futures::future::join_all;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::Parts;
use super::audit::{audited, in_group};
use super::failure::{changed, no_such_group, unavailable};
use super::request::{Answer, caller, checked_by};

/// Longer than a change of members is tried for.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the other group's answer, if the request is for another. That gets it without the name, so it goes no further.
macro_rules! pass_on {
    ($parts:ident, $call:ident, $request:ident) => {
        $parts.check_lineage(checked_by(&$request).as_ref())?;
        let mut $request = $request.into_inner();
        if let Some(mut other) = $parts.other_group(&std::mem::take(&mut $request.group)).await? {
            let mut request = $parts.passing_on($request);
            request.set_timeout(FORWARD_TIMEOUT);
            return other.$call(request).await;
        }
    };
}

impl Parts {
    async fn begin<T>(&self, request: &Request<T>, action: &str, group: &str) -> Result<AuditRecord, Status> {
        self.learn_users(caller(request)).await?;
        let action = format_args!("{action}{}", in_group(self.named(group).unwrap_or_default()));
        self.options.guard.begin(caller(request), Actions::UPDATE, Resource::Cluster, action).map_err(status_of)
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
        let groups = self.control()?.groups();
        let known = self.known_groups(&groups);
        if !known.iter().any(|known| known == name) {
            return Err(no_such_group(name, &known));
        }
        let mut nodes = Vec::from_iter(groups.get(name).into_iter().flat_map(|group| group.nodes.values()));
        nodes.sort_by_key(|node| !node.ready);
        for node in nodes {
            if let Ok(channel) = (self.options.dial)(&node.peer_address).await {
                return Ok(Some(AdminClient::new(channel)));
            }
        }
        Err(self.absence(name, &groups))
    }

    async fn change(&self, change: Change) -> Answer<pb::Empty> {
        self.broker()?.replica().change(change).await?;
        Ok(Response::new(pb::Empty {}))
    }
}

#[tonic::async_trait]
impl Admin for Parts {
    async fn describe_cluster(&self, request: Request<pb::Empty>) -> Answer<pb::Cluster> {
        self.check_observer(&request)?;
        let running = self.groups();
        let names = self.known_groups(&running);
        let answers = join_all(names.iter().map(|name| {
            let mut request = Request::new(pb::GroupRequest { group: name.clone() });
            request.extensions_mut().insert(Caller::NODE);
            self.describe_group(request)
        }));
        let home = self.control.get().map(|control| control.document().home.clone()).filter(|home| !home.is_empty());
        let mut all = pb::Cluster { home, ..Default::default() };
        for (answer, name) in answers.await.into_iter().zip(names) {
            let group = answer.map(Response::into_inner).unwrap_or_else(|status| {
                let cause = status.message().to_owned();
                let (cluster, term) = running.get(&name).map(|it| (it.cluster.clone(), it.term)).unwrap_or_default();
                all.missing.push(pb::Missing { group: name.clone(), cause: cause.clone() });
                pb::Group { name, cluster, term, trouble: Some(cause), ..Default::default() }
            });
            all.groups.push(group);
        }
        Ok(Response::new(all))
    }

    async fn describe_group(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Group> {
        self.check_observer(&request)?;
        pass_on!(self, describe_group, request);
        let (local, broker) = (self.local.get().ok_or_else(|| self.unready())?, self.broker.get());
        let members = Vec::from_iter(local.poll_members().await.into_iter().map(member));
        Ok(Response::new(pb::Group {
            name: local.options().group.clone(),
            cluster: local.options().cluster.clone(),
            term: broker.map_or(0, |broker| broker.replica().status().borrow().term),
            read_only: broker.is_some_and(|broker| broker.state().catalog().is_read_only()),
            level: broker.map_or(0, |broker| broker.replica().level()),
            trouble: self.why_unready().filter(|_| members.is_empty()),
            members,
        }))
    }

    async fn describe_backlog(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Backlog> {
        self.check_observer(&request)?;
        pass_on!(self, describe_backlog, request);
        let broker = self.broker()?;
        broker.barrier_for(None).await.map_err(unavailable)?;
        let read = broker.read(ferrymq_broker::Lane::Cold, |it| {
            Ok((it.state.summary()?, it.state.lags()?, it.state.unread_topics()?))
        });
        let (summary, lags, unread_topics) = read.await.map_err(unavailable)?;
        let lags = lags.into_iter().map(|lag| pb::backlog::Lag {
            consumer_group: lag.consumer_group,
            topic: lag.topic,
            unconsumed: lag.unconsumed,
            expired_unconsumed: lag.missed,
        });
        Ok(Response::new(pb::Backlog {
            retained: summary.retained,
            timers: summary.pending.timers,
            open_transactions: summary.pending.halves,
            lags: lags.collect(),
            unread_topics,
        }))
    }

    async fn add_member(&self, request: Request<pb::AddMemberRequest>) -> Answer<pb::Empty> {
        let pb::AddMemberRequest { group, node_id, address, non_voter } = request.get_ref();
        let (address, role) = (Excerpt::from(&**address), if *non_voter { "non-voter" } else { "voter" });
        let audit = self.begin(&request, &format!("add node {node_id} at {address} as a {role}"), group).await?;
        let added = async {
            pass_on!(self, add_member, request);
            let pb::AddMemberRequest { node_id: node, address, non_voter, .. } = request;
            self.change(Change::Add { node, address, non_voter }).await
        };
        audited(audit, added.await)
    }

    async fn promote_member(&self, request: Request<pb::MemberRequest>) -> Answer<pb::Empty> {
        let pb::MemberRequest { group, node_id } = request.get_ref();
        let audit = self.begin(&request, &format!("promote node {node_id}"), group).await?;
        let promoted = async {
            pass_on!(self, promote_member, request);
            self.change(Change::Promote(request.node_id)).await
        };
        audited(audit, promoted.await)
    }

    async fn remove_member(&self, request: Request<pb::MemberRequest>) -> Answer<pb::Empty> {
        let pb::MemberRequest { group, node_id } = request.get_ref();
        let audit = self.begin(&request, &format!("remove node {node_id}"), group).await?;
        let removed = async {
            pass_on!(self, remove_member, request);
            self.change(Change::Remove(request.node_id)).await
        };
        audited(audit, removed.await)
    }

    async fn transfer_leadership(&self, request: Request<pb::MemberRequest>) -> Answer<pb::Empty> {
        let pb::MemberRequest { group, node_id } = request.get_ref();
        let to = if *node_id == 0 { "another node".to_owned() } else { format!("node {node_id}") };
        let audit = self.begin(&request, &format!("transfer leadership to {to}"), group).await?;
        let transferred = async {
            pass_on!(self, transfer_leadership, request);
            self.change(Change::Lead(Some(request.node_id).filter(|&node| node != 0))).await
        };
        audited(audit, transferred.await)
    }

    async fn confirm_clock(&self, request: Request<pb::GroupRequest>) -> Answer<pb::ConfirmedClock> {
        let audit = self.begin(&request, "confirm the clocks", &request.get_ref().group).await?;
        let confirmed = async {
            pass_on!(self, confirm_clock, request);
            let rewound = self.broker()?.confirm_clock().await?;
            Ok(Response::new(pb::ConfirmedClock { rewound_millis: rewound.as_millis() as u64 }))
        };
        audited(audit, confirmed.await)
    }

    async fn set_read_only(&self, request: Request<pb::SetReadOnlyRequest>) -> Answer<pb::Empty> {
        let pb::SetReadOnlyRequest { group, read_only } = request.get_ref();
        let audit = self.begin(&request, if *read_only { "refuse sends" } else { "take sends" }, group).await?;
        let set = async {
            pass_on!(self, set_read_only, request);
            let changed = self.broker()?.broker.topics.set_read_only(&Caller::NODE, request.read_only).await;
            changed.map(|()| Response::new(pb::Empty {})).map_err(unavailable)
        };
        audited(audit, set.await)
    }

    async fn move_home(&self, request: Request<pb::MoveHomeRequest>) -> Answer<pb::Empty> {
        let pb::MoveHomeRequest { group, force } = request.get_ref();
        let audit = self.begin(&request, if *force { "put the home by force" } else { "put the home" }, group).await?;
        let moved = async { changed(self.control()?.move_home(self.named(group)?, *force).await) };
        audited(audit, moved.await)
    }

    async fn retire_group(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Empty> {
        let group = &request.get_ref().group;
        let audit = self.begin(&request, "retire all nodes", group).await?;
        let retired = async { changed(self.control()?.retire_group(self.named(group)?).await) };
        audited(audit, retired.await)
    }

    async fn list_users(&self, request: Request<pb::Empty>) -> Answer<pb::Users> {
        self.users(caller(&request)).await
    }

    async fn edit_users(&self, request: Request<pb::EditUsersRequest>) -> Answer<pb::Empty> {
        self.change_users(&caller(&request).clone(), request.into_inner().edits).await
    }

    async fn adopt_group(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Empty> {
        self.learn_users(caller(&request)).await?;
        let name = self.named(&request.get_ref().group)?;
        let action = format!("replace the users{}", in_group(name));
        let audit = self.options.guard.begin(caller(&request), Actions::UPDATE, Resource::Users, action);
        changed(audit.map_err(status_of)?.end(self.control()?.adopt_group(name).await))
    }

    async fn list_quotas(&self, request: Request<pb::Empty>) -> Answer<pb::Quotas> {
        self.quotas(caller(&request)).await
    }

    async fn set_quota(&self, request: Request<pb::Quota>) -> Answer<pb::Empty> {
        self.change_quota(&caller(&request).clone(), request.into_inner()).await
    }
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
