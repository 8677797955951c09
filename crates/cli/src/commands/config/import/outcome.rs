//! What an import has made of a file: as settings, and as a report for people.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::reasons::Kind;

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub carried: Vec<Carried>,
    /// The keys that were left out, without their values, since any of those may be a secret.
    pub not_carried: Vec<NotCarried>,
    pub left_to_do: Vec<Step>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Carried {
    pub line: usize,
    pub key: &'static str,
    #[serde(flatten)]
    pub to: Assignment,
}

#[derive(Debug, Serialize)]
pub struct Assignment {
    pub setting: &'static str,
    pub value: toml::Value,
    /// The value as `--set` takes it.
    #[serde(skip)]
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct NotCarried {
    pub line: usize,
    pub key: String,
    pub kind: Kind,
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub what: String,
    /// The settings that are proposed for this step. They are written as comments.
    pub add: Vec<Assignment>,
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.setting, self.value)
    }
}

impl Outcome {
    /// The file of settings. It names no line of the source, so it is the same however the source was saved.
    pub fn toml(&self) -> String {
        let mut text = "# Imported from RocketMQ. `ferrymq serve --check` lists every setting.\n".to_owned();
        let mut written = BTreeSet::new();
        for Carried { key, to, .. } in self.carried.iter().filter(|it| written.insert(it.to.setting)) {
            text += &format!("{:<44} # {key}\n", to.to_string());
        }
        for Step { what, add } in &self.left_to_do {
            text += &format!("\n# To do: {what}\n");
            text.extend(add.iter().map(|assignment| format!("#{assignment}\n")));
        }
        text
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.carried.iter().map(|it| it.key).chain(self.not_carried.iter().map(|it| &*it.key));
        let width = keys.map(str::len).max().unwrap_or_default();
        let carried =
            self.carried.iter().map(|Carried { line, key, to }| format!("line {line:<4} {key:<width$}  {to}"));
        section(f, "Carried over", carried)?;
        let row = |NotCarried { line, key, kind, why }: &_| format!("line {line:<4} {key:<width$}  {kind}: {why}");
        section(f, "Not carried over", self.not_carried.iter().map(row))?;
        section(f, "Notes", self.notes.iter().cloned())?;
        let step = |(number, Step { what, add }): (u32, &Step)| {
            format!("{number}. {what}") + &String::from_iter(add.iter().map(|it| format!("\n       {it}")))
        };
        section(f, "Left to do", (1..).zip(&self.left_to_do).map(step))
    }
}

fn section(f: &mut fmt::Formatter<'_>, title: &str, rows: impl Iterator<Item = String>) -> fmt::Result {
    let rows = Vec::from_iter(rows);
    if rows.is_empty() { Ok(()) } else { write!(f, "{title}:\n  {}\n\n", rows.join("\n  ")) }
}
