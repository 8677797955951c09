//! A value as a source gave it, where in that source it stands, and the mistakes that are found there. Those are
//! gathered, so that one run shows them all.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::ensure;

/// The most mistakes that are gathered. A file of another kind would have one on every line.
const MISTAKES_MAX: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    File { path: PathBuf, line: usize, column: usize },
    Variable(String),
    Set,
    Flag(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line, column } => write!(f, "{}:{line}:{column}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Set => f.write_str("--set"),
            Self::Flag(key) => write!(f, "--{}", key.replace('_', "-")),
        }
    }
}

/// A value for a known key, which has not been parsed yet.
pub(super) struct Given {
    pub key: String,
    pub raw: Raw,
    pub origin: Origin,
}

pub(super) enum Raw {
    Text(String),
    /// A TOML array, or a table as `KEY=VALUE` items.
    Items(Vec<String>),
}

impl Given {
    pub fn text(key: &str, text: &str, origin: Origin) -> Self {
        Self { key: key.to_owned(), raw: Raw::Text(text.to_owned()), origin }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct Mistake {
    pub origin: Origin,
    pub(super) problem: String,
}

#[derive(Debug, Default, thiserror::Error)]
pub struct Mistakes(Vec<Mistake>);

impl Mistakes {
    /// Yields the mistakes in the file by line and column, and then the others.
    pub fn iter(&self) -> impl Iterator<Item = &Mistake> {
        let mut sorted = Vec::from_iter(&self.0);
        sorted.sort_by_key(|mistake| match mistake.origin {
            Origin::File { line, column, .. } => (line, column),
            _ => (usize::MAX, 0),
        });
        sorted.into_iter()
    }

    /// Fails once there are too many to go on.
    pub(super) fn add(&mut self, origin: &Origin, problem: impl Display) -> anyhow::Result<()> {
        self.0.push(Mistake { origin: origin.clone(), problem: format!("{problem:#}") });
        ensure!(self.0.len() < MISTAKES_MAX, "there are too many mistakes");
        Ok(())
    }

    /// Returns the mistakes in place of `result` if there are any, since its error may only follow from them.
    pub(super) fn or<T>(self, result: anyhow::Result<T>) -> anyhow::Result<T> {
        if self.0.is_empty() { result } else { Err(self.into()) }
    }
}

impl Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(Mistake::to_string)).join("\n"))
    }
}
