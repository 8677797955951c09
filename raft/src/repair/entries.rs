//! Replaces damaged entries with a peer's copies.
//!
//! A copy is taken only if it is proven to be the lost entry: both nodes know its index to be committed, or its
//! checksum is the one that was stored.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ferrymq_commitlog::{self as commitlog, Patch, Record};
use ferrymq_proto::raft as pb;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::host::{blocking, thread_patience};
use crate::lifecycle::Lifecycle;
use crate::log_access::completed;
use crate::peers::{Lane, Peers};
use crate::reports::FRESH;
use crate::transfer::read_records;

const SUSPECTS_MAX: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a reader waits for the first attempt.
const READER_PATIENCE: Duration = Duration::from_secs(1);
const FETCH_LEN: u32 = 1 << 20;

type Waiter = Box<dyn FnOnce(bool) + Send>;

#[derive(Default)]
struct Suspect {
    /// When to try again. It is set once an attempt has failed.
    retry_at: Option<Instant>,
    waiters: Vec<Waiter>,
}

pub(crate) struct Repairer {
    peers: Arc<Peers>,
    lifecycle: Arc<Lifecycle>,
    suspects: Mutex<BTreeMap<u64, Suspect>>,
    added: Notify,
    /// How many repairs and scrubs have ended in this run.
    pub repairs: AtomicU64,
    pub scrubs: AtomicU64,
}

impl Repairer {
    pub fn new(peers: Arc<Peers>, lifecycle: Arc<Lifecycle>) -> Self {
        let (suspects, added, repairs, scrubs) = Default::default();
        Self { peers, lifecycle, suspects, added, repairs, scrubs }
    }

    pub fn suspect(&self, index: u64) {
        self.ask(index, Box::new(drop));
    }

    /// Queues a repair, and tells `then` whether the entry can be read. Once an attempt has failed, `then` is told so
    /// at once.
    fn ask(&self, index: u64, then: Waiter) {
        let mut suspects = self.suspects.lock();
        if suspects.len() >= SUSPECTS_MAX && !suspects.contains_key(&index) {
            return then(false);
        }
        match suspects.entry(index).or_default() {
            Suspect { retry_at: None, waiters } if waiters.len() < SUSPECTS_MAX => waiters.push(then),
            _ => then(false),
        }
        self.added.notify_one();
    }

    pub async fn repair(&self, index: u64) -> bool {
        let (sender, repaired) = tokio::sync::oneshot::channel();
        self.ask(index, Box::new(|is_whole| _ = sender.send(is_whole)));
        repaired.await.unwrap_or(false)
    }

    /// How many entries are known to be damaged.
    pub fn damaged(&self) -> u64 {
        self.suspects.lock().values().filter(|suspect| suspect.retry_at.is_some()).count() as u64
    }

    /// Repairs an entry for a reader that has met damage, and returns whether it can be read. Blocks for a short while.
    pub fn repair_blocking(&self, index: u64) -> bool {
        let (sender, repaired) = mpsc::channel();
        self.ask(index, Box::new(move |is_whole| _ = sender.send(is_whole)));
        repaired.recv_timeout(thread_patience(READER_PATIENCE)).unwrap_or(false)
    }

    /// Waits for the repair of an entry that Raft cannot do without. If the group goes on and still nobody can supply
    /// it, this replica cannot keep the promises that it made with it, and gives up its identity.
    pub async fn require(&self, index: u64, damage: &commitlog::Error) -> Result<(), Error> {
        let mut led_since = None;
        while !self.repair(index).await {
            if self.peers.is_alone() {
                let error = Error::Unrepairable(damage.to_string());
                self.lifecycle.stop(error.clone());
                return Err(error);
            }
            let is_led = self.peers.reports().leader().is_some();
            led_since = is_led.then(|| led_since.unwrap_or_else(Instant::now));
            if led_since.is_some_and(|since| since.elapsed() > FRESH) {
                return Err(self.lifecycle.rejoin(format!("{damage}, and no peer has a copy")).await);
            }
            self.lifecycle.wait_for(format!("waiting for a peer that holds entry {index}: {damage}"), None);
            sleep(RETRY_PAUSE / 2).await;
        }
        Ok(())
    }

