//! How one node answers for the whole cluster: it asks one node of each group, and the caller merges.

use std::time::Duration;

use ferrymq_control::Groups;
use ferrymq_proto::admin as pb;
use futures::future::join_all;
use tokio::time::{Instant, timeout};
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use super::Parts;
use super::answers::{Answers, is_silence};
use super::failure::no_such_group;
use super::request::{Answer, Asked};

/// Of a request or an answer between nodes.
pub(super) const MESSAGE_LEN_MAX: usize = 64 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);
/// After this, no further node of a group is tried. A node without a majority takes nearly 3 s to say so.
const PATIENCE: Duration = Duration::from_secs(5);

/// A request that is about one group, or about all.
pub(super) trait Scoped: Clone {
    fn group(&mut self) -> &mut String;
}

macro_rules! scoped {
    ($($name:ident)*) => {$(
        impl Scoped for pb::$name {
            fn group(&mut self) -> &mut String {
                &mut self.group
            }
        }
    )*};
}

scoped!(GroupRequest ListRequest NameRequest PutTopicRequest SeekRequest);
scoped!(ProduceRequest BrowseRequest FindRequest DeadLettersRequest RedriveRequest PendingRequest);

/// The way to make a call on another node.
macro_rules! there {
    ($client:ident::$call:ident) => {
        |channel, request| async {
            let client = $client::new(channel);
            client.max_decoding_message_size(super::fan_out::MESSAGE_LEN_MAX).$call(request).await
        }
    };
}
pub(super) use there;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Read,
    /// It is never repeated on another node once it may have arrived.
    Change,
}

impl Parts {
    /// The caller's rights must have been checked, since another group takes the request as a node's own.
    pub(super) async fn ask<Q: Scoped, A, H, T>(
        &self,
        effect: Effect,
        asked: &Asked<Q>,
        here: impl Fn(Q) -> H,
        there: impl Fn(Channel, Request<Q>) -> T,
    ) -> Result<Answers<A>, Status>
    where
        H: Future<Output = Result<A, Status>>,
        T: Future<Output = Answer<A>>,
    {
        self.check_lineage(asked.checked_by.as_ref())?;
        let (mut request, groups) = (asked.request.clone(), self.groups());
        let names = self.scope(request.group(), &groups, asked.is_passed_on)?;
        let limit = if effect == Effect::Read { READ_TIMEOUT } else { CHANGE_TIMEOUT };
        let (here, there, groups) = (&here, &there, &groups);
        let answers = names.into_iter().map(|name| {
            let mut request = request.clone();
            request.group().clone_from(&name);
            async move {
                let (start, mut last) = (Instant::now(), Err(self.absence(&name, groups)));
                for node in self.nodes_to_ask(&name, groups, asked.is_passed_on) {
                    let answer = match node {
                        None => timeout(limit, here(request.clone())).await,
                        Some(address) => {
                            let dialled = timeout(PATIENCE, (self.options.dial)(address)).await;
                            let Ok(Ok(channel)) = dialled else { continue };
                            let answer = timeout(limit, there(channel, self.passing_on(request.clone()))).await;
                            answer.map(|answer| answer.map(tonic::Response::into_inner).map_err(explain))
                        }
                    };
                    last = answer.unwrap_or_else(|_| Err(Status::unavailable(format!("no answer came in {limit:?}"))));
                    if effect == Effect::Change || !last.as_ref().is_err_and(is_silence) || start.elapsed() > PATIENCE {
                        break;
                    }
                }
                (name, last)
            }
        });
        Ok(Answers(join_all(Vec::from_iter(answers)).await))
    }

    /// Those that run, and those that are silent and not retired.
    pub(super) fn known_groups(&self, groups: &Groups) -> Vec<String> {
        let mut known = self.control.get().map(|control| control.expected_groups()).unwrap_or_default();
        known.extend(groups.keys().chain(&self.group).cloned());
        Vec::from_iter(known)
    }

    fn scope(&self, named: &str, groups: &Groups, is_passed_on: bool) -> Result<Vec<String>, Status> {
        if is_passed_on && named.is_empty() {
            return Err(Status::failed_precondition("this is a peer port; give --server the node's HTTP port"));
        }
        if is_passed_on && self.group.as_deref() != Some(named) {
            return Err(Status::unavailable(format!("the node at the address of group {named} belongs to another")));
        }
        let known = self.known_groups(groups);
        match named {
            "" if known.is_empty() => {
                Err(Status::unavailable("no broker group has connected to this node; check their --control"))
            }
            "" => Ok(known),
            _ if known.iter().any(|name| name == named) => Ok(vec![named.to_owned()]),
            _ => Err(no_such_group(named, &known)),
        }
    }

    /// By their peer addresses, and `None` for this node. One that is not ready is asked only if none is.
    fn nodes_to_ask<'g>(&self, name: &str, groups: &'g Groups, is_passed_on: bool) -> Vec<Option<&'g str>> {
        let is_own = self.group.as_deref() == Some(name);
        if is_passed_on {
            return vec![None];
        }
        let others = groups.get(name).into_iter().flat_map(|group| &group.nodes);
        let others = others.filter(|&(&id, _)| !is_own || id != self.node_id);
        let (ready, unready): (Vec<_>, _) = others.map(|(_, node)| node).partition(|node| node.ready);
        let others = if ready.is_empty() && !is_own { unready } else { ready };
        let mut nodes = Vec::from_iter(others.into_iter().map(|node| Some(&*node.peer_address)));
        if is_own {
            nodes.insert(if self.why_unready().is_none() { 0 } else { nodes.len() }, None);
        }
        nodes
    }

    pub(super) fn absence(&self, name: &str, groups: &Groups) -> Status {
        Status::unavailable(match groups.contains_key(name) {
            true => format!("no node of group {name} can be reached; see `ferrymq doctor`"),
            false => format!(
                "no node of group {name} is running; start them, or name another group with --group. \
                 If it is gone for good, run `ferrymq cluster retire --group {name}`"
            ),
        })
    }
}

/// Tells what the transport has made up from what the other node has said.
fn explain(status: Status) -> Status {
    match status.code() {
        Code::Unimplemented => Status::unavailable("the node runs an older release, or is starting; upgrade it"),
        Code::Unknown | Code::Internal | Code::Cancelled | Code::DeadlineExceeded => {
            Status::unavailable(format!("the connection to the node has broken: {}", status.message()))
        }
        code => Status::new(code, status.message()),
    }
}
