//! How one node answers for the whole cluster: one node of each broker group computes that group's part.
//!
//! A call to another group is forwarded as the same RPC. The handler runs there too, finds that the call is forwarded,
//! and computes only its own part. A read that finds a node unavailable tries the group's next one. A change is never
//! repeated once it may have arrived.

mod results;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_control::Groups;
use ferrymq_model::Excerpt;
use ferrymq_proto::admin::{GroupScoped, Rpc};
use futures::TryFutureExt;
use futures::future::join_all;
use prost::Message;
use tokio::time::{Instant, timeout};
use tonic::{Code, Request, Status};

pub use self::results::GroupResults;
use self::results::is_unavailable;
use crate::call::Call;
use crate::error::{Failure, unavailable};
use crate::forwarding::{self, FOREIGN_USERS};
use crate::local_node::LocalNode;

/// The most bytes of an answer from another node.
const ANSWER_LEN_MAX: usize = 64 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than a group tries a change of its members for.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);
/// After this time, no further node of a group is tried. A node without a majority takes nearly 3 s to say so.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Change,
}

#[derive(Clone)]
pub struct FanOut {
    node: Arc<LocalNode>,
}

impl FanOut {
    pub fn new(node: Arc<LocalNode>) -> Self {
        Self { node }
    }

    /// Asks the group that the request names, or else every group. `part` computes this node's answer for its own
    /// group, from a request that names that group.
    pub async fn ask<Q: GroupScoped, A: Message + Default + 'static, F: Future<Output = Result<A, Failure>>>(
        &self,
        effect: Effect,
        call: &Call<Q>,
        rpc: Rpc<Q, A>,
        part: impl Fn(Arc<LocalNode>, Q) -> F,
    ) -> Result<GroupResults<A>, Status> {
        self.check_lineage(call)?;
        let limit = if effect == Effect::Read { READ_TIMEOUT } else { CHANGE_TIMEOUT };
        let (rpc, part, running, dial) = (&rpc, &part, &self.node.running_groups(), &self.node.options.dial);
        let names = self.scope(call.request.group(), running, call.is_forwarded)?;
        let results = names.into_iter().map(|name| async move {
            let mut request = call.request.clone();
            request.group_mut().clone_from(&name);
            let (start, mut last) = (Instant::now(), Err(unreachable(&name, running)));
            for address in self.nodes_to_ask(&name, running, call.is_forwarded) {
                let answer = match address {
                    None => timeout(limit, part(self.node.clone(), request.clone()).map_err(|it| it.0)).await,
                    Some(address) => {
                        let Ok(Ok(channel)) = timeout(RETRY_PERIOD, dial(address)).await else { continue };
                        let answer = rpc.call(channel, self.forwarded(request.clone()), ANSWER_LEN_MAX);
                        timeout(limit, answer).await.map(|answer| answer.map_err(explain))
                    }
                };
                last = answer.unwrap_or_else(|_| Err(unavailable(format!("no answer came in {limit:?}"))));
                let may_repeat = effect == Effect::Read && last.as_ref().is_err_and(is_unavailable);
                if !may_repeat || start.elapsed() > RETRY_PERIOD {
                    break;
                }
            }
            (name, last)
        });
        Ok(GroupResults(join_all(Vec::from_iter(results)).await))
    }

    /// Asks the one group that the request names, or else the node's own, for which `local` gives the answer. This is
    /// for calls about a group's members, which any one node that can be reached takes, ready or not.
    pub async fn ask_one<Q: GroupScoped, A: Message + Default + 'static>(
        &self,
        call: &Call<Q>,
        rpc: Rpc<Q, A>,
        local: impl Future<Output = Result<A, Status>>,
    ) -> Result<A, Status> {
        self.check_lineage(call)?;
        let name = self.node.named_or_own(call.request.group())?;
        if self.node.is_in(name) {
            return local.await;
        }
        let running = self.node.control()?.groups();
        self.scope(name, &running, false)?;
        let mut nodes = Vec::from_iter(running.get(name).into_iter().flat_map(|group| group.nodes.values()));
        nodes.sort_by_key(|node| !node.ready);
        for node in nodes {
            if let Ok(channel) = (self.node.options.dial)(&node.peer_address).await {
                let mut request = self.forwarded(call.request.clone());
                // Without the name, the request goes no further.
                request.get_mut().group_mut().clear();
                request.set_timeout(CHANGE_TIMEOUT);
                return rpc.call(channel, request, ANSWER_LEN_MAX).await;
            }
        }
        Err(unreachable(name, &running))
    }

    fn forwarded<Q>(&self, request: Q) -> Request<Q> {
        forwarding::request(request, self.node.control.get().map(|control| control.document().heading()))
    }

    /// Refuses a forwarded call whose caller was checked against users that are not this group's.
    fn check_lineage<Q>(&self, call: &Call<Q>) -> Result<(), Status> {
        match call.checked_by.as_ref().zip(self.node.control.get()) {
            Some((theirs, control)) if !control.document().heading().is_akin(theirs) => Err(unavailable(FOREIGN_USERS)),
            _ => Ok(()),
        }
    }

    /// The names of the groups to ask.
    fn scope(&self, named: &str, running: &Groups, is_forwarded: bool) -> Result<Vec<String>, Status> {
        if is_forwarded && named.is_empty() {
            return Err(Status::failed_precondition("this is a peer port; give --server the node's HTTP port"));
        }
        if is_forwarded && !self.node.is_in(named) {
            return Err(unavailable(format!("the node at the address of group {named} belongs to another")));
        }
        let known = self.node.known_groups(running);
        match named {
            "" if known.is_empty() => {
                Err(unavailable("no broker group has connected to this node; check their --control"))
            }
            "" => Ok(known),
            _ if known.iter().any(|name| name == named) => Ok(vec![named.to_owned()]),
            _ => {
                let (name, known) = (Excerpt::from(named).to_string(), known.join(", "));
                let name = name.trim_matches('"');
                Err(Status::invalid_argument(format!("there is no group {name}; this node knows of: {known}")))
            }
        }
    }

    /// The peer addresses of the nodes to try in turn, with `None` for this node. Another node that is not ready is
    /// asked only if none in its group is.
    fn nodes_to_ask<'g>(&self, name: &str, running: &'g Groups, is_forwarded: bool) -> Vec<Option<&'g str>> {
        if is_forwarded {
            return vec![None];
        }
        let is_own = self.node.is_in(name);
        let others = running.get(name).into_iter().flat_map(|group| &group.nodes);
        let others = others.filter(|&(&id, _)| !is_own || id != self.node.options.node_id);
        let (ready, unready): (Vec<_>, _) = others.map(|(_, node)| node).partition(|node| node.ready);
        let others = if ready.is_empty() && !is_own { unready } else { ready };
        let mut nodes = Vec::from_iter(others.into_iter().map(|node| Some(&*node.peer_address)));
        if is_own {
            nodes.insert(if self.node.why_unready().is_none() { 0 } else { nodes.len() }, None);
        }
        nodes
    }
}

fn unreachable(name: &str, running: &Groups) -> Status {
    unavailable(match running.contains_key(name) {
        true => format!("no node of group {name} can be reached; see `ferrymq doctor`"),
        false => format!(
            "no node of group {name} is running; start them, or name another group with --group. \
             If it is gone for good, run `ferrymq cluster retire --group {name}`"
        ),
    })
}

/// Turns a failure of the transport into UNAVAILABLE, and passes on what the other node has said itself.
fn explain(status: Status) -> Status {
    match status.code() {
        Code::Unimplemented => unavailable("the node runs an older release, or is starting; upgrade it"),
        Code::Unknown | Code::Internal | Code::Cancelled | Code::DeadlineExceeded => {
            unavailable(format!("the connection to the node has broken: {}", status.message()))
        }
        code => Status::new(code, status.message()),
    }
}
