//! Runs the reads that may block on the disk, on threads where that harms nobody.
//!
//! No read returns a message that fails its checksum, and a reader of old data never holds up those at the tail.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_model::compression::{Codec, inflate};
use ferrymq_model::limits::INFLATED_LEN_MAX;
use ferrymq_model::{Message, Position};
use ferrymq_raft::{LocalMember, spawn_blocking};
use ferrymq_state::{Placement, State, pb};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use crate::{Error, Result};

const HOT_READS_MAX: usize = 8;
const COLD_READS_MAX: usize = 8;
const SEARCHES_MAX: usize = 2;
const TRIES_MAX: usize = 8;

/// A stored message, with all that a consumer is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub topic: Arc<str>,
    pub placement: Placement,
    pub message: Message,
}

impl Delivery {
    pub fn is_compressed(&self) -> bool {
        self.message.sys_flag & Message::COMPRESSED != 0
    }

    /// Returns the body as its producer wrote it, or `None` if it is compressed and does not inflate within the limit.
    pub fn plain_body(&self) -> Option<Bytes> {
        let stored = self.message.body.bytes();
        if self.is_compressed() {
            inflate(Codec::of(self.message.sys_flag)?, stored, INFLATED_LEN_MAX)
        } else {
            Some(stored.clone())
        }
    }
}

/// A class of reads. Each lane has its own bounded number of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The index, and messages that are still in memory.
    Hot,
    Cold,
    /// An operator's searches and pages of messages, which may take seconds.
    Search,
    /// The broker's own tasks, which each make one read at a time.
    Duty,
}

pub struct Reader {
    pub state: Arc<State>,
    local: Arc<LocalMember>,
    lanes: [Arc<Semaphore>; 4],
}

impl Reader {
    pub(super) fn new(state: Arc<State>, local: Arc<LocalMember>) -> Self {
        let lanes = [HOT_READS_MAX, COLD_READS_MAX, SEARCHES_MAX, Semaphore::MAX_PERMITS];
        Self { state, local, lanes: lanes.map(|reads| Arc::new(Semaphore::new(reads))) }
    }

    /// Runs a read in its lane. The returned future may be left unpolled for long, so it never holds a thread's permit
    /// or queues for one itself.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reader, turns) = (self.clone(), self.lanes[lane as usize].clone());
        let free_turn = turns.clone().try_acquire_owned();
        let start = move |turn| spawn_blocking(move || (reader.noting(read(&reader)), drop(turn)).0);
        let ended: Result<_, JoinError> = match free_turn {
            Ok(turn) => start(Some(turn)).await,
            Err(_) => tokio::spawn(async move { start(turns.acquire_owned().await.ok()).await }).await.flatten(),
        };
        ended.unwrap_or_else(|cause| Err(Error::Storage(cause.to_string())))
    }

    pub(crate) fn is_cached(&self, location: pb::Location) -> bool {
        self.local.disk().cached_data(location.index, range(location)).is_some()
    }

    /// Whether `recover` has put a blank in place of the entry, so that its messages are lost for good.
    pub(crate) fn is_blank(&self, index: u64) -> bool {
        self.local.disk().is_blank(index)
    }

    fn noting<T>(&self, read: Result<T>) -> Result<T> {
        if let Err(damage @ Error::DamagedIndex(_)) = &read {
            self.local.state_is_damaged(&damage.to_string());
        }
        read
    }

    fn load(&self, location: pb::Location) -> Result<Message, String> {
        let stored = self.local.disk().read_data(location.index, range(location));
        Message::load(stored.map_err(|cause| cause.to_string())?).map_err(|cause| cause.to_string())
    }

    /// Reads a message. If it is damaged, a peer's copy is returned instead, if one can be had at once.
    pub fn message(&self, location: pb::Location) -> Result<Message> {
        // No lock keeps the floor from passing a message between finding its location and reading it.
        let is_trimmed = || location.index < self.state.floor();
        if is_trimmed() {
            return Err(Error::Overtaken);
        }
        let mended = |cause| {
            if !is_trimmed() && self.local.repair_entry(location.index) { self.load(location) } else { Err(cause) }
        };
        self.load(location).or_else(mended).map_err(|cause| match is_trimmed() {
            true => Error::Overtaken,
            false => Error::Storage(format!("entry {}: {cause}", location.index)),
        })
    }

    pub fn delivery(&self, placement: Placement) -> Result<Delivery> {
        let topic = self.state.catalog().topic_by_id(placement.queue.topic).map(|(name, _)| name.clone());
        let topic = topic.ok_or(Error::NoSuchMessage(placement.position))?;
        Ok(Delivery { topic, placement, message: self.message(placement.location)? })
    }

    pub fn delivery_at(&self, position: Position) -> Result<Delivery> {
        again(|| self.delivery(self.state.placement(position)?.ok_or(Error::NoSuchMessage(position))?))
    }
}

/// Repeats a read that a trim or a deletion has overtaken. It must look up anew all that it needs.
pub fn again<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    let mut tries = (0..TRIES_MAX).map(|_| read());
    tries.find(|result| !matches!(result, Err(Error::Overtaken))).unwrap_or(Err(Error::Overtaken))
}

/// Turns the failure to read what has expired or been deleted since it was looked up into `None`.
pub fn unless_gone<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Overtaken | Error::NoSuchMessage(_)) => Ok(None),
        read => read.map(Some),
    }
}

fn range(location: pb::Location) -> Range<usize> {
    location.start as usize..location.start as usize + location.len as usize
}
