//! Getting past an entry on which apply fails, on every replica alike.
//!
//! | Step | Recorded in |
//! |---|---|
//! | Apply fails on the entry | The identity's `failure` |
//! | An operator orders the skip on one stopped node, and each replica that has that failure seconds the order | The identity's `skips`, with the members. From then on the replica never applies the entry, and Raft waits |
//! | A majority of the voters holds the order, which decides it | The same, without the members |
//! | A replica passes the entry as an empty batch | The applied state, and so every snapshot and backup |
//!
//! Greetings carry the identity, and a replica takes no entry from a peer before it has had that peer's greeting. So
//! every replica learns of a decided skip. One whose state has passed the entry without it has that state rebuilt.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};
use std::time::Duration;

use ferrymq_proto::raft as pb;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::greetings::{Heard, Peer};
use crate::host::blocking;
use crate::{Disk, Error, LocalMember, ReplicaId};

/// Every greeting carries them.
pub(crate) const SKIPS_MAX: usize = 256;
/// A release below this level of commands overlooks a skip.
const LEVEL: u32 = 3;
const CAUSE_CHARS_MAX: usize = 500;
const POLL_PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    /// The entry that this thread is applying, for the panic hook.
    static APPLYING: RefCell<Option<(Arc<Disk>, pb::LogId)>> = const { RefCell::new(None) };
}

/// The skips that peers have told of, and that the identity has yet to record.
#[derive(Default)]
pub(crate) struct News(watch::Sender<Vec<pb::Skip>>);

pub(crate) fn is_decided(skip: &pb::Skip) -> bool {
    skip.members.is_none()
}

pub(crate) fn index_of(skip: &pb::Skip) -> u64 {
    skip.entry.unwrap_or_default().index
}

fn holds(identity: &pb::Identity, entry: Option<pb::LogId>) -> bool {
    identity.skips.iter().any(|skip| skip.entry == entry)
}

fn is_news(own: &pb::Identity, skip: &pb::Skip) -> bool {
    if is_decided(skip) {
        return !own.skips.contains(skip);
    }
    !holds(own, skip.entry) && own.failure.as_ref().is_some_and(|failure| failure.entry == skip.entry)
}

/// Takes in the skip, if it is news.
fn learn(own: &mut pb::Identity, skip: pb::Skip) {
    if is_news(own, &skip) {
        own.skips.retain(|known| known.entry != skip.entry);
        own.skips.push(skip);
    }
}

/// The decided skips at the index of an entry that is about to be applied. One that names another entry is of a log
/// that has since been overwritten there. Blocks on the disk.
pub(crate) fn before_apply(disk: &Disk, entry: pb::LogId) -> io::Result<Vec<pb::LogId>> {
    // The failure goes first, so that this replica cannot both second an order and apply its entry.
    if disk.identity.look(|own| own.failure.as_ref().and_then(|it| it.entry).is_some_and(|it| it.index <= entry.index))
    {
        disk.identity.change(|own| own.failure = None)?;
    }
    disk.identity.look(|own| {
        let skips = own.skips.iter().filter(|skip| index_of(skip) == entry.index);
        let undecided = || io::Error::new(ErrorKind::Interrupted, format!("entry {} may be skipped", entry.index));
        skips.map(|skip| skip.entry.filter(|_| is_decided(skip)).ok_or_else(undecided)).collect()
    })
}

/// Runs the apply of an entry. If that fails, the error and the identity name the entry.
pub(crate) fn naming_failure<T>(
    disk: &Arc<Disk>,
    entry: pb::LogId,
    apply: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    // A release build aborts at a panic, so only a hook can record that.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            if let Ok(Some((disk, entry))) = APPLYING.try_with(RefCell::take) {
                let cause = panic.to_string().replace('\n', " ");
                tracing::error!("{}", note_failure(&disk, entry, &cause));
            }
        }));
    });
    APPLYING.set(Some((disk.clone(), entry)));
    let result = catch_unwind(AssertUnwindSafe(apply));
    APPLYING.set(None);
    match result {
        Ok(result) => {
            result.map_err(|error| io::Error::new(error.kind(), note_failure(disk, entry, &error.to_string())))
        }
        Err(_) => Err(io::Error::new(ErrorKind::Unsupported, describe_failure(disk, entry, "apply has panicked"))),
    }
}

