//! What the clients did and saw. The checkers know nothing else about the workload.

use std::ops::Range;
use std::time::{Duration, Instant};

use ferrymq_tests::{NodeId, now_ms};
use parking_lot::Mutex;
use serde::Serialize;

use crate::application::Application;
use crate::names::{Id, Queue, Topic};

/// A time since the start of the run, on the harness's monotonic clock.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

pub fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// It has had no effect, and never will.
    Failed(String),
    /// It may take effect at any time after its start.
    Unknown(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Remoting,
    Grpc,
    /// The protocol that the stock client speaks.
    Stock,
}

#[derive(Clone, Debug, Serialize)]
pub struct Op {
    pub start: Micros,
    pub end: Micros,
    pub client: u32,
    pub group: usize,
    /// The node that was asked, which stock clients do not tell.
    pub node: Option<NodeId>,
    pub protocol: Protocol,
    pub status: Status,
    #[serde(flatten)]
    pub event: Event,
}

impl Op {
    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    pub fn may_have_happened(&self) -> bool {
        !matches!(self.status, Status::Failed(_))
    }
}

/// A request, with what was answered if it succeeded.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// `tries` is how often the client may have sent it by itself. gRPC names no queue.
    Send {
        id: Id,
        kind: Kind,
        tries: usize,
        queue: Option<Queue>,
        offset: Option<u64>,
    },
    /// A reader that is `pinned` holds retention back, so nothing expires before it.
    Read {
        queue: Queue,
        from: u64,
        pinned: bool,
        messages: Vec<Seen>,
        moved_to: Option<u64>,
    },
    /// A stock consumer has handed a message to its application.
    Deliver {
        id: Option<Id>,
    },
    // An operation has an `end` of its own.
    #[serde(rename = "queue_end")]
    End {
        queue: Queue,
        offset: Option<u64>,
    },
    Recall {
        id: Id,
    },
    Decide {
        id: Id,
        commit: bool,
    },
    Commit {
        queue: Queue,
        offset: u64,
    },
    Query {
        queue: Queue,
        offset: Option<u64>,
    },
    Lock {
        queue: Queue,
        owner: u64,
        granted: bool,
    },
    Unlock {
        queue: Queue,
        owner: u64,
    },
    Receive {
        invisible: Micros,
        leases: Vec<Leased>,
    },
    Ack {
        id: Id,
        attempt: u32,
    },
    CreateTopic {
        id: u64,
    },
    FindTopic {
        id: u64,
        found: bool,
    },
    /// An application's handler was called. If it has `failed` the message, that is to come again.
    Handle {
        application: Application,
        id: Option<Id>,
        failed: bool,
    },
    /// What the admin API said of every queue that it counts for the application.
    Lag {
        application: Application,
        queues: Vec<QueueLag>,
    },
    /// The admin API showed this record of a jump for the first time.
    Skip {
        application: Application,
        queue: Queue,
        offsets: Range<u64>,
        cause: Cause,
    },
    /// The operator has moved an application to the offsets in `moves`.
    Seek {
        application: Application,
        moves: Vec<(Queue, u64)>,
    },
    DeleteTopic {
        topic: Topic,
    },
    /// It lasts from the start of the backup until the group's old nodes have ended.
    Restore {},
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct QueueLag {
    pub queue: Queue,
    pub offset: Option<u64>,
    pub end: u64,
    pub lag: u64,
}

/// Why an offset has passed messages, as the broker has recorded it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Seek,
    Retention,
    Other(String),
}

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Send { .. } => "send",
            Self::Read { .. } => "read",
            Self::Deliver { .. } => "deliver",
            Self::End { .. } => "queue_end",
            Self::Recall { .. } => "recall",
            Self::Decide { .. } => "decide",
            Self::Commit { .. } => "commit",
            Self::Query { .. } => "query",
            Self::Lock { .. } => "lock",
            Self::Unlock { .. } => "unlock",
            Self::Receive { .. } => "receive",
            Self::Ack { .. } => "ack",
            Self::CreateTopic { .. } => "create",
            Self::FindTopic { .. } => "find",
            Self::Handle { .. } => "handle",
            Self::Lag { .. } => "lag",
            Self::Skip { .. } => "skip",
            Self::Seek { .. } => "seek",
            Self::DeleteTopic { .. } => "delete",
            Self::Restore {} => "restore",
        }
    }

    pub fn is_remoting_only(&self) -> bool {
        use Event::*;
        matches!(self, Commit { .. } | Lock { .. } | Unlock { .. } | CreateTopic { .. } | FindTopic { .. })
    }

    /// Whether its success always shows that a majority was at work.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Send { .. } | Self::Commit { .. } | Self::Lock { .. } | Self::Unlock { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Plain,
    /// A message of the given message group.
    Keyed(u32),
    Timer {
        due: Micros,
    },
    /// `commit` is what its producer says first, whether it is asked or not.
    Half {
        commit: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Seen {
    pub offset: u64,
    /// `None` if the body is not one that a client could have sent.
    pub id: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Leased {
    pub id: Option<Id>,
    /// The number of the delivery, counted from 1.
    pub attempt: u32,
}

pub struct Recorder {
    started: Instant,
    started_unix_millis: u64,
    ops: Mutex<Vec<Op>>,
}

impl Recorder {
    pub fn start() -> Self {
        // The clocks are read in this order, so that a wall-clock time is never taken for a later one in the history.
        let started = Instant::now();
        Self { started, started_unix_millis: now_ms() + 1, ops: Mutex::default() }
    }

    pub fn now(&self) -> Micros {
        micros(self.started.elapsed())
    }

    /// Converts a time of the history to the wall clock, rounding up.
    pub fn unix_millis(&self, time: Micros) -> u64 {
        self.started_unix_millis + time.div_ceil(1000)
    }

    /// Converts a wall-clock time to one of the history, rounding up.
    pub fn time_of(&self, unix_millis: u64) -> Micros {
        (unix_millis + 3).saturating_sub(self.started_unix_millis) * 1000
    }

    pub fn record(&self, op: Op) {
        self.ops.lock().push(op);
    }

    /// Returns the operations in the order of their starts.
    pub fn ops(&self) -> Vec<Op> {
        let mut ops = self.ops.lock().clone();
        ops.sort_by_key(|op| op.start);
        ops
    }
}
