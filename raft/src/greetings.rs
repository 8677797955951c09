//! Members tell each other how they are, every second and whenever that changes. It works without Raft, so it is
//! also how a new replica asks to be let in, and how one that has moved is found.
//!
//! A peer's report is kept only after it has been checked for another incarnation, for proof that this disk is an older
//! copy, and for new skips. A node that has restarted exchanges no Raft messages with a peer whose report it lacks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::ReplicaId;
use crate::health::Health;
use crate::peers::{Lane, Peers};
use crate::reports::{Peer, Reports};
use crate::skips::PendingSkips;

pub(crate) const INTERVAL: Duration = Duration::from_secs(1);
/// The interval while this node waits for the others to let it start.
const EAGER_INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_MIN: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(1);
const NO_ANSWER: &str = "no answer";
/// The most replicas whose reports are kept.
const REMEMBERED_MAX: usize = 64;

pub(crate) struct Greeter {
    pub peers: Arc<Peers>,
    pub health: Arc<Health>,
    pub pending_skips: PendingSkips,
    /// The charter of a group that has called this node before it had one, with the other members' addresses.
    pub invitation: Mutex<Option<(pb::Charter, Vec<String>)>>,
}

impl Greeter {
    pub fn new(health: Arc<Health>) -> Self {
        Self { peers: health.peers.clone(), health, pending_skips: Default::default(), invitation: Mutex::default() }
    }

    /// Takes in a greeting, or the answer to one that went to `reached_at`.
    pub fn hear(&self, mut report: pb::Report, reached_at: Option<String>) {
        let (own, Some(identity)) = (self.peers.disk.identity.get(), report.identity.take()) else { return };
        let Some(theirs) = &identity.charter else { return };
        let Some(ours) = &own.charter else { return self.note_invitation(&own, identity, report) };
        if theirs.incarnation != ours.incarnation {
            let met = self.health.incarnations.meet(&self.peers, ours, &identity, reached_at.is_some());
            return met.unwrap_or_else(|error| _ = self.health.lifecycle.stop(error));
        }
        if identity.replica == own.replica {
            return;
        }
        self.health.rollback.note_progress(&identity, &report, &self.peers.membership.lock());
        // The node is about to start again, and must have no dealings with this peer until then.
        if !self.health.rollback.check_own_disk(&own, &identity, &report) || !self.pending_skips.check(&own, &identity)
        {
            return;
        }
        self.peers.change_reports(|Reports(peers)| {
            let replica = ReplicaId(identity.replica);
            let (last, at) = (peers.get(&replica), Instant::now());
            let answered = last.filter(|_| reached_at.is_none()).map_or(at, |last| last.answered);
            let reached_at = reached_at.or_else(|| last?.reached_at.clone());
            peers.insert(replica, Peer { identity, report, at, answered, reached_at });
            if peers.len() > REMEMBERED_MAX {
                let oldest = peers.values().map(|peer| peer.at).min();
                peers.retain(|_, peer| Some(peer.at) != oldest);
            }
        });
        self.health.update_group_view();
    }

    /// Remembers a calling group that has this node as a member, since it need not be in this node's `--peers`.
    fn note_invitation(&self, own: &pb::Identity, caller: pb::Identity, report: pb::Report) {
        let members = report.membership.unwrap_or_default().members;
        let (own_entries, others): (Vec<_>, _) = members.into_iter().partition(|member| member.node_id == own.node_id);
        if !own_entries.is_empty() && (&caller.cluster, &caller.group) == (&own.cluster, &own.group) {
            let others = others.into_iter().map(|member| member.address).collect();
            *self.invitation.lock() = caller.charter.map(|charter| (charter, others));
        }
    }

    pub async fn greet(&self, address: String) -> Result<pb::Report, String> {
        let call = async {
            let mut client = self.peers.client_at(address.clone(), ReplicaId::default(), Lane::Control)?;
            client.greet(self.health.report()).await
        };
        let answer = timeout(TIMEOUT, call).await.map_err(|_| NO_ANSWER.to_owned())?;
        let report = answer.map_err(|status| status.message().to_owned())?.into_inner();
        self.hear(report.clone(), Some(address));
        Ok(report)
    }

    /// Asks the members how they are, and waits a short while for their answers. Returns the addresses at which the
    /// call has failed, rather than taken too long.
    pub async fn greet_all(&self) -> Vec<String> {
        let greetings = self.peers.all_addresses().into_iter().map(|address| async {
            self.greet(address.clone()).await.is_err_and(|cause| cause != NO_ANSWER).then_some(address)
        });
        join_all(greetings).await.into_iter().flatten().collect()
    }

    /// Greets every member regularly. No greeting waits for another, so a silent peer delays no news to the others.
    pub async fn run(&self) -> Infallible {
        let mut greetings = FuturesUnordered::new();
        loop {
            let addresses = self.peers.all_addresses();
            self.peers.keep_channels(&addresses);
            self.health.update_group_view();
            greetings.extend(addresses.into_iter().map(|address| self.greet(address)));
            let interval = if self.health.core().is_some() { INTERVAL } else { EAGER_INTERVAL };
            let next = async {
                sleep(PAUSE_MIN).await;
                _ = timeout(interval, self.peers.greeting_due.notified()).await;
            };
            let answers = async {
                while greetings.next().await.is_some() {}
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = next => {}
                () = answers => {}
            }
        }
    }
}
