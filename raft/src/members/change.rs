//! What an operator can ask of the leader. Asking again for what is already so succeeds.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::change::Kind;
use futures::future::join_all;
use openraft::ChangeMembers;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Code, Status};

use super::commit;
use super::plan::{Step, replicas_of};
use crate::codec::{by_replica, required};
use crate::consensus::{Core, LAG_MAX};
use crate::greetings::Greeter;
use crate::leadership::Leadership;
use crate::peers::Lane;
use crate::types::{Member, Membership, is_voter};
use crate::{NodeId, ReplicaId, failover, peer_endpoint};

const NODES_MAX: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Add {
        node: NodeId,
        address: String,
        non_voter: bool,
    },
    Promote(NodeId),
    Remove(NodeId),
    /// Passes leadership to that node, or to any other.
    Lead(Option<NodeId>),
    /// Has every member go by its wall clock as it is. With `may_rewind`, the next entry brings applied time back to
    /// the clocks if it is ahead of them.
    ConfirmClock {
        may_rewind: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("{0}")]
    Refused(String),
    /// The change may or may not take effect.
    #[error("the group cannot make the change now: {0}")]
    Unavailable(String),
}

impl From<ChangeError> for Status {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(cause) => Self::invalid_argument(cause),
            ChangeError::Unavailable(cause) => Self::unavailable(cause),
        }
    }
}

impl From<Status> for ChangeError {
    fn from(status: Status) -> Self {
        let cause = status.message().to_owned();
        if status.code() == Code::InvalidArgument { Self::Refused(cause) } else { Self::Unavailable(cause) }
    }
}

impl From<Change> for pb::Change {
    fn from(change: Change) -> Self {
        let (node_id, kind) = match change {
            Change::Add { node, address, non_voter } => (node, Kind::Add(pb::change::Add { address, non_voter })),
            Change::Promote(node) => (node, Kind::Promote(pb::Empty {})),
            Change::Remove(node) => (node, Kind::Remove(pb::Empty {})),
            Change::Lead(node) => (node.unwrap_or(0), Kind::Lead(pb::Empty {})),
            Change::ConfirmClock { may_rewind } => (0, Kind::ConfirmClock(pb::change::ConfirmClock { may_rewind })),
        };
        Self { node_id, kind: Some(kind) }
    }
}

impl TryFrom<pb::Change> for Change {
    type Error = Status;

    fn try_from(pb::Change { node_id: node, kind }: pb::Change) -> Result<Self, Status> {
        Ok(match required(kind, "kind of change")? {
            Kind::Add(pb::change::Add { address, non_voter }) => Self::Add { node, address, non_voter },
            Kind::Promote(_) => Self::Promote(node),
            Kind::Remove(_) => Self::Remove(node),
            Kind::Lead(_) => Self::Lead((node != 0).then_some(node)),
            Kind::ConfirmClock(pb::change::ConfirmClock { may_rewind }) => Self::ConfirmClock { may_rewind },
        })
    }
}

fn refused<T>(cause: String) -> Result<T, ChangeError> {
    Err(ChangeError::Refused(cause))
}

/// Takes the change to whoever leads, and tries again through elections and other changes.
pub(crate) async fn request(core: &Core, greeter: &Greeter, change: Change) -> Result<(), ChangeError> {
    let deadline = Instant::now() + PATIENCE;
    let mut obstacle = ChangeError::Unavailable("it has no leader".to_owned());
    loop {
        let attempt = async {
            let leadership = Leadership::next(&core.raft).await;
            if leadership.is_own(&core.raft) {
                return perform(core, greeter, change.clone()).await;
            }
            let mut leader = leadership.client(&core.peers, Lane::Control)?;
            let answer = leader.manage(pb::Change::from(change.clone())).await.map(drop);
            answer.map_err(|status| match status.code() {
                Code::InvalidArgument | Code::Unavailable => status.into(),
                _ => ChangeError::Unavailable(format!("it has no leader in reach: {}", status.message())),
            })
        };
        match timeout_at(deadline, attempt).await {
            Ok(Err(cause @ ChangeError::Unavailable(_))) => obstacle = cause,
            Ok(result) => return result,
            Err(_) => return Err(obstacle),
        }
        sleep(RETRY_PAUSE).await;
        if Instant::now() >= deadline {
            return Err(obstacle);
        }
    }
}

/// Makes the change on this node, which must be the leader.
pub(crate) async fn perform(core: &Core, greeter: &Greeter, change: Change) -> Result<(), ChangeError> {
    let unavailable = |cause: &str| Err(ChangeError::Unavailable(cause.to_owned()));
    if !core.raft.is_leader() || core.barrier.pass(core.peers.options.hold).await.is_err() {
        return unavailable("it has no leader with a majority");
    }
    let (latest, committed) = core.memberships();
    let membership = latest.membership();
    if latest.log_id() != committed.log_id() || membership.get_joint_config().len() > 1 {
        return unavailable("another change is under way");
    }
    let step = match change {
        Change::Add { node, address, non_voter } => add(membership, node, address, non_voter)?,
        Change::Promote(node) => promote(membership, node)?,
        Change::Remove(node) => {
            let step = remove(core, greeter, membership, node).await?;
            if node == core.peers.options.node_id {
                failover::hand_over(core).await;
                return unavailable("the leader must hand over before it is removed");
            }
            step
        }
        Change::Lead(node) => return lead(core, membership, node).await,
        Change::ConfirmClock { may_rewind } => {
            confirm_clock(core, membership, may_rewind).await;
            None
        }
    };
    match step {
        Some(step) => commit(core, &latest, step).await,
        None => Ok(()),
    }
}

