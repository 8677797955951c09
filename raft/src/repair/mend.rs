//! Replaces damaged entries with a peer's copies.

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

use crate::greetings::FRESH;
use crate::host::blocking;
use crate::log_access::settled;
use crate::peers::Lane;
use crate::transfer::read_records;
use crate::{Error, LocalMember};

const SUSPECTS_MAX: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a reader waits for the first attempt.
const READER_PATIENCE: Duration = Duration::from_secs(1);
const FETCH_LEN: u32 = 1 << 20;

type Waiter = Box<dyn FnOnce(bool) + Send>;

#[derive(Default)]
struct Suspect {
    /// Set once an attempt has failed.
    retry_at: Option<Instant>,
    waiters: Vec<Waiter>,
}

#[derive(Default)]
pub(crate) struct Mender {
    suspects: Mutex<BTreeMap<u64, Suspect>>,
    added: Notify,
    repairs: AtomicU64,
}

impl Mender {
    pub fn suspect(&self, index: u64) {
        self.ask(index, Box::new(drop));
    }

    /// `then` hears whether the entry can be read. Once an attempt has failed, it hears so at once.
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

    pub async fn mend(&self, index: u64) -> bool {
        let (sender, mended) = tokio::sync::oneshot::channel();
        self.ask(index, Box::new(|is_whole| _ = sender.send(is_whole)));
        mended.await.unwrap_or(false)
    }

    /// How many entries are known to be damaged, and how many repairs there have been.
    pub fn counts(&self) -> (u64, u64) {
        let damaged = self.suspects.lock().values().filter(|suspect| suspect.retry_at.is_some()).count();
        (damaged as u64, self.repairs.load(Ordering::Relaxed))
    }

    pub fn count_repair(&self) {
        self.repairs.fetch_add(1, Ordering::Relaxed);
    }
}

impl LocalMember {
    /// For a reader that has met damage. Returns whether the entry can now be read. Blocks for a short while.
    pub fn repair_entry(&self, index: u64) -> bool {
        let (sender, mended) = mpsc::channel();
        self.mender.ask(index, Box::new(move |is_whole| _ = sender.send(is_whole)));
        mended.recv_timeout(crate::host::thread_patience(READER_PATIENCE)).unwrap_or(false)
    }
}

/// For an entry that Raft cannot do without. If the group goes on and still nobody can supply it, this replica
/// cannot keep the promises that it made with it.
pub(crate) async fn insist(local: &Arc<LocalMember>, index: u64, damage: &commitlog::Error) -> Result<(), Error> {
    let mut led_since = None;
    while !local.mender.mend(index).await {
        if local.peers.all_addresses().is_empty() {
            let error = Error::Unrepairable(damage.to_string());
            local.stop(error.clone());
            return Err(error);
        }
        let is_led = local.peers.heard().leader().is_some();
        led_since = is_led.then(|| led_since.unwrap_or_else(Instant::now));
        if led_since.is_some_and(|since| since.elapsed() > FRESH) {
            return Err(local.renounce(format!("{damage}, and no peer has a copy")).await);
        }
        local.wait_for(format!("waiting for a peer that holds entry {index}: {damage}"), None);
        sleep(RETRY_PAUSE / 2).await;
    }
    Ok(())
}

pub(crate) async fn keep_mending(local: &Arc<LocalMember>) -> Infallible {
    let mender = &local.mender;
    local.disk().hole.into_iter().for_each(|index| mender.suspect(index));
    loop {
        let next = mender.suspects.lock().iter().map(|(&index, suspect)| (suspect.retry_at, index)).min();
        let (is_retry, index) = match next {
            Some((retry_at, index)) if retry_at.is_none_or(|at| at <= Instant::now()) => (retry_at.is_some(), index),
            Some(_) => {
                _ = timeout(RETRY_PAUSE / 4, mender.added.notified()).await;
                continue;
            }
            None => {
                mender.added.notified().await;
                continue;
            }
        };
        let outcome = attempt(local, index, is_retry).await;
        let mut suspects = mender.suspects.lock();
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

async fn attempt(local: &Arc<LocalMember>, index: u64, is_retry: bool) -> Result<(), String> {
    if local.core().is_some_and(|core| index < core.applier.floor()) && is_retry {
        // It has expired, and its file goes soon.
        return Ok(());
    }
    let log = local.disk().log.clone();
    let checked = log.clone();
    let Err(damage) = blocking(move || checked.read_stored(index)).await else { return Ok(()) };
    // An entry that is still on its way to the file is not damaged.
    if !damage.is_damage() || (!is_retry && is_whole_once_synced(local, index).await) {
        return if damage.is_damage() { Ok(()) } else { Err(damage.to_string()) };
    }
    if !is_retry {
        tracing::error!(cause = %damage, "an entry is damaged");
    }
    if local.peers.all_addresses().is_empty() {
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
        (patch, copies) = find_copies(local, patch, wanted).await?;
    }
    blocking(move || patch.apply()).await.map_err(|cause| cause.to_string())?;
    local.mender.count_repair();
    tracing::warn!(entry = index, "the damage has been repaired from a peer");
    Ok(())
}

async fn is_whole_once_synced(local: &LocalMember, index: u64) -> bool {
    let log = local.disk().log.clone();
    _ = settled(|done| log.append(Vec::new(), done)).await;
    blocking(move || log.read_stored(index).is_ok()).await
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

/// A peer's entry is the lost one if both nodes know that index to be committed, or if the checksums agree.
async fn find_copies(
    local: &LocalMember,
    mut patch: Patch,
    wanted: u64,
) -> Result<(Patch, VecDeque<(u64, Record)>), String> {
    let peers = Vec::from_iter(local.peers.heard().fresh().cloned());
    let mut obstacles = Vec::new();
    for peer in peers {
        let Some(address) = peer.reached_at.clone() else { continue };
        let ask = async {
            let request = pb::ReadLogRequest { start: wanted, end: u64::MAX, len_max: FETCH_LEN, snapshot: None };
            read_records(&mut local.peers.client_at(address, peer.replica(), Lane::Bulk)?, request).await
        };
        let obstacle = match timeout(PEER_TIMEOUT, ask).await {
            Ok(Ok((records, answer))) if !records.is_empty() => {
                let committed_end = answer.committed_end.min(local.disk().committed_end.load(Ordering::Acquire));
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
