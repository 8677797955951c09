//! The kinds of fault, and the record of one that has happened. The nemesis writes such records, and the checkers read
//! them.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use ferrymq_tests::NodeId;
use serde::{Deserialize, Serialize};

use crate::history::Micros;
use crate::spelling::spell;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: Kind,
    pub group: usize,
    pub nodes: Vec<NodeId>,
    pub detail: String,
    /// When the harness began to inject the fault.
    pub begun: Micros,
    /// It was fully in force from `start` to `end`.
    pub start: Micros,
    pub end: Micros,
    /// Whether there is evidence of an effect, such as a dropped packet or a lost write.
    pub took_effect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    KillOne,
    KillMajority,
    KillAll,
    Pause,
    LeftBehind,
    Isolate,
    Halves,
    Link,
    OneWay,
    Loss,
    SlowLink,
    Clock,
    PowerOne,
    PowerAll,
    BitFlip,
    Truncate,
    Wipe,
    LastCopy,
    FullDisk,
    FailingSync,
    HangingSync,
    SlowDisk,
    Member,
    Transfer,
    RollingRestart,
    SharedJump,
    LongStop,
    AllFull,
    OddSetting,
    Grow,
    Shrink,
    Recreate,
    AddGroup,
    Seek,
    Restore,
    RestartConsumers,
    PauseConsumers,
    Expire,
}

use Kind::*;

const OPERATOR: &[Kind] = &[Grow, Shrink, Recreate, AddGroup, Seek, Restore, RestartConsumers, PauseConsumers, Expire];

const FAMILIES: [(&str, &[Kind]); 7] = [
    ("kill", &[KillOne, KillMajority, KillAll]),
    ("partition", &[Isolate, Halves, Link, OneWay]),
    ("power", &[PowerOne, PowerAll]),
    ("disk", &[BitFlip, Truncate, Wipe, LastCopy, FullDisk, FailingSync, HangingSync]),
    ("slow", &[SlowDisk, SlowLink]),
    ("alike", &[SharedJump, LongStop, AllFull, OddSetting]),
    ("operator", OPERATOR),
];

impl Kind {
    pub fn needs_root(self) -> bool {
        matches!(self, Isolate | Halves | Link | OneWay | Loss | SlowLink | PowerOne | PowerAll | FullDisk | AllFull)
    }

    /// Only the application workload has these, and they begin on a cluster that is whole.
    pub fn is_about_applications(self) -> bool {
        OPERATOR.contains(&self)
    }

    /// These begin on a cluster that is whole, and have their episode to themselves. The loss of a last copy is a
    /// combination already, and a node that starts during a jump of all clocks cannot know of it.
    pub fn comes_alone(self) -> bool {
        matches!(self, LastCopy | SharedJump | LongStop)
    }

    /// Faults that are to overlap begin in this order, so that none waits for a node that an earlier one has frozen.
    pub fn start_order(self) -> u8 {
        match self {
            RestartConsumers | Expire => 0,
            PauseConsumers => 1,
            Grow | Shrink | Recreate | AddGroup | Seek | Restore => 2,
            LeftBehind | OddSetting => 3,
            KillOne | KillMajority | KillAll | PowerOne | PowerAll => 5,
            Pause | HangingSync => 6,
            _ => 4,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self, out)
    }
}

/// A list of kinds, as it was written.
#[derive(Clone, Debug)]
pub struct Choice {
    text: String,
    pub kinds: Vec<Kind>,
}

impl Choice {
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (all, mut kinds) = (Kind::value_variants(), Vec::new());
        for word in text.split(',') {
            match FAMILIES.iter().chain([&("all", all)]).find(|(name, _)| *name == word) {
                Some((_, family)) => kinds.extend(*family),
                None => kinds.push(<Kind as ValueEnum>::from_str(word, false).map_err(|_| {
                    let names =
                        FAMILIES.iter().map(|(name, _)| name.to_string()).chain(all.iter().map(Kind::to_string));
                    format!("there is no fault {word:?}; there are all, {}", Vec::from_iter(names).join(", "))
                })?),
            }
        }
        kinds.sort();
        kinds.dedup();
        Ok(Self { text: text.to_owned(), kinds })
    }
}
