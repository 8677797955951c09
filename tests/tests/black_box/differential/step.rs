//! What a sequence asks of a server, in terms that fit both servers.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    PutTopic {
        topic: String,
        config: TopicConfig,
    },
    DeleteTopic {
        topic: String,
    },
    ShowTopic {
        topic: String,
    },
    Route {
        topic: String,
    },
    TopicStatus {
        topic: String,
    },

    PutGroup {
        group: String,
        config: GroupConfig,
    },
    DeleteGroup {
        group: String,
        with_offsets: bool,
    },
    ShowGroup {
        group: String,
    },
    Progress {
        group: String,
        topic: String,
    },

    /// As a stock client's, it lists every group that the client is in.
    Heartbeat {
        client: usize,
        memberships: Vec<Membership>,
    },
    Unregister {
        client: usize,
        group: String,
    },
    Disconnect {
        client: usize,
        groups: Vec<String>,
    },
    Members {
        group: String,
    },
    Connections {
        group: String,
    },
    CheckFilter {
        group: String,
        topic: String,
        filter: Filter,
    },

    Send {
        to: Queue,
        draft: Draft,
        has_short_names: bool,
    },
    Batch {
        to: Queue,
        drafts: Vec<Draft>,
    },
    BadSend {
        to: Queue,
        draft: Draft,
        flaw: Flaw,
    },
    Timer {
        to: Queue,
        draft: Draft,
        delay: Delay,
    },
    /// Sends two timers, and cancels the first before it is due.
    Cancel {
        to: Queue,
        drafts: [Draft; 2],
        by: Cancel,
    },
    Half {
        to: Queue,
        draft: Draft,
    },
    Decide {
        to: Queue,
        half: u32,
        decision: Decision,
    },
    /// Sends a half, and decides it when the server asks.
    AwaitCheck {
        to: Queue,
        draft: Draft,
        decision: Decision,
    },

    Pull(Pull),
    /// Pulls at the end of the queue, and sends a message while that waits.
    Wake {
        client: usize,
        group: String,
        at: Queue,
        draft: Draft,
    },
    SendBack {
        group: String,
        message: Pulled,
        level: i32,
        retries_max: Option<u32>,
    },
    /// What a Java consumer does when a send-back fails, and an orderly one when it gives up.
    SendRetry {
        group: String,
        draft: Draft,
        retries: u32,
        retries_max: u32,
    },

    Commit {
        client: usize,
        group: String,
        at: Queue,
        offset: u64,
    },
    Committed {
        client: usize,
        group: String,
        at: Queue,
        or_zero: bool,
    },
    Reset {
        group: String,
        topic: String,
        queue: Option<u32>,
        to: Target,
        is_forced: bool,
    },
    MinOffset {
        at: Queue,
    },
    MaxOffset {
        at: Queue,
    },
    FirstStoreTime {
        at: Queue,
    },
    Search {
        at: Queue,
        time: Time,
        is_upper: bool,
    },
    /// Notes a time that lies between the messages before it and those after it.
    Mark,

    Lock {
        group: String,
        client: usize,
        queues: Vec<Queue>,
    },
    Unlock {
        group: String,
        client: usize,
        queues: Vec<Queue>,
    },

    /// Pops until nothing comes, since each server chooses the queue that it takes from first.
    PopAll {
        popper: Popper,
        max: u32,
    },
    PopInOrder {
        popper: Popper,
        max: u32,
        attempt: u32,
    },
    Ack {
        popper: Popper,
        number: u32,
        as_batch: bool,
    },
    /// Makes a popped message invisible for a long time more.
    Extend {
        popper: Popper,
        number: u32,
    },
    /// Makes a popped message visible soon, and pops until it is back.
    Release {
        popper: Popper,
        number: u32,
    },
    /// Pops all for a short time, acks every second one, and pops until the others are back.
    Lapse {
        popper: Popper,
    },

    Find {
        topic: String,
        key: String,
        is_id: bool,
        since: Time,
    },
    View {
        message: Pulled,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue(pub String, pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    pub read: u32,
    pub write: u32,
    pub perm: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    pub consumes: bool,
    pub retry_queues: u32,
    pub retries_max: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub group: String,
    pub topic: String,
    pub filter: Filter,
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Tags(String),
    Sql(String),
}

impl Filter {
    pub const MALFORMED: [&str; 3] = ["amount >", "region IN (1)", "amount BETWEEN 9 AND 1"];

    pub fn is_malformed(&self) -> bool {
        Self::MALFORMED.contains(&self.text())
    }

    pub fn kind(&self) -> &'static str {
        if matches!(self, Self::Sql(_)) { "SQL92" } else { "TAG" }
    }

    pub fn text(&self) -> &str {
        let (Self::Tags(text) | Self::Sql(text)) = self;
        text
    }
}

/// A message to send. Its body begins with its number, which no other message of the sequence has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Draft {
    pub number: u32,
    pub flag: i32,
    /// It may say that the body is compressed, which no server checks.
    pub sys_flag: i32,
    pub properties: Vec<(&'static str, String)>,
}

impl Draft {
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|property| property.0 == name).map(|property| &*property.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    TopicName,
    ReservedTopic,
    LongBody,
    LongProperties,
    NoQueueField,
    DelayIsNoNumber,
    DelayTooLong,
    DelayedBatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    Level(u32),
    Seconds(u64),
    Millis(u64),
    /// At a time that is so many milliseconds from now.
    At(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancel {
    Recall,
    /// By a timer that has this in `TIMER_DEL_UNIQKEY`.
    Id,
    TopicAndId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Unknown = 0,
    Commit = 8,
    Rollback = 12,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pull {
    pub client: usize,
    pub group: String,
    pub at: Queue,
    pub offset: u64,
    pub max: u32,
    /// A push consumer names none, and relies on its heartbeat.
    pub filter: Option<Filter>,
    pub commit: Option<u64>,
}

/// A message that an earlier step has pulled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulled {
    pub from: Queue,
    pub step: usize,
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Popper {
    pub group: String,
    pub topic: String,
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Time(Time),
    Offset(u64),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    LongAgo,
    /// That of the mark in this step.
    Mark(usize),
    Tomorrow,
}

pub fn retry_topic(group: &str) -> String {
    format!("%RETRY%{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("%DLQ%{group}")
}
