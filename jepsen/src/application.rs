//! The applications of the `application` workload, each a consumer group, and the messages that they ask for.

use std::fmt;

use clap::ValueEnum;
use ferrymq_tests::Filter;
use serde::Serialize;

use crate::names::{Id, Topic};
use crate::spelling::spell;

pub const TOPICS: [Topic; 2] = [Topic::Events, Topic::Orders];

/// Its name is that of its consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Application {
    JavaPush,
    /// A push consumer that asks to start at the time at which its process starts.
    JavaFromNow,
    JavaOrderly,
    JavaLite,
    JavaPop,
    GoPush,
    CppPush,
    GrpcSimple,
    GrpcPush,
    GrpcSimpleFifo,
    GrpcPushFifo,
}

use Application::*;

#[derive(Clone, Copy)]
enum Interest {
    All,
    NotBlue,
    NotGreen,
    Europe,
}

impl Application {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn topic(self) -> Topic {
        match self {
            JavaOrderly | GrpcSimpleFifo | GrpcPushFifo => Topic::Orders,
            _ => Topic::Events,
        }
    }

    fn interest(self) -> Interest {
        match self {
            JavaFromNow | GrpcPushFifo => Interest::All,
            JavaPush | JavaOrderly | JavaLite | GrpcSimple => Interest::NotBlue,
            CppPush => Interest::NotGreen,
            JavaPop | GoPush | GrpcPush | GrpcSimpleFifo => Interest::Europe,
        }
    }

    pub fn filter(self) -> Filter<'static> {
        match self.interest() {
            Interest::All => Filter::All,
            Interest::NotBlue => Filter::Tags("red || green"),
            Interest::NotGreen => Filter::Tags("red || blue"),
            Interest::Europe => Filter::Sql("region = 'eu'"),
        }
    }

    /// Whether its filter accepts the message, worked out without the product's code.
    pub fn wants(self, id: Id) -> bool {
        match self.interest() {
            Interest::All => true,
            Interest::NotBlue => tag(id) != "blue",
            Interest::NotGreen => tag(id) != "green",
            Interest::Europe => region(id) == "eu",
        }
    }
}

impl fmt::Display for Application {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self, out)
    }
}

pub fn tag(id: Id) -> &'static str {
    ["red", "green", "blue"][(id % 3) as usize]
}

pub fn region(id: Id) -> &'static str {
    if id.is_multiple_of(2) { "eu" } else { "us" }
}

/// Whether listeners fail this event the first time that they get it. All of these are green, so the C++ consumer gets
/// none: it would send back its whole batch unseen, and drop what the broker does not take.
pub fn fails_once(id: Id) -> bool {
    id % 42 == 4
}
