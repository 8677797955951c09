//! Raft's vote, and its copy on the disk.
//!
//! A candidate waits for a vote for one election timeout, and then asks anew for the next term. A disk that takes
//! longer to store each vote would never help to elect anyone. So a slow disk stores a vote for this replica in a
//! term well ahead, and then nothing until Raft gets there. That is safe: a replica that starts with it refuses
//! everything that any of the unstored votes would have refused. It only costs an election.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_commitlog::Error;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::codec::{decode_vote, encode_vote};
use crate::host::blocking;
use crate::types::{LeaderId, Vote};
use crate::{Disk, Options};

/// How many terms ahead a slow disk stores its vote.
const TERMS_AHEAD: u64 = 32;
/// How many syncs must fit in an election timeout. A vote takes two, may have to wait for two of the log, and must
/// leave time for its trip.
const SYNCS_PER_ELECTION: u32 = 5;
/// Once a leader has lasted this long, the disk gets the true vote.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Votes {
    disk: Arc<Disk>,
    slow_sync: Duration,
    /// The true vote, with when it was cast. The lock is held while the disk's copy is written.
    current: Mutex<Option<(Vote, Instant)>>,
}

impl Votes {
    pub fn new(disk: Arc<Disk>, options: &Options) -> Self {
        let current = Mutex::new(stored(&disk).map(|vote| (vote, Instant::now())));
        Self { disk, slow_sync: options.election_timeout / SYNCS_PER_ELECTION, current }
    }

    pub async fn current(&self) -> Option<Vote> {
        self.current.lock().await.map(|(vote, _)| vote)
    }

    /// Records a vote. On return, the disk holds this vote or a higher one.
    pub async fn cast(&self, vote: Vote) -> Result<(), Error> {
        let (mut current, term) = (self.current.lock().await, vote.leader_id.term);
        if stored(&self.disk).is_none_or(|stored| stored.leader_id.term <= term) {
            let ahead = term.checked_add(TERMS_AHEAD).filter(|_| self.disk.volume.syncs.latest() >= self.slow_sync);
            let own = |term| Vote { leader_id: LeaderId { term, node_id: self.disk.replica_id() }, committed: false };
            self.store(ahead.map_or(vote, own)).await?;
        }
        *current = Some((vote, Instant::now()));
        self.disk.voted_term.store(term, Ordering::Relaxed);
        Ok(())
    }

    /// Stores the true vote in place of one that is ahead, so that the next start unseats no leader.
    pub async fn settle(&self, age_min: Duration) -> Result<(), Error> {
        let current = self.current.lock().await;
        match current.filter(|(vote, at)| vote.committed && at.elapsed() >= age_min) {
            Some((vote, _)) if stored(&self.disk) != Some(vote) => self.store(vote).await,
            _ => Ok(()),
        }
    }

    pub async fn keep_settling(&self) -> Result<Infallible, Error> {
        loop {
            sleep(SETTLED_AFTER).await;
            self.settle(SETTLED_AFTER).await?;
        }
    }

    async fn store(&self, vote: Vote) -> Result<(), Error> {
        let disk = self.disk.clone();
        blocking(move || disk.hard_state.change(|state| state.vote = Some(encode_vote(vote)))).await
    }
}

fn stored(disk: &Disk) -> Option<Vote> {
    disk.hard_state.get().vote.map(decode_vote)
}

#[cfg(test)]
mod tests {
    use ferrymq_commitlog::MemoryFs;

    use super::*;
    use crate::ReplicaId;

    #[tokio::test]
    async fn a_slow_disk_stores_one_vote_for_many_terms_and_never_a_lower_one() {
        let (dir, alone) = (tempfile::tempdir().unwrap(), Options::new("c", "g", 1, [(1, String::new())].into()));
        let options = Options { segment_len: 512, reserve_len: Some(0), ..alone };
        let disk = Disk::open(Arc::new(MemoryFs::default()), dir.path(), &options).unwrap();
        let vote = |term, committed| Vote { leader_id: LeaderId { term, node_id: ReplicaId(u64::MAX) }, committed };
        let votes = Votes { slow_sync: Duration::ZERO, ..Votes::new(disk.clone(), &options) };
        let mut copies = Vec::new();
        for cast in (1..=TERMS_AHEAD + 1).flat_map(|term| [vote(term, false), vote(term, true)]) {
            votes.cast(cast).await.unwrap();
            assert!(votes.current().await == Some(cast) && stored(&disk) > Some(cast));
            copies.push(stored(&disk));
        }
        copies.dedup();
        assert_eq!(copies.len(), 2);

        votes.settle(Duration::ZERO).await.unwrap();
        assert_eq!(stored(&disk), Some(vote(TERMS_AHEAD + 1, true)));
    }
}
