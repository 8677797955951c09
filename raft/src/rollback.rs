//! Finding out that a disk has gone back in time, as one does that is put back to a volume snapshot.
//!
//! Such a disk has forgotten votes and acknowledgements, and nothing on it shows that. So each replica records how far
//! it has seen the others come, and tells them in its greetings. A replica has no dealings with a peer until it has
//! had that peer's greeting, and gives up its identity if the peer has seen more of it than its disk held.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::host::blocking;
use crate::lifecycle::Lifecycle;
use crate::types::Membership;
use crate::{Disk, Error, ReplicaId};

/// How often the peers' progress is saved, and so how much of it a crash makes this node forget. A new boot is written
/// at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// Beyond this many replicas, those that are no longer members are forgotten.
const REMEMBERED_MAX: usize = 32;

pub(crate) struct RollbackDetector {
    disk: Arc<Disk>,
    seen: Mutex<pb::Witnessed>,
    has_seen_a_boot: Notify,
    /// A peer's proof that this disk is an older copy.
    proof: watch::Sender<Option<String>>,
}

/// The cause that a replica gives for its new identity.
fn older_copy(disk: &Disk, proof: &str) -> String {
    format!("{} is an older copy of this node's data, or its disk has lost synced writes: {proof}", disk.dir.display())
}

/// The cause to give when the log has a batch that this replica has proposed in another run with this `boot` count.
pub(crate) fn reused_boot(disk: &Disk, boot: u64) -> String {
    older_copy(disk, &format!("it counts boot {}, and the log shows that boot {boot} has run before", disk.boot()))
}

/// What shows that a disk which began a run as `start` is behind one that was `seen`.
fn rollback_proof(seen: &pb::Run, start: &pb::Run) -> Option<String> {
    if seen.boot == start.boot && seen.token == start.token {
        None
    } else if seen.boot >= start.boot {
        Some(format!("it counts boot {}, and boot {} has run before", start.boot, seen.boot))
    } else if seen.log_end > start.log_end {
        Some(format!("its log lacks entry {}, which it had applied", seen.log_end - 1))
    } else if seen.term > start.term {
        Some(format!("it has forgotten its vote in term {}", seen.term))
    } else {
        None
    }
}

impl RollbackDetector {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { seen: Mutex::new(disk.witnessed.get()), disk, has_seen_a_boot: Notify::new(), proof: Default::default() }
    }

    pub fn seen(&self) -> pb::Witnessed {
        self.seen.lock().clone()
    }

    /// Returns false if the peer's greeting proves this disk to be an older copy. The node then stops.
    pub fn check_own_disk(&self, own: &pb::Identity, peer: &pb::Identity, report: &pb::Report) -> bool {
        let seen = report.witnessed.as_ref().and_then(|witnessed| witnessed.runs.get(&own.replica));
        let Some(proof) = seen.and_then(|seen| rollback_proof(seen, &self.disk.run)) else { return true };
        self.proof.send_replace(Some(format!("{proof}, as node {} has seen", peer.node_id)));
        false
    }

    /// Records how far a peer has come. If it has gone back, the record stays as it is, so that it finds that out.
    pub fn note_progress(&self, peer: &pb::Identity, report: &pb::Report, membership: &Membership) {
        let Some(start) = report.run else { return };
        let runs = &mut self.seen.lock().runs;
        if runs.len() >= REMEMBERED_MAX && !runs.contains_key(&peer.replica) {
            runs.retain(|&replica, _| membership.get_node(&ReplicaId(replica)).is_some());
        }
        let seen = runs.entry(peer.replica).or_default();
        if rollback_proof(seen, &start).is_some() {
            return;
        }
        if seen.boot < start.boot {
            *seen = pb::Run { boot: start.boot, token: start.token, ..*seen };
            self.has_seen_a_boot.notify_one();
        }
        // Until a replica has been let in, its log and its vote are those of the one that it replaces.
        if peer.need() != Need::Admission {
            seen.log_end = seen.log_end.max(report.applied_end.unwrap_or(0));
            seen.term = seen.term.max(report.voted_term);
        }
    }

    pub async fn save(&self) {
        let (disk, seen) = (self.disk.clone(), self.seen());
        if disk.witnessed.look(|saved| *saved != seen) {
            // Nothing waits for it, and a disk that fails is noticed elsewhere.
            _ = blocking(move || disk.witnessed.change(|saved| *saved = seen)).await;
        }
    }

    /// Saves the peers' progress regularly. Returns once this disk has been found to be an older copy, and has a new
    /// identity.
    pub async fn run(&self, lifecycle: &Lifecycle) -> Error {
        let mut proof = self.proof.subscribe();
        let keep_saving = async {
            loop {
                _ = timeout(SAVE_INTERVAL, self.has_seen_a_boot.notified()).await;
                self.save().await;
            }
        };
        let proof = tokio::select! {
            proof = proof.wait_for(Option::is_some) => proof.ok().and_then(|proof| proof.clone()),
            never = keep_saving => never,
        };
        lifecycle.rejoin(older_copy(&self.disk, &proof.unwrap_or_default())).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disk_that_is_behind_what_was_seen_has_gone_back() {
        let seen = pb::Run { boot: 4, token: 77, log_end: 100, term: 6 };
        let proof = |boot, token, log_end, term| rollback_proof(&seen, &pb::Run { boot, token, log_end, term });
        assert_eq!(proof(4, 77, 10, 1), None, "the run that was seen has made progress since its start");
        assert_eq!(proof(5, 88, 100, 6), None);
        assert_eq!(proof(9, 88, 120, 7), None);
        assert!(proof(4, 88, 100, 6).unwrap().contains("boot 4 has run before"));
        assert!(proof(3, 88, 100, 6).unwrap().contains("it counts boot 3"));
        assert!(proof(5, 88, 99, 6).unwrap().contains("lacks entry 99"));
        assert!(proof(5, 88, 100, 5).unwrap().contains("term 6"));
    }
}
