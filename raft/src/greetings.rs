//! Members tell each other how they are, every second and whenever that changes. It works without Raft, so it is
//! also how a new replica asks to be let in, and how one that has moved is found.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};

use crate::codec::{decode_membership, encode_membership};
use crate::peers::Lane;
use crate::{GroupSpace, LocalMember, ReplicaId, room};

pub(crate) const INTERVAL: Duration = Duration::from_secs(1);
/// While this node waits for the others to let it start.
const EAGER_INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_MIN: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(1);
/// A replica that has been silent for this long is taken to be down.
pub(crate) const FRESH: Duration = Duration::from_millis(2500);
pub(crate) const NO_ANSWER: &str = "no answer";
const REMEMBERED_MAX: usize = 64;

#[derive(Clone)]
pub(crate) struct Peer {
    pub identity: pb::Identity,
    pub report: pb::Report,
    pub at: Instant,
    /// When it last answered a greeting, or else was first heard.
    pub answered: Instant,
    /// Where it last answered a greeting.
    pub reached_at: Option<String>,
}

impl Peer {
    pub fn replica(&self) -> ReplicaId {
        ReplicaId(self.identity.replica)
    }

    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < FRESH
    }
}

/// The last report of each replica of this group.
#[derive(Clone, Default)]
pub(crate) struct Heard(pub BTreeMap<ReplicaId, Peer>);

impl Heard {
    pub fn last(&self, replica: ReplicaId) -> Option<&Peer> {
        self.0.get(&replica)
    }

    pub fn fresh(&self) -> impl Iterator<Item = &Peer> {
        self.0.values().filter(|peer| peer.is_fresh())
    }

    /// Another node that leads, and has a majority.
    pub fn leader(&self) -> Option<&Peer> {
        self.fresh().filter(|peer| peer.report.leads && peer.report.caught_up).max_by_key(|peer| peer.report.log_end)
    }
}

impl LocalMember {
    pub(crate) fn report(&self) -> pb::Report {
        let (disk, entries) = (self.disk(), self.disk().log.range());
        let mut report = pb::Report {
            identity: Some(disk.identity.get()),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            level: self.options.level,
            unfit: self.is_unfit(),
            sync_millis: Some(disk.volume.syncs.usual().as_millis() as u64),
            latest_sync_millis: disk.volume.syncs.latest().max(disk.volume.stall()).as_millis() as u64,
            disk_full: disk.volume.is_full(),
            free_len: disk.volume.free_len(),
            total_len: disk.volume.total_len(),
            room: disk.volume.room().into(),
            log_len_max: self.usage().log_len_max,
            settings: self.options.settings.clone(),
            held_floor: self.held_floor.lock().clone(),
            clock_millis: Some(self.peers.clocks.own_millis()),
            jump: self
                .peers
                .clocks
                .jump()
                .map(|it| pb::report::Jump { millis: it.millis, left_millis: it.left.as_millis() as u64 }),
            damaged: self.mender.counts().0,
            log_start: entries.start,
            log_end: entries.end,
            progress: self.progress(),
            trouble: self.trouble().unwrap_or_default(),
            run: Some(disk.run),
            voted_term: disk.voted_term.load(Ordering::Relaxed),
            witnessed: Some(self.witness.seen()),
            ..Default::default()
        };
        let Some(core) = self.core() else { return report };
        let status = *core.status.borrow();
        (report.caught_up, report.ready) = (status.caught_up, status.in_touch && !self.is_retiring());
        report.leads = status.leader.is_some() && core.raft.is_leader();
        report.applied_end = Some(*core.applier.applied_end().borrow());
        let committed = core.raft.server_metrics().borrow_watched().committed_membership_config.clone();
        report.membership = Some(encode_membership(committed.membership()));
        report.membership_index = committed.log_id().map_or(0, |id| id.index);
        let metrics = core.raft.data_metrics().borrow_watched().clone();
        let lag = |matched: Option<_>| metrics.last_log.next_index().saturating_sub(matched.next_index());
        report.lags = metrics.replication.iter().flatten().map(|(id, &matched)| (id.0, lag(matched))).collect();
        report
    }

