//! The reasons why a key is not carried over, which `reasons.toml` lists.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// The least likeness, from 0 to 1, at which a known key is suggested for an unknown one.
const LIKENESS_MIN: f64 = 0.6;
/// The longest key that is shown or looked up. All of RocketMQ's are far shorter.
pub const KEY_LEN_MAX: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NotNeeded,
    NoCounterpart,
    Instead,
    Overridden,
    Unknown,
    Unreadable,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotNeeded => "not needed",
            Self::NoCounterpart => "no counterpart",
            Self::Instead => "do this instead",
            Self::Overridden => "overridden",
            Self::Unknown => "unknown key",
            Self::Unreadable => "unreadable",
        })
    }
}

#[derive(Deserialize)]
pub struct Reason {
    pub kind: Kind,
    pub why: String,
    /// The keys that it applies to, with white space between them.
    keys: String,
}

#[derive(Deserialize)]
struct File {
    reasons: Vec<Reason>,
}

/// Each key that has a reason.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Reason)> {
    static FILE: LazyLock<File> =
        LazyLock::new(|| toml::from_str(include_str!("reasons.toml")).expect("a test reads reasons.toml"));
    FILE.reasons.iter().flat_map(|reason| reason.keys.split_whitespace().map(move |key| (key, reason)))
}

pub fn nearest<'a>(name: &str, keys: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = keys.map(|key| (strsim::normalized_levenshtein(&name, &key.to_lowercase()), key));
    scored.filter(|(likeness, _)| *likeness >= LIKENESS_MIN).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, key)| key)
}
