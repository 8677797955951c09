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

use ferrymq_proto::raft as pb;
use tokio::sync::watch;

use crate::disk::is_decided;
use crate::{Disk, Error};

/// The most skips that a group records, since every greeting carries all of them.
pub(crate) const SKIPS_MAX: usize = 256;
const CAUSE_CHARS_MAX: usize = 500;

thread_local! {
    /// The entry that this thread is applying, for the panic hook.
    static APPLYING: RefCell<Option<(Arc<Disk>, pb::LogId)>> = const { RefCell::new(None) };
}

/// The skips that peers have told of, and that the identity has yet to record.
#[derive(Default)]
pub(crate) struct PendingSkips(watch::Sender<Vec<pb::Skip>>);

pub(crate) fn index_of(skip: &pb::Skip) -> u64 {
    skip.entry.unwrap_or_default().index
}

pub(crate) fn holds(identity: &pb::Identity, entry: Option<pb::LogId>) -> bool {
    identity.skips.iter().any(|skip| skip.entry == entry)
}

fn is_new(own: &pb::Identity, skip: &pb::Skip) -> bool {
    if is_decided(skip) {
        return !own.skips.contains(skip);
    }
    !holds(own, skip.entry) && own.failure.as_ref().is_some_and(|failure| failure.entry == skip.entry)
}

/// Records the skip in the identity, if it is new to this replica.
pub(crate) fn learn(own: &mut pb::Identity, skip: pb::Skip) {
    if is_new(own, &skip) {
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

/// Returns a decided skip that a state has passed without skipping it.
pub(crate) fn overlooked(own: &pb::Identity, applied_end: u64, skipped: &[pb::LogId]) -> Option<u64> {
    let mut decided = own.skips.iter().filter(|skip| is_decided(skip)).filter_map(|skip| skip.entry);
    decided.find(|entry| entry.index < applied_end && !skipped.contains(entry)).map(|entry| entry.index)
}

impl PendingSkips {
    /// Returns false if a peer's greeting tells of a skip that this replica has yet to record. It then starts again.
    pub fn check(&self, own: &pb::Identity, peer: &pb::Identity) -> bool {
        let new = Vec::from_iter(peer.skips.iter().filter(|skip| is_new(own, skip)).cloned());
        new.is_empty() || (self.0.send_replace(new), false).1
    }

    /// Waits for new skips and records them. Returns the error that restarts the node, which then acts on them.
    pub async fn record(&self, disk: &Arc<Disk>) -> Error {
        let new = self.0.subscribe().wait_for(|new| !new.is_empty()).await.map(|new| new.clone()).unwrap_or_default();
        let entries = Vec::from_iter(new.iter().map(index_of));
        let recorded = disk.change_identity(|own| new.into_iter().for_each(|skip| learn(own, skip))).await;
        Error::restart(format!("an operator has ordered the group to skip entries {entries:?}"), recorded)
    }
}
