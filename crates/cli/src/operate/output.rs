//! The forms of an answer: for people, for scripts, or as bare names.

use std::collections::BTreeMap;

use anyhow::ensure;
use clap::Args;
use ferrymq_proto::admin as pb;
use serde::Serialize;

use crate::escape;
use crate::terminal::{print, print_json, table};

pub const DRY_RUN: &str = "This was a dry run, so nothing was changed.";

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Names {
    /// Only the names or ids, one a line
    #[arg(long, conflicts_with = "json")]
    names: bool,
}

impl Output {
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        if self.json { print_json(value) } else { self.tell(text()) }
    }

    /// What only people are told.
    pub fn tell(self, text: impl AsRef<str>) -> anyhow::Result<()> {
        if self.json || text.as_ref().is_empty() { Ok(()) } else { print(text.as_ref()) }
    }

    /// The first column holds the names. `none` stands in for a table without rows.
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

/// `None` without rows.
pub fn titled<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Option<String> {
    let mut rows = rows.into_iter().peekable();
    rows.peek()?;
    Some(table([head.map(str::to_owned)].into_iter().chain(rows)))
}

pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(fields.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

pub fn sections(sections: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
}

/// Those that hold, each after a comma.
pub fn notes<const N: usize>(notes: [(bool, &str); N]) -> String {
    notes.into_iter().filter(|(holds, _)| *holds).flat_map(|(_, note)| [", ", note]).collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The settings that differ, each as `name: old -> new`.
pub fn diff<const N: usize>(before: [(&str, String); N], after: [(&str, String); N]) -> Vec<String> {
    let changed = before.into_iter().zip(after).filter(|(old, new)| old != new);
    changed.map(|((name, old), (_, new))| format!("{name}: {old} -> {new}")).collect()
}

/// "There are none" can be said only if every group has answered.
pub fn if_complete<'a>(missing: &[pb::Missing], none: &'a str) -> &'a str {
    if missing.is_empty() { none } else { "" }
}

/// An answer that lacks a group is shown, and then fails.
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
