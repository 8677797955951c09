//! One group under faults. Faults overlap, so each call here takes a node in whatever state it is.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrymq_proto::admin::admin_client::AdminClient;
use ferrymq_proto::admin::{AddMemberRequest, GroupRequest, Member, MemberRequest};
use ferrymq_tests::{Cluster, HTTP_PORT, NodeId, PEER_PORT, wait};
use parking_lot::Mutex;
use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use tonic::Status;
use tonic::transport::Channel;

use super::{Disk, within};
use crate::client::{RUNTIME, connect};

pub struct Group {
    pub cluster: Cluster,
    /// The nodes' own disks, which exist only inside the test's namespaces.
    disks: Vec<Disk>,
    /// The nodes that have been ended, or given a reason to end.
    excused: Mutex<BTreeSet<NodeId>>,
    /// The nodes that an operator has tried to remove, and wants back.
    removed: Mutex<BTreeSet<NodeId>>,
    crashes: Mutex<Vec<String>>,
}

impl Group {
    pub(super) fn new(cluster: Cluster, disks: Vec<Disk>) -> Self {
        let (excused, removed, crashes) = Default::default();
        Self { cluster, disks, excused, removed, crashes }
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.cluster.nodes()
    }

    pub fn disk(&self, node: NodeId) -> &Disk {
        &self.disks[node - 1]
    }

    /// Sends the signal, and returns the nodes that were running.
    pub fn signal(&self, nodes: &[NodeId], signal: Signal) -> Vec<NodeId> {
        let pids = Vec::from_iter(nodes.iter().filter_map(|&node| Some((node, self.cluster.pid(node)?))));
        let reaches = |pid: u32| Pid::from_raw(pid.cast_signed()).is_some_and(|pid| kill_process(pid, signal).is_ok());
        pids.into_iter().filter(|&(_, pid)| reaches(pid)).map(|(node, _)| node).collect()
    }

    /// Until they are next started, it is no crash if these nodes end.
    pub fn excuse(&self, nodes: &[NodeId]) {
        self.note_crashes();
        self.excused.lock().extend(nodes);
    }

    /// Ends the nodes with the signal, and returns those that were running.
    pub fn end(&self, nodes: &[NodeId], signal: Signal) -> Vec<NodeId> {
        self.excuse(nodes);
        let ended = self.signal(nodes, signal);
        self.wait_for_end(nodes);
        ended
    }

    pub fn wait_for_end(&self, nodes: &[NodeId]) {
        wait::until(&format!("nodes {nodes:?} to end"), || nodes.iter().all(|&node| self.cluster.pid(node).is_none()));
    }

    /// Starts those of the nodes that are not running.
    pub fn start(&self, nodes: &[NodeId]) {
        self.note_crashes();
        for &node in nodes.iter().filter(|&&node| self.cluster.pid(node).is_none()) {
            self.cluster.restart(&[node]);
            self.excused.lock().remove(&node);
        }
    }

    fn note_crashes(&self) {
        for node in self.nodes() {
            if self.cluster.pid(node).is_none() && self.excused.lock().insert(node) {
                let log = self.cluster.log(node);
                let last = log.lines().last().unwrap_or_default();
                self.crashes.lock().push(format!("{} has ended by itself: {last}", self.name_of(node)));
            }
        }
    }

    /// The nodes that have ended without a reason, or with a panic.
    pub fn crashes(&self) -> Vec<String> {
        self.note_crashes();
        let mut crashes = self.crashes.lock().clone();
        for node in self.nodes() {
            if let Some((_, rest)) = self.cluster.log(node).split_once("panicked at ") {
                let words = Vec::from_iter(rest.lines().take(2)).join(" ");
                crashes.push(format!("{} has panicked at {words}", self.name_of(node)));
            }
        }
        crashes
    }

    pub fn name_of(&self, node: NodeId) -> String {
        format!("node {node} of {}", self.cluster.group())
    }

    /// The one with the highest term, of those that say that they lead.
    pub fn leader(&self) -> Option<NodeId> {
        let claim = |node| self.cluster.health(node).filter(|health| health.leader).map(|health| (health.term, node));
        self.nodes().into_iter().filter_map(claim).max().map(|(_, node)| node)
    }

    pub fn term(&self) -> u64 {
        self.nodes().into_iter().filter_map(|node| self.cluster.health(node)).map(|it| it.term).max().unwrap_or(0)
    }

    pub fn is_ready(&self, node: NodeId) -> bool {
        self.cluster.health(node).is_some_and(|health| health.ready)
    }

