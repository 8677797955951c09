//! Gathers the mistakes in the settings, so that one run shows them all.

use std::fmt::{self, Display};

use anyhow::ensure;

use super::Origin;

/// The most mistakes that are gathered. A file of another kind would have one on every line.
const MISTAKES_MAX: usize = 20;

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
