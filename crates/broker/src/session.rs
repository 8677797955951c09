//! The client connections of this node.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_model::{QueueId, QueueOffset, Timestamp};
use ferrymq_state::pb;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::Delivery;

/// Bounds the messages that are in memory for a client that is slow to take them.
const READS_MAX: usize = 8;

/// What a broker tells a client unasked.
#[derive(Clone, Copy, Debug)]
pub enum Push<'a> {
    MembersChanged {
        consumer_group: &'a str,
    },
    /// Asks a producer for its decision. The first check is number 1.
    Check {
        half: &'a Delivery,
        number: u32,
    },
    Reply(&'a Delivery),
    Rewind {
        consumer_group: &'a str,
        topic: &'a str,
        offsets: &'a [(QueueId, QueueOffset)],
    },
}

/// An edge's end of a connection.
pub trait Link: Send + Sync + 'static {
    /// Must not block. Returns whether the connection is open and has taken it.
    fn push(&self, push: Push<'_>) -> bool;
}

pub struct Session {
    pub(crate) id: pb::ConnectionId,
    pub(crate) address: String,
    pub(crate) link: Box<dyn Link>,
    pub(crate) reads: Semaphore,
    /// Held while a command about the connection is proposed, so that those keep their order.
    pub(crate) presence: Mutex<Presence>,
    /// Where it may hold leases that this node renews.
    pub(crate) renewed: Mutex<HashSet<pb::GroupTopic>>,
    /// Leases from these times are not renewed. Newest first.
    pub(crate) disowned: Mutex<VecDeque<Range<Timestamp>>>,
}

pub(crate) struct Presence {
    /// What the roster should say.
    pub client: Option<pb::Client>,
    pub heard: Instant,
}

pub(crate) struct Sessions {
    /// The replica and the boot of every connection here.
    pub node: pb::ConnectionId,
    count: AtomicU64,
    open: RwLock<HashMap<pb::ConnectionId, Arc<Session>>>,
}

impl Sessions {
    pub fn new(node: pb::ConnectionId) -> Self {
        Self { node, count: AtomicU64::new(0), open: RwLock::default() }
    }

    pub fn open(&self, address: String, link: Box<dyn Link>) -> Arc<Session> {
        let id = pb::ConnectionId { number: self.count.fetch_add(1, Ordering::Relaxed), ..self.node };
        let presence = Mutex::new(Presence { client: None, heard: Instant::now() });
        let (reads, (renewed, disowned)) = (Semaphore::new(READS_MAX), Default::default());
        let session = Arc::new(Session { id, address, link, reads, presence, renewed, disowned });
        self.open.write().insert(id, session.clone());
        session
    }

    pub fn remove(&self, id: pb::ConnectionId) {
        self.open.write().remove(&id);
    }

    /// `None` also for a connection of another node.
    pub fn get(&self, id: pb::ConnectionId) -> Option<Arc<Session>> {
        self.open.read().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.open.read().values().cloned().collect()
    }
}