fn add(membership: &Membership, node: NodeId, address: String, non_voter: bool) -> Result<Option<Step>, ChangeError> {
    if node == 0 || !peer_endpoint(&address).is_ok_and(|endpoint| endpoint.uri().port().is_some()) {
        return refused(format!("a member needs a node id of 1 or more and a HOST:PORT, not {node} and {address:?}"));
    }
    let mut members = membership.nodes().map(|(_, member)| member);
    match members.find(|member| member.node_id == node || member.address == address) {
        Some(known) if (known.node_id, &known.address, known.non_voter) == (node, &address, non_voter) => Ok(None),
        Some(Member { node_id, address, non_voter, .. }) => {
            let role = if *non_voter { "a non-voter" } else { "a member" };
            refused(format!("node {node_id} is already {role}, at {address}"))
        }
        None if membership.nodes().count() >= NODES_MAX => refused(format!("a group has at most {NODES_MAX} members")),
        None => {
            let summary = format!("node {node} at {address} has been added");
            let member = Member { replica: rand::random(), node_id: node, address, non_voter, ..Member::default() };
            Ok(Some(Step { change: ChangeMembers::AddNodes(by_replica([member])), summary }))
        }
    }
}

fn known(membership: &Membership, node: NodeId) -> Result<BTreeSet<ReplicaId>, ChangeError> {
    let replicas = replicas_of(membership, node);
    if replicas.is_empty() { refused(format!("node {node} is not a member of the group")) } else { Ok(replicas) }
}

fn promote(membership: &Membership, node: NodeId) -> Result<Option<Step>, ChangeError> {
    known(membership, node)?;
    let mut replicas = membership.nodes().filter(|(_, member)| member.node_id == node && member.non_voter);
    Ok(replicas.next().map(|(&replica, member)| Step {
        change: ChangeMembers::SetNodes([(replica, Member { non_voter: false, ..member.clone() })].into()),
        summary: format!("node {node} is to be a voter"),
    }))
}

async fn remove(
    core: &Core,
    greeter: &Greeter,
    membership: &Membership,
    node: NodeId,
) -> Result<Option<Step>, ChangeError> {
    let (voters, learners): (BTreeSet<_>, _) =
        replicas_of(membership, node).into_iter().partition(|&replica| is_voter(membership, replica));
    if voters.is_empty() && learners.is_empty() {
        return Ok(None);
    }
    let left = Vec::from_iter(membership.voter_ids().filter(|voter| !voters.contains(voter)));
    // A voter that was heard a moment ago may be dead by now, and the change could then never be undone.
    let asked = Instant::now();
    greeter.greet_all().await;
    let reports = core.peers.reports();
    let has_answered = |voter| reports.last(voter).is_some_and(|peer| peer.at >= asked && peer.report.caught_up);
    let up = left.iter().filter(|&&voter| voter == *core.raft.node_id() || has_answered(voter)).count();
    let count = left.len();
    if count == 0 {
        return refused(format!("node {node} is the only voter"));
    }
    if up <= count / 2 {
        return refused(format!("without node {node}, only {up} of {count} voters would be up, which is no majority"));
    }
    let change = ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::RemoveVoters(voters)]);
    Ok(Some(Step { change, summary: format!("node {node} has been removed") }))
}

/// Has every member accept its clock's jump. One that does not answer keeps the jump held back until the log's time
/// agrees with it.
async fn confirm_clock(core: &Core, membership: &Membership, may_rewind: bool) {
    let clocks = &core.peers.clocks;
    clocks.accept_jump();
    let others = membership.nodes().filter(|(replica, _)| *replica != core.raft.node_id());
    let calls = others.map(async |(&replica, member)| {
        let call = async { core.peers.client(replica, member, Lane::Control)?.accept_clock(pb::Empty {}).await };
        match timeout(ANSWER_TIMEOUT, call).await {
            Ok(Ok(answer)) => clocks.record(replica, answer.into_inner().millis),
            _ => clocks.forget(replica),
        }
    });
    join_all(Vec::from_iter(calls)).await;
    if may_rewind && clocks.lead_millis() > 0 {
        clocks.rewind();
    }
}

async fn lead(core: &Core, membership: &Membership, node: Option<NodeId>) -> Result<(), ChangeError> {
    let Some(node) = node else {
        let is_done = failover::hand_over(core).await;
        return if is_done { Ok(()) } else { refused("no other voter is in reach and fit to lead".to_owned()) };
    };
    let Some(voter) = known(membership, node)?.into_iter().find(|&replica| is_voter(membership, replica)) else {
        return refused(format!("node {node} is not a voter"));
    };
    if voter == *core.raft.node_id() {
        return Ok(());
    }
    if !failover::can_take_over(core, voter) {
        return Err(ChangeError::Unavailable(format!(
            "node {node} is out of reach, is stopping or has a disk that hangs"
        )));
    }
    if failover::is_too_slow(core, voter) {
        return refused(format!("node {node} has a slow disk, and would hand leadership back; see `ferrymq doctor`"));
    }
    // A leader that is handing over takes no write until its successor has caught up.
    if core.lags().get(&voter.0).is_none_or(|&lag| lag > LAG_MAX) {
        return Err(ChangeError::Unavailable(format!("node {node} is still catching up")));
    }
    failover::hand_over_to(core, voter).await;
    match Leadership::current(&core.raft) {
        Some(leadership) if leadership.id.node_id == voter => Ok(()),
        _ => Err(ChangeError::Unavailable(format!("node {node} has not taken over"))),
    }
}
