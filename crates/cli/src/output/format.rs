//! Lays values out as text: tables, times, counts and differences. Every cell of a table is escaped.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use comfy_table::{Table, presets};

use super::escape;

fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { escape::line(&text) };
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(cell)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn time(millis: u64) -> String {
    const YEAR_9999: u64 = 253_402_300_799_000;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis.min(YEAR_9999))).to_string()
}

/// Lays out a table with a head. Returns `None` if there are no rows.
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

/// Joins the notes whose conditions hold, each after a comma.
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

pub fn now_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
