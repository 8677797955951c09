//! What happens before Raft starts. The identity says what the disk needs, and one write to it says that the need
//! has been met. Until then the replica neither votes nor acknowledges, so any step may be interrupted.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_commitlog as commitlog;
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep};

use crate::applier::Applier;
use crate::codec::{decode_log_id, decode_vote, encode_vote};
use crate::greetings::Greeter;
use crate::host::blocking;
use crate::layout::INDEX;
use crate::lifecycle::Lifecycle;
use crate::log_access::completed;
use crate::log_store::LogStore;
use crate::peers::{Lane, Peers};
use crate::reports::{FRESH, Peer};
use crate::snapshot::{end_of, last_of};
use crate::transfer::{Failure, Fetch, Source, Target};
use crate::types::Vote;
use crate::{Disk, Error, Progress, formation, members, rollback, skip_agreement, skips};

const POLL_PAUSE: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Does what the identity says must happen before Raft starts: admission, a snapshot, or a rebuilt index.
pub(crate) async fn prepare(greeter: &Greeter, lifecycle: &Lifecycle) -> Result<(), Error> {
    let (peers, disk) = (&*greeter.peers, &greeter.peers.disk);
    skip_agreement::decide(greeter, lifecycle).await?;
    if disk.need() == Need::Nothing {
        return Ok(());
    }
    let is_alone = peers.is_alone();
    if is_alone && (disk.need() > Need::State || !can_rebuild(disk)) {
        let cause = format!("{} cannot be rebuilt from the log", disk.dir.join(INDEX).display());
        return Err(Error::Unrepairable(cause));
    }
    if disk.incarnation().is_none() && disk.need() == Need::Admission {
        lifecycle.wait_for("waiting for a peer that knows the group".to_owned(), None);
        formation::join(greeter).await?;
    }
    // Each start tries another source first, since a source's copy may be what is damaged.
    let mut turn = disk.boot() as usize;
    loop {
        if disk.need() == Need::Admission {
            while let Some(obstacle) = members::obstacle_to_admission(peers) {
                lifecycle.wait_for(obstacle, None);
                sleep(POLL_PAUSE).await;
            }
        }
        let Some(source) = source(peers, turn) else {
            if disk.need() == Need::State && can_rebuild(disk) && (is_alone || peers.started.elapsed() > FRESH) {
                lifecycle.wait_for("rebuilding the index from the log".to_owned(), None);
                return install(disk, None).await;
            }
            lifecycle.wait_for("waiting for a peer to fetch a snapshot from".to_owned(), None);
            sleep(POLL_PAUSE).await;
            continue;
        };
        match fetch(peers, lifecycle, &source).await {
            Ok(snapshot) => return install(disk, Some(snapshot)).await,
            Err(Failure::Disk(damage)) if damage.is_damage() => return Err(lifecycle.rejoin(damage.to_string()).await),
            Err(Failure::Disk(error)) => return Err(error.into()),
            Err(Failure::Source(cause)) => {
                tracing::warn!(node = source.identity.node_id, cause, "the snapshot was interrupted, and will go on");
                turn += 1;
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

fn can_rebuild(disk: &Disk) -> bool {
    disk.snapshots.current().is_some() || (disk.log.range().start == 0 && disk.purged_end() == 0)
}

/// Picks the peer to fetch a snapshot from. Peers that have caught up come first, and take turns.
fn source(peers: &Peers, turn: usize) -> Option<Peer> {
    let reports = peers.reports();
    let can_serve = |peer: &&Peer| peer.report.applied_end.is_some_and(|end| end > 0) && peer.reached_at.is_some();
    let mut sources = Vec::from_iter(reports.fresh().filter(can_serve));
    // The source of an interrupted fetch may still have that snapshot pinned.
    let begun = peers.disk.snapshots.incoming.look(|incoming| incoming.applied.is_some().then_some(incoming.source));
    if let Some(peer) = sources.iter().find(|peer| Some(peer.identity.replica) == begun)
        && turn == peers.disk.boot() as usize
    {
        return Some((*peer).clone());
    }
    sources.sort_by_key(|peer| Reverse(peer.report.caught_up));
    let current = sources.iter().filter(|peer| peer.report.caught_up).count();
    let choices = if current > 0 { current } else { sources.len() };
    sources.get(turn.checked_rem(choices)?).map(|&peer| peer.clone())
}

async fn fetch(peers: &Peers, lifecycle: &Lifecycle, source: &Peer) -> Result<pb::Snapshot, Failure> {
    let (disk, node) = (peers.disk.clone(), source.identity.node_id);
    let target = Target {
        log: disk.log.clone(),
        snapshots: disk.snapshots.clone(),
        reader: peers.options.node_id.into(),
        is_new: disk.need() == Need::Admission,
        before_cut: Arc::new(move || disk.require(Need::Snapshot)),
    };
    let (what, logged) = (format!("fetching a snapshot from node {node}"), parking_lot::Mutex::new(Instant::now()));
    let show = |progress: Progress| {
        if logged.lock().elapsed() >= LOG_INTERVAL {
            *logged.lock() = Instant::now();
            tracing::info!("{what}: {} of {} {}", progress.done, progress.total, progress.step);
        }
        lifecycle.wait_for(what.clone(), Some(progress));
    };
    lifecycle.wait_for(what.clone(), None);
    let client = peers.client_at(source.reached_at.clone().unwrap_or_default(), source.replica(), Lane::Bulk)?;
    let fetch = Fetch { source: Source::new(client, peers.options.snapshot_rate), target: &target, show: &show };
    let snapshot = fetch.run(false).await?;
    if !target.is_new && end_of(&snapshot) < peers.disk.purged_end() {
        return Err(Failure::Source("it is further behind than this node".to_owned()));
    }
    Ok(snapshot)
}

/// Makes a fetched snapshot the current one, and leaves an empty index, which [`reconcile`] fills from the current
/// snapshot.
async fn install(disk: &Arc<Disk>, fetched: Option<pb::Snapshot>) -> Result<(), Error> {
    let is_new = disk.need() == Need::Admission;
    if let Some(snapshot) = fetched.as_ref().filter(|_| is_new) {
        // The log past the snapshot may have holes, and the leader sends that part again.
        completed(|done| disk.log.truncate(end_of(snapshot), done)).await?;
    }
    let disk = disk.clone();
    blocking(move || {
        if let Some((last, snapshot)) = fetched.and_then(|snapshot| Some((last_of(&snapshot)?, snapshot))) {
            disk.require(Need::Snapshot)?;
            disk.snapshots.adopt(snapshot)?;
            // The vote becomes what it would be if the entries had come from the leader that wrote them.
            let implied = Vote { leader_id: decode_log_id(last).leader_id, committed: true };
            disk.hard_state.change(|state| {
                let own = state.vote.map(decode_vote).filter(|own| !is_new && own.leader_id >= implied.leader_id);
                *state = pb::HardState { vote: Some(encode_vote(own.unwrap_or(implied))), purged: Some(last) };
            })?;
        }
        let index = disk.dir.join(INDEX);
        let removed = disk.fs.remove_dir(&index).and_then(|()| disk.fs.sync_dir(&disk.dir));
        removed.map_err(commitlog::Error::io("remove", &index))?;
        disk.identity.change(|identity| identity.set_need(Need::Nothing))?;
        Ok(disk.log.remove_unreadable()?)
    })
    .await
}

/// Sees to it that the state and the log fit together, and that all the entries still to be applied can be read.
pub(crate) async fn reconcile(
    peers: &Peers,
    lifecycle: &Lifecycle,
    log: &LogStore,
    applier: &Applier,
) -> Result<(), Error> {
    let disk = &peers.disk;
    if let Some(snapshot) = disk.snapshots.current().filter(|snapshot| end_of(snapshot) > applier.applied_end()) {
        lifecycle.wait_for("installing a snapshot".to_owned(), None);
        let mut restored = applier.restore(disk.snapshots.dir_of(snapshot.id)).await;
        if restored.is_ok() && applier.applied_end() != end_of(&snapshot) {
            restored = Err(std::io::Error::new(std::io::ErrorKind::InvalidData, "a checkpoint is incomplete"));
        }
        if let Err(cause) = restored {
            let error = disk.state_failed(&cause);
            if let Error::Restart(_) = error {
                let snapshots = disk.snapshots.clone();
                blocking(move || snapshots.adopt(pb::Snapshot::default())).await?;
            }
            return Err(error);
        }
    }
    if applier.applied_end() < disk.purged_end().max(disk.log.range().start) {
        return Err(disk.state_is_damaged("it lacks entries that the log has given up"));
    }

    check_history(disk.clone(), lifecycle, applier).await?;

    let failed = |cause: std::io::Error| applier.explain(lifecycle, Error::fatal(cause));
    // Until the log is shown to hold the state's last entry, the entries before it may be others.
    disk.committed_end.store(0, Ordering::Release);
    if let Some(last) = applier.applied().await.last
        && (last.index >= disk.log.range().end || !log.covers(last).await.map_err(failed)?)
    {
        let cause = format!("the log in {} has lost entry {}, which was applied", disk.dir.display(), last.index);
        return Err(if peers.is_alone() { Error::Unrepairable(cause) } else { lifecycle.rejoin(cause).await });
    }
    disk.committed_end.store(applier.applied_end(), Ordering::Release);
    let mut next = applier.applied_end();
    while next < disk.log.range().end {
        next += log.read(next..disk.log.range().end).await.map_err(failed)?.len().max(1) as u64;
    }
    Ok(())
}

/// Sees to it that the state has skipped what the group has, and knows of no boot that this disk has forgotten.
async fn check_history(disk: Arc<Disk>, lifecycle: &Lifecycle, applier: &Applier) -> Result<(), Error> {
    let applied = applier.applied().await;
    if let Some(boot) = applied.expected.boot_of(disk.replica_id()).filter(|&boot| boot >= disk.boot()) {
        return Err(lifecycle.rejoin(rollback::reused_boot(&disk, boot)).await);
    }
    blocking(move || {
        let Some(index) = skips::reconcile(&disk, applied.last.next_index(), &applied.skipped)? else { return Ok(()) };
        let snapshot = disk.snapshots.current.get();
        let skipped = snapshot.applied.as_ref().map_or(&[][..], |applied| &applied.skipped);
        if skips::overlooked(&disk.identity.get(), end_of(&snapshot), skipped).is_some() {
            disk.snapshots.adopt(pb::Snapshot::default())?;
        }
        Err(disk.state_is_damaged(&format!("it has applied entry {index}, which the group has skipped")))
    })
    .await
}