fn note_failure(disk: &Disk, entry: pb::LogId, cause: &str) -> String {
    let failure = pb::Failure { entry: Some(entry), cause: cause.chars().take(CAUSE_CHARS_MAX).collect() };
    // The disk may be what has failed. The message names the entry all the same.
    _ = disk.identity.change(|own| own.failure = Some(failure));
    describe_failure(disk, entry, cause)
}

fn describe_failure(disk: &Disk, entry: pb::LogId, cause: &str) -> String {
    format!(
        "entry {} cannot be applied: {cause}; if every member fails on it and no release mends that, stop this node \
         and run `ferrymq skip-entry --data-dir {}`",
        entry.index,
        disk.dir.display()
    )
}

/// Brings the identity in line with a state that covers the entries before `applied_end`. Returns an entry that the
/// group has skipped and that state has not. Blocks on the disk.
pub(crate) fn reconcile(disk: &Disk, applied_end: u64, skipped: &[pb::LogId]) -> Result<Option<u64>, Error> {
    let update = |own: &mut pb::Identity| {
        // A snapshot or a backup may be the first to tell of a skip.
        skipped.iter().for_each(|&entry| learn(own, pb::Skip { entry: Some(entry), members: None }));
        own.failure.take_if(|failure| failure.entry.unwrap_or_default().index < applied_end);
    };
    let mut own = disk.identity.get();
    update(&mut own);
    if disk.identity.look(|stored| (&stored.skips, &stored.failure) != (&own.skips, &own.failure)) {
        disk.identity.change(update)?;
    }
    Ok(overlooked(&own, applied_end, skipped))
}

pub(crate) fn overlooked(own: &pb::Identity, applied_end: u64, skipped: &[pb::LogId]) -> Option<u64> {
    let mut decided = own.skips.iter().filter(|skip| is_decided(skip)).filter_map(|skip| skip.entry);
    decided.find(|entry| entry.index < applied_end && !skipped.contains(entry)).map(|entry| entry.index)
}

#[derive(Debug, PartialEq, Eq)]
enum Standing {
    Decided,
    /// A majority has applied the entry.
    Overruled,
    Waiting(String),
}

/// How an order stands that the replica `own` holds. Its release has commands up to `level`.
fn standing(order: &pb::Skip, own: ReplicaId, level: u32, heard: &Heard) -> Standing {
    let (index, members) = (index_of(order), order.members.clone().unwrap_or_default());
    let has_applied = |peer: &&Peer| peer.report.applied_end > Some(index) && !holds(&peer.identity, order.entry);
    let appliers = Vec::from_iter(heard.fresh().filter(has_applied).map(|peer| peer.identity.node_id));
    let is_majority = |counts: &dyn Fn(&pb::Member) -> bool| {
        members.configs.iter().all(|pb::membership::Voters { replicas }| {
            2 * members.members.iter().filter(|it| replicas.contains(&it.replica) && counts(it)).count()
                > replicas.len()
        })
    };
    if let Some(node) = appliers.first() {
        if is_majority(&|member| appliers.contains(&member.node_id)) {
            return Standing::Overruled;
        }
        return Standing::Waiting(format!(
            "node {node} has applied it; if no other member can, stop that node, and to keep the entry run `ferrymq \
             recover` there"
        ));
    }
    let peer = |replica| heard.last(ReplicaId(replica));
    let may_overlook = |member: &&pb::Member| {
        let is_upgraded = member.replica == own.0 || peer(member.replica).is_some_and(|it| it.report.level >= LEVEL);
        (1..level.min(LEVEL)).contains(&member.level) && !is_upgraded
    };
    if let Some(member) = members.members.iter().find(may_overlook) {
        return Standing::Waiting(format!("node {} has to be started with this release", member.node_id));
    }
    if is_majority(&|it| it.replica == own.0 || peer(it.replica).is_some_and(|it| holds(&it.identity, order.entry))) {
        return Standing::Decided;
    }
    Standing::Waiting(
        "a majority of the voters has to agree; start those that have failed on it, or run `ferrymq skip-entry` on others"
            .to_owned(),
    )
}