    /// This node, as the others hear it.
    pub(crate) fn own_peer(&self) -> Peer {
        let (mut report, at) = (self.report(), Instant::now());
        Peer { identity: report.identity.take().unwrap_or_default(), report, at, answered: at, reached_at: None }
    }

    /// Takes in a greeting, or the answer to one that went to `reached_at`.
    pub(crate) fn hear(&self, mut report: pb::Report, reached_at: Option<String>) {
        let (own, Some(identity)) = (self.disk().identity.get(), report.identity.take()) else { return };
        let Some(theirs) = &identity.charter else { return };
        let Some(ours) = &own.charter else { return self.note_claim(&own, identity, report) };
        if theirs.incarnation != ours.incarnation {
            return self.meet_rival(ours, &identity, reached_at.is_some());
        }
        if identity.replica == own.replica {
            return;
        }
        self.note_progress(&identity, &report);
        // The node is about to start again, and must have no dealings with this peer until then.
        if !self.stands_up_to(&own, &identity, &report) || !self.knows_skips_of(&own, &identity) {
            return;
        }
        self.peers.change_heard(|Heard(peers)| {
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
        self.take_stock();
    }

    /// A group that has a seat for this empty disk need not be in its `--peers`.
    fn note_claim(&self, own: &pb::Identity, caller: pb::Identity, report: pb::Report) {
        let members = report.membership.unwrap_or_default().members;
        let (seats, others): (Vec<_>, _) = members.into_iter().partition(|member| member.node_id == own.node_id);
        if !seats.is_empty() && (&caller.cluster, &caller.group) == (&own.cluster, &own.group) {
            let others = others.into_iter().map(|member| member.address).collect();
            *self.claim.lock() = caller.charter.map(|charter| (charter, others));
        }
    }

    /// Draws the conclusions from what has been heard.
    pub(crate) fn take_stock(&self) {
        // The lock comes first, so that no older conclusion replaces a newer one.
        let (peers, mut membership) = (&self.peers, self.peers.membership.lock());
        let heard = peers.heard();
        let newest = heard.fresh().max_by_key(|peer| peer.report.membership_index);
        if self.core().is_none()
            && let Some(Ok(theirs)) = newest.and_then(|peer| peer.report.membership.clone()).map(decode_membership)
        {
            *membership = theirs;
        }
        let own = (self.disk().replica_id(), self.options.node_id, self.disk().volume.room(), self.usage().log_len_max);
        let others = heard
            .fresh()
            .map(|it| (it.replica(), it.identity.node_id, room::of_report(&it.report), it.report.log_len_max));
        let voters = [own].into_iter().chain(others).filter(|it| membership.voter_ids().any(|id| id == it.0));
        *peers.space.lock() = voters.fold(GroupSpace::default(), |all, (_, node, room, len)| all.with(node, room, len));
    }

    pub(crate) async fn greet(&self, address: String) -> Result<pb::Report, String> {
        let call = async {
            let mut client = self.peers.client_at(address.clone(), ReplicaId::default(), Lane::Prompt)?;
            client.greet(self.report()).await
        };
        let answer = timeout(TIMEOUT, call).await.map_err(|_| NO_ANSWER.to_owned())?;
        let report = answer.map_err(|status| status.message().to_owned())?.into_inner();
        self.hear(report.clone(), Some(address));
        Ok(report)
    }

    /// Each greeting is on its own, so that a silent peer delays no news to the others.
    pub(crate) async fn keep_greeting(self: &Arc<Self>) -> Infallible {
        let mut greetings = FuturesUnordered::new();
        loop {
            let addresses = self.peers.all_addresses();
            self.peers.keep_channels(&addresses);
            self.take_stock();
            greetings.extend(addresses.into_iter().map(|address| self.greet(address)));
            let interval = if self.core().is_some() { INTERVAL } else { EAGER_INTERVAL };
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