    /// Works through the suspects, one at a time. `floor` gives the state machine's floor, or zero until Raft runs.
    pub async fn run(&self, floor: impl Fn() -> u64) -> Infallible {
        self.peers.disk.hole.into_iter().for_each(|index| self.suspect(index));
        loop {
            let next = self.suspects.lock().iter().map(|(&index, suspect)| (suspect.retry_at, index)).min();
            let (is_retry, index) = match next {
                Some((retry_at, index)) if retry_at.is_none_or(|at| at <= Instant::now()) => {
                    (retry_at.is_some(), index)
                }
                Some(_) => {
                    _ = timeout(RETRY_PAUSE / 4, self.added.notified()).await;
                    continue;
                }
                None => {
                    self.added.notified().await;
                    continue;
                }
            };
            // An entry that has expired needs no repair, since its file goes soon.
            let outcome = if is_retry && index < floor() { Ok(()) } else { self.attempt(index, is_retry).await };
            let mut suspects = self.suspects.lock();
            let waiters = suspects.remove(&index).unwrap_or_default().waiters;
            if let Err(cause) = &outcome {
                if !is_retry {
                    tracing::error!(entry = index, cause, "a damaged entry cannot be repaired yet");
                }
                suspects.insert(index, Suspect { retry_at: Some(Instant::now() + RETRY_PAUSE), waiters: Vec::new() });
            }
            drop(suspects);
            waiters.into_iter().for_each(|then| then(outcome.is_ok()));
        }
    }

    async fn attempt(&self, index: u64, is_retry: bool) -> Result<(), String> {
        let log = self.peers.disk.log.clone();
        let checked = log.clone();
        let Err(damage) = blocking(move || checked.read_stored(index)).await else { return Ok(()) };
        // An entry that is still on its way to the file is not damaged.
        if !damage.is_damage() || (!is_retry && self.is_whole_once_synced(index).await) {
            return if damage.is_damage() { Ok(()) } else { Err(damage.to_string()) };
        }
        if !is_retry {
            tracing::error!(cause = %damage, "an entry is damaged");
        }
        if self.peers.is_alone() {
            return Err("the group has no other member".to_owned());
        }

        let Some(mut patch) = blocking(move || log.patch(index)).await.map_err(|cause| cause.to_string())? else {
            return Ok(());
        };
        let mut copies = VecDeque::new();
        loop {
            let wanted;
            (patch, wanted) = blocking(move || {
                let wanted = fill(&mut patch, copies);
                (patch, wanted)
            })
            .await;
            let Some(wanted) = wanted.map_err(|cause| cause.to_string())? else { break };
            (patch, copies) = self.find_copies(patch, wanted).await?;
        }
        blocking(move || patch.apply()).await.map_err(|cause| cause.to_string())?;
        self.repairs.fetch_add(1, Ordering::Relaxed);
        tracing::warn!(entry = index, "the damage has been repaired from a peer");
        Ok(())
    }

    async fn is_whole_once_synced(&self, index: u64) -> bool {
        let log = self.peers.disk.log.clone();
        _ = completed(|done| log.append(Vec::new(), done)).await;
        blocking(move || log.read_stored(index).is_ok()).await
    }

    /// Fetches entries from `wanted` on. A peer's entry is the lost one if both nodes know that index to be committed,
    /// or if the checksums agree.
    async fn find_copies(&self, mut patch: Patch, wanted: u64) -> Result<(Patch, VecDeque<(u64, Record)>), String> {
        let peers = Vec::from_iter(self.peers.reports().fresh().cloned());
        let mut obstacles = Vec::new();
        for peer in peers {
            let Some(address) = peer.reached_at.clone() else { continue };
            let ask = async {
                let request = pb::ReadLogRequest { start: wanted, end: u64::MAX, len_max: FETCH_LEN, snapshot: None };
                read_records(&mut self.peers.client_at(address, peer.replica(), Lane::Bulk)?, request).await
            };
            let obstacle = match timeout(PEER_TIMEOUT, ask).await {
                Ok(Ok((records, answer))) if !records.is_empty() => {
                    let committed_end = answer.committed_end.min(self.peers.disk.committed_end.load(Ordering::Acquire));
                    let (first, is_recognized) = (records[0].clone(), wanted < committed_end);
                    let is_same;
                    (is_same, patch) = blocking(move || (is_recognized || patch.recognizes(&first), patch)).await;
                    if is_same {
                        return Ok((patch, (wanted..committed_end.max(wanted + 1)).zip(records).collect()));
                    }
                    "may hold another entry there".to_owned()
                }
                Ok(Ok(_)) => "does not hold it".to_owned(),
                Ok(Err(status)) => format!("cannot send it: {}", status.message()),
                Err(_) => "does not answer".to_owned(),
            };
            obstacles.push(format!("node {} {obstacle}", peer.identity.node_id));
        }
        Err(if obstacles.is_empty() { "no peer is in reach".to_owned() } else { obstacles.join("; ") })
    }
}

/// Returns the next index that neither the log nor `copies` can supply.
fn fill(patch: &mut Patch, mut copies: VecDeque<(u64, Record)>) -> Result<Option<u64>, commitlog::Error> {
    while let Some(wanted) = patch.wanted()? {
        while copies.pop_front_if(|(index, _)| *index < wanted).is_some() {}
        match copies.pop_front() {
            Some((_, record)) => patch.push(&record),
            None => return Ok(Some(wanted)),
        }
    }
    Ok(None)
}
