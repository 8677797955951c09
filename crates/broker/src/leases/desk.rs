//! Keeps the receives of one consumer group on this node from choosing the same messages.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_state::pb;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// With the client's id if it receives lite topics, since those differ from client to client.
type DeskId = (pb::GroupTopic, Option<String>);

/// Holds only those that are in use.
#[derive(Default)]
pub(crate) struct Desks(Mutex<HashMap<DeskId, Arc<Desk>>>);

#[derive(Default)]
pub(super) struct Desk {
    /// Only its holder looks for messages, or waits for them. So a new message wakes one receive, not all.
    pub turn: tokio::sync::Mutex<()>,
    /// Proposed and not yet applied, in order. The next receive chooses as if they will succeed.
    claims: Mutex<Vec<Arc<pb::Lease>>>,
    pub claim_ended: Notify,
}

impl Desks {
    pub(super) fn open(&self, id: DeskId) -> OpenDesk<'_> {
        let desk = Some(self.0.lock().entry(id.clone()).or_default().clone());
        OpenDesk { desks: self, id, desk }
    }
}

pub(super) struct OpenDesk<'a> {
    desks: &'a Desks,
    id: DeskId,
    /// `None` only while it is dropped.
    desk: Option<Arc<Desk>>,
}

impl std::ops::Deref for OpenDesk<'_> {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        self.desk.as_ref().expect("it has not been dropped")
    }
}

impl Drop for OpenDesk<'_> {
    fn drop(&mut self) {
        let mut desks = self.desks.0.lock();
        self.desk = None;
        if Arc::strong_count(&desks[&self.id]) == 1 {
            desks.remove(&self.id);
        }
    }
}

impl Desk {
    pub fn claims(&self) -> Vec<Arc<pb::Lease>> {
        self.claims.lock().clone()
    }

    pub fn claim(&self, lease: pb::Lease) -> Claim<'_> {
        let lease = Arc::new(lease);
        self.claims.lock().push(lease.clone());
        Claim { desk: self, lease }
    }
}

pub(super) struct Claim<'a> {
    desk: &'a Desk,
    lease: Arc<pb::Lease>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.desk.claims.lock().retain(|claim| !Arc::ptr_eq(claim, &self.lease));
        self.desk.claim_ended.notify_waiters();
    }
}
