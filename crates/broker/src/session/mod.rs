//! The sessions of this node, each of which is one client's connection, and what the broker can push to them.
//!
//! A session holds only what is not in the log, so nothing in it has to outlive its connection.

mod history;
mod stale_commits;

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::budget::Share;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};
pub use ferrymq_proto::siblings::relayed::Answer;
use ferrymq_state::pb;
use ferrymq_state::pb::consumer::Mode;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::history::PullHistory;
pub(crate) use self::history::{CommitEvidence, OffsetSource, Provenance, PullStamp, QueueEpoch};
use crate::Delivery;

/// The most reads of one session at a time, which bounds the messages in memory for a client that is slow to take them.
const READS_MAX: usize = 8;
/// How long a consumer has for its answer to a [`Question`], as in RocketMQ.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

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

/// What an operator asks a consumer.
#[derive(Clone, Copy, Debug)]
pub enum Question<'a> {
    Describe {
        with_stacks: bool,
    },
    /// Has it consume the message outside its queue, so that no offset moves.
    Consume(&'a Delivery),
}

/// The consumer that a question is for. One connection may carry the consumers of many groups.
#[derive(Clone, Copy, Debug)]
pub struct Addressee<'a> {
    pub consumer_group: &'a str,
    pub client_id: &'a str,
}

/// An edge's end of a connection.
pub trait Link: Send + Sync + 'static {
    /// Queues the push without blocking. Returns whether the connection is open and has taken it.
    fn push(&self, push: Push<'_>) -> bool;

    /// Sends the question without blocking. The error says why there is no answer within [`ANSWER_TIMEOUT`].
    fn ask(&self, _: Addressee<'_>, _: Question<'_>) -> BoxFuture<'static, Result<Answer, String>> {
        Box::pin(async { Err("questions are not supported on its connection".to_owned()) })
    }
}

pub struct Session {
    pub(crate) id: pb::ConnectionId,
    pub(crate) address: String,
    pub(crate) link: Box<dyn Link>,
    pub(crate) reads: Semaphore,
    /// The connection's share of the budget of responses. What is read for it counts against this until the edge has
    /// it.
    pub(crate) responses: Share,
    /// This lock is held while a command about the connection is proposed, so that those commands keep their order.
    pub(crate) presence: Mutex<Presence>,
    /// The consumer groups and topics in which it may hold leases that this node renews.
    pub(crate) renewed: Mutex<HashSet<pb::GroupTopic>>,
    /// The times whose leases are not renewed, the newest first.
    pub(crate) disowned: Mutex<VecDeque<Range<Timestamp>>>,
    pub(crate) history: PullHistory,
    is_cpp: AtomicBool,
}

impl Session {
    /// Notes that a request has come from the C++ client, which may be long before its heartbeat.
    pub fn note_cpp(&self) {
        self.is_cpp.store(true, Ordering::Relaxed);
    }

    /// Whether the client is a C++ push consumer, which commits the highest offset that it has ever had, even after it
    /// was moved back.
    pub(crate) fn repeats_old_commits(&self, group: &str) -> bool {
        let known = self.member(group, |client, consumer| client.is_cpp() && consumer.mode() == Mode::Push);
        known.unwrap_or_else(|| self.is_cpp.load(Ordering::Relaxed))
    }

    /// Looks at what its last heartbeat has said of its client, if that is a member of the group.
    pub(crate) fn member<T>(&self, group: &str, look: impl FnOnce(&pb::Client, &pb::Consumer) -> T) -> Option<T> {
        let presence = self.presence.lock();
        let client = presence.client.as_ref()?;
        Some(look(client, client.consumers.get(group)?))
    }

    /// Whether the session's user is entitled to the message. That has to be checked before a push, since anyone can
    /// claim a producer group or a client id.
    pub(crate) fn may_get(&self, guard: &Guard, actions: Actions, delivery: &Delivery) -> bool {
        let caller = self.presence.lock().caller.clone();
        caller.is_some_and(|caller| guard.check(&caller, actions, Resource::Topic(&delivery.topic)).is_ok())
    }
}

pub(crate) struct Presence {
    /// The caller who has put the connection on the roster.
    pub caller: Option<Caller>,
    /// What the roster should say.
    pub client: Option<pb::Client>,
    pub heard: Instant,
}

pub(crate) struct SessionTable {
    /// The replica and the boot of every connection here.
    pub node: pb::ConnectionId,
    count: AtomicU64,
    open: RwLock<HashMap<pb::ConnectionId, Arc<Session>>>,
}

impl SessionTable {
    pub fn new(node: pb::ConnectionId) -> Self {
        Self { node, count: AtomicU64::new(0), open: RwLock::default() }
    }

    pub fn open(&self, address: String, link: Box<dyn Link>, responses: Share) -> Arc<Session> {
        let id = pb::ConnectionId { number: self.count.fetch_add(1, Ordering::Relaxed), ..self.node };
        let presence = Mutex::new(Presence { caller: None, client: None, heard: Instant::now() });
        let (reads, (renewed, disowned, history, is_cpp)) = (Semaphore::new(READS_MAX), Default::default());
        let session =
            Arc::new(Session { id, address, link, reads, responses, presence, renewed, disowned, history, is_cpp });
        self.open.write().insert(id, session.clone());
        session
    }

    pub fn remove(&self, id: pb::ConnectionId) {
        self.open.write().remove(&id);
    }

    /// Returns `None` for a closed connection, and for one of another node.
    pub fn get(&self, id: pb::ConnectionId) -> Option<Arc<Session>> {
        self.open.read().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.open.read().values().cloned().collect()
    }
}