impl LocalMember {
    /// Returns false if a peer's greeting tells of a skip that this replica has yet to record. It then starts again.
    pub(crate) fn knows_skips_of(&self, own: &pb::Identity, peer: &pb::Identity) -> bool {
        let news = Vec::from_iter(peer.skips.iter().filter(|skip| is_news(own, skip)).cloned());
        news.is_empty() || (self.skip_news.0.send_replace(news), false).1
    }

    /// Returns once there has been news, which the next start acts on.
    pub(crate) async fn learn_skips(&self) -> Error {
        let mut news = self.skip_news.0.subscribe();
        let news = news.wait_for(|news| !news.is_empty()).await.map(|news| news.clone()).unwrap_or_default();
        let (disk, entries) = (self.disk().clone(), Vec::from_iter(news.iter().map(index_of)));
        let recorded = blocking(move || disk.identity.change(|own| news.into_iter().for_each(|it| learn(own, it))));
        self.stop(
            self.restart(format!("an operator has ordered the group to skip entries {entries:?}"), recorded.await),
        );
        self.fault().await
    }

    /// Keeps Raft from starting while this replica holds an order that is not decided.
    pub(crate) async fn decide_skips(self: &Arc<Self>) -> Result<(), Error> {
        let undecided = |own: &pb::Identity| own.skips.iter().find(|skip| !is_decided(skip)).cloned();
        while let Some(order) = self.disk().identity.look(undecided) {
            self.greet_all().await;
            let (disk, index) = (self.disk().clone(), index_of(&order));
            match standing(&order, disk.replica_id(), self.options.level, &self.peers.heard()) {
                Standing::Decided => {
                    let decided = pb::Skip { members: None, ..order };
                    blocking(move || disk.identity.change(|own| learn(own, decided))).await?;
                    self.peers.greet_soon();
                }
                Standing::Overruled => {
                    let cause = format!("the group has applied entry {index}, which this node was told to skip");
                    return Err(self.renounce(cause).await);
                }
                Standing::Waiting(obstacle) => {
                    self.wait_for(format!("waiting to skip entry {index}: {obstacle}"), None);
                    sleep(POLL_PAUSE).await;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn an_order_waits_for_a_majority_and_for_every_member_of_an_older_release() {
        let member = |(replica, level)| pb::Member { replica, node_id: replica as u32, level, ..Default::default() };
        let members = pb::Membership {
            configs: vec![pb::membership::Voters { replicas: vec![1, 2, 3] }],
            members: [(1, 2), (2, 3), (3, 2)].map(member).into(),
        };
        let order = pb::Skip { entry: Some(pb::LogId { term: 1, leader: 1, index: 9 }), members: Some(members) };
        let mut heard = Heard::default();
        let mut hear = |replica, skips: &[&pb::Skip], report| {
            let (node_id, skips) = (replica as u32, skips.iter().copied().cloned().collect());
            let (identity, at) = (pb::Identity { replica, node_id, skips, ..Default::default() }, Instant::now());
            heard.0.insert(ReplicaId(replica), Peer { identity, report, at, answered: at, reached_at: None });
            format!("{:?}", standing(&order, ReplicaId(1), LEVEL, &heard))
        };
        let at = |level, applied_end| pb::Report { level, applied_end, ..Default::default() };
        assert!(hear(3, &[], at(3, Some(9))).contains("a majority"));
        assert_eq!(hear(2, &[&order], at(3, None)), "Decided");
        assert!(hear(3, &[], at(2, Some(9))).contains("node 3 has to be started with this release"));
        assert!(hear(3, &[], at(3, Some(10))).contains("has applied it"));
        assert_eq!(hear(2, &[], at(3, Some(10))), "Overruled");
    }
}
