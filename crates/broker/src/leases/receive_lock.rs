//! Keeps the receives of one consumer group on this node from choosing the same messages.
//!
//! One receive chooses at a time, and leaves out what the leases in flight have chosen. So receives pipeline without
//! colliding.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_state::pb;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A consumer group and topic, with the client's id if it receives lite topics, since those differ from client to
/// client.
type LockId = (pb::GroupTopic, Option<String>);

/// The receive locks that are in use. The last user of each removes it.
#[derive(Default)]
pub(crate) struct ReceiveLocks(Mutex<HashMap<LockId, Arc<ReceiveLock>>>);

#[derive(Default)]
pub(super) struct ReceiveLock {
    /// Only the holder of this lock scans for messages, or waits for them. So a new message wakes one receive, not all.
    pub turn: tokio::sync::Mutex<()>,
    /// The leases that are proposed and not yet applied, in order. The next receive chooses as if they will succeed.
    claims: Mutex<Vec<Arc<pb::Lease>>>,
    pub claim_ended: Notify,
}

impl ReceiveLocks {
    pub(super) fn open(&self, id: LockId) -> LockRef<'_> {
        let lock = Some(self.0.lock().entry(id.clone()).or_default().clone());
        LockRef { locks: self, id, lock }
    }
}

pub(super) struct LockRef<'a> {
    locks: &'a ReceiveLocks,
    id: LockId,
    /// It is `None` only while this is being dropped.
    lock: Option<Arc<ReceiveLock>>,
}

impl std::ops::Deref for LockRef<'_> {
    type Target = ReceiveLock;

    fn deref(&self) -> &ReceiveLock {
        self.lock.as_ref().expect("it has not been dropped")
    }
}

impl Drop for LockRef<'_> {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        self.lock = None;
        if Arc::strong_count(&locks[&self.id]) == 1 {
            locks.remove(&self.id);
        }
    }
}

impl ReceiveLock {
    pub fn claims(&self) -> Vec<Arc<pb::Lease>> {
        self.claims.lock().clone()
    }

    pub fn claim(&self, lease: pb::Lease) -> Claim<'_> {
        let lease = Arc::new(lease);
        self.claims.lock().push(lease.clone());
        Claim { lock: self, lease }
    }
}

pub(super) struct Claim<'a> {
    lock: &'a ReceiveLock,
    lease: Arc<pb::Lease>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.lock.claims.lock().retain(|claim| !Arc::ptr_eq(claim, &self.lease));
        self.lock.claim_ended.notify_waiters();
    }
}
