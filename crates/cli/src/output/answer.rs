//! The forms of an answer: text for people, JSON for scripts, or bare names for pipes.
//!
//! With --json, standard output holds nothing but JSON. An answer that lacks a group is shown, and then fails.

use std::collections::BTreeMap;

use anyhow::ensure;
use clap::Args;
use ferrymq_proto::admin as pb;
use serde::Serialize;

use super::escape;
use super::format::titled;
use super::terminal::{print, print_json};

pub const DRY_RUN: &str = "This was a dry run, so nothing was changed.";

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Names {
    /// Print only the names or ids, one a line
    #[arg(long, conflicts_with = "json")]
    names: bool,
}

impl Output {
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        if self.json { print_json(value) } else { self.tell(text()) }
    }

    /// Prints text that is only for people, and so is left out with --json.
    pub fn tell(self, text: impl AsRef<str>) -> anyhow::Result<()> {
        if self.json || text.as_ref().is_empty() { Ok(()) } else { print(text.as_ref()) }
    }

    /// Prints a list whose first column holds the names. `none` is printed instead of a table without rows.
    pub fn list<const N: usize>(
        self,
        Names { names }: Names,
        value: &impl Serialize,
        head: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
        none: &str,
    ) -> anyhow::Result<()> {
        if names {
            return rows.into_iter().try_for_each(|row| print(escape::line(&row[0])));
        }
        self.show(value, || titled(head, rows).unwrap_or_else(|| none.to_owned()))
    }
}

/// Returns `none` only if every group has answered, since only then is it known that there are none.
pub fn if_complete<'a>(missing: &[pb::Missing], none: &'a str) -> &'a str {
    if missing.is_empty() { none } else { "" }
}

/// Fails if a group has not answered. A command calls this after it has shown what the others said.
pub fn complete(missing: &[pb::Missing]) -> anyhow::Result<()> {
    let causes = BTreeMap::from_iter(missing.iter().map(|it| (&it.group, &it.cause)));
    let causes = Vec::from_iter(causes.iter().map(|(group, cause)| format!("{group} ({cause})")));
    ensure!(
        causes.is_empty(),
        "the answer is incomplete: it lacks {}; see `ferrymq doctor`, or ask one group with --group",
        causes.join(" and ")
    );
    Ok(())
}