    pub fn applied(&self, node: NodeId) -> Option<u64> {
        self.cluster.health(node)?.applied_index
    }

    /// Calls the admin API of any ready node.
    pub fn call<T>(&self, call: impl AsyncFnOnce(Channel) -> tonic::Result<tonic::Response<T>>) -> tonic::Result<T> {
        let mut nodes = self.nodes();
        nodes.shuffle(&mut rand::rng());
        let node = nodes.into_iter().find(|&node| self.is_ready(node));
        let ip = self.cluster.ip(node.ok_or_else(|| Status::unavailable("no node is ready"))?);
        let channel = connect(ip, HTTP_PORT).map_err(|status| Status::unavailable(format!("{status:?}")))?;
        RUNTIME.block_on(call(channel)).map(tonic::Response::into_inner)
    }

    fn admin<T>(
        &self,
        call: impl AsyncFnOnce(AdminClient<Channel>) -> tonic::Result<tonic::Response<T>>,
    ) -> Result<T, String> {
        self.call(async |channel| call(AdminClient::new(channel)).await).map_err(|status| status.message().to_owned())
    }

    pub fn has_nothing_pending(&self) -> bool {
        let backlog = self.admin(async |mut admin| admin.describe_backlog(GroupRequest::default()).await);
        backlog.is_ok_and(|backlog| backlog.timers + backlog.open_transactions == 0)
    }

    pub fn transfer(&self, node: NodeId) -> Result<(), String> {
        self.admin(async |mut admin| admin.transfer_leadership(about(node)).await).map(drop)
    }

    /// Returns how far the group's time was brought back, in milliseconds.
    pub fn confirm_clock(&self) -> Result<u64, String> {
        self.admin(async |mut admin| admin.confirm_clock(GroupRequest::default()).await).map(|it| it.rewound_millis)
    }

    /// Removes a member, which [`Self::wait_until_whole`] adds again.
    pub fn remove(&self, node: NodeId) -> Result<(), String> {
        self.removed.lock().insert(node);
        self.admin(async |mut admin| admin.remove_member(about(node)).await).map(drop)
    }

    pub fn add(&self, node: NodeId, non_voter: bool) -> bool {
        let address = format!("{}:{PEER_PORT}", self.cluster.ip(node));
        let request = AddMemberRequest { node_id: node as u32, address, non_voter, ..Default::default() };
        self.admin(async |mut admin| admin.add_member(request).await).is_ok()
    }

    /// Waits until every node is a ready voter, and does what an operator and a service manager would: it starts
    /// nodes that are down, and adds those that were removed. The error says what is still wrong.
    pub fn wait_until_whole(&self, patience: Duration) -> Result<(), String> {
        let mut result = Ok(());
        within(patience, || {
            self.start(&self.nodes());
            result = self.step_towards_whole();
            result.is_ok()
        });
        result.map_err(|trouble| format!("{}: {trouble}", self.cluster.group()))
    }

    fn step_towards_whole(&self) -> Result<(), String> {
        let described = self.admin(async |mut admin| admin.describe_group(GroupRequest::default()).await);
        let mut troubles = Vec::from_iter(described.as_ref().err().cloned());
        for node in self.nodes() {
            let members = described.iter().flat_map(|group| &group.members);
            let seats = Vec::from_iter(members.filter(|member| member.node_id == node as u32));
            let is_wanted_back = described.is_ok() && self.removed.lock().contains(&node);
            match &seats[..] {
                [] if is_wanted_back => _ = self.add(node, false),
                [Member { role, .. }] if is_wanted_back && role == "non-voter" => {
                    _ = self.admin(async |mut admin| admin.promote_member(about(node)).await);
                }
                _ => {}
            }
            let is_seated = |it: &Member| it.ready && !it.disk_full && matches!(&*it.role, "leader" | "voter");
            match self.cluster.health(node) {
                Some(health) if health.ready && matches!(seats[..], [seat] if is_seated(seat)) => {}
                Some(health) if health.ready => troubles.push(format!("node {node} is listed as {seats:?}")),
                Some(health) => troubles.push(format!("node {node}: {}", health.reason.unwrap_or_default())),
                None => troubles.push(format!("node {node} does not answer")),
            }
        }
        if troubles.is_empty() { Ok(()) } else { Err(troubles.join("; ")) }
    }
}

fn about(node: NodeId) -> MemberRequest {
    MemberRequest { node_id: node as u32, ..Default::default() }
}
