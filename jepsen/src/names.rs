//! How a history names messages, topics and queues.

use std::fmt;

use serde::Serialize;

/// The id of a message, from which its body follows.
pub type Id = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Queue {
    pub group: usize,
    pub topic: Topic,
    pub id: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    #[default]
    Main,
    DeadLetters,
    /// This and those below belong to the application workload.
    Events,
    /// The topic whose messages have keys.
    Orders,
    /// The retry topic of the application in question.
    Retries,
}

impl fmt::Display for Queue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.topic {
            Topic::Main => write!(out, "queue {} of group {}", self.id, self.group),
            Topic::DeadLetters => write!(out, "the dead letters of group {}", self.group),
            Topic::Events => write!(out, "queue {} of the events of group {}", self.id, self.group),
            Topic::Orders => write!(out, "queue {} of the orders of group {}", self.id, self.group),
            Topic::Retries => write!(out, "the retries of group {}", self.group),
        }
    }
}
