//! Gives each entry of the table its value, and records where that came from.

use std::fmt;

use anyhow::anyhow;

use super::kinds::Kind;
use super::origin::{Given, Mistakes, Origin, Raw};

#[derive(Default)]
pub(super) struct Reader {
    /// What the sources gave, in rising precedence.
    pub given: Vec<Given>,
    pub report: Report,
    /// A setting with a mistake keeps its default, so that the others can still be read.
    pub mistakes: Mistakes,
}

impl Reader {
    /// Reads a setting whose default is spelled as a user would spell it.
    pub fn get<K: Kind>(&mut self, key: &str, kind: K, default: &str) -> Read<'_, K::Value> {
        let value = kind.parse(default).map_err(|problem| anyhow!("bad default for {key}: {problem}"))?;
        self.derive(key, kind, (&format!("`{default}`"), value))
    }

    /// Reads a setting whose default follows from other settings. `rule` says how, for the reference.
    pub fn derive<K: Kind>(&mut self, key: &str, kind: K, (rule, default): (&str, K::Value)) -> Read<'_, K::Value> {
        let Setting { entries, entry, value } = self.optional(key, &kind)?;
        let value = value.unwrap_or(default);
        let entry = Entry { value: Some(kind.show(&value)), default: rule.to_owned(), ..entry };
        Ok(Setting { entries, entry, value })
    }

    /// Reads a setting that has no default.
    pub fn optional<K: Kind>(&mut self, key: &str, kind: &K) -> Read<'_, Option<K::Value>> {
        let (value, origin) = self.find(key, kind)?.unzip();
        let entry = Entry {
            key: key.to_owned(),
            value: value.as_ref().map(|value| kind.show(value)),
            origin: origin.unwrap_or(Origin::Default),
            default: "none".to_owned(),
            accepts: kind.accepts(),
            help: "",
        };
        Ok(Setting { entries: &mut self.report.entries, entry, value })
    }

    /// The origin of the first of these keys that is set. They must have been read.
    pub fn origin_of_any(&self, keys: &[&str]) -> &Origin {
        keys.iter().map(|key| self.report.origin(key)).find(|it| **it != Origin::Default).unwrap_or(&Origin::Default)
    }

    /// Overridden values are checked too, or a mistake would surface only on the day that its override goes.
    fn find<K: Kind>(&mut self, key: &str, kind: &K) -> anyhow::Result<Option<(K::Value, Origin)>> {
        let mut found = None;
        for Given { raw, origin, .. } in self.given.iter().filter(|given| given.key == key) {
            let parsed = match raw {
                Raw::Text(text) => kind.parse(text.trim()),
                Raw::Items(items) => kind.parse_items(items),
            };
            match parsed {
                Ok(value) => found = Some((value, origin.clone())),
                Err(problem) => {
                    let accepts = kind.accepts().replace('`', "");
                    self.mistakes.add(origin, format!("{key}: {problem}; expected {accepts}"))?;
                }
            }
        }
        Ok(found)
    }
}

type Read<'r, T> = anyhow::Result<Setting<'r, T>>;

/// A setting that has been read. Only [`Self::help`] gives out its value, so no setting lacks a description.
#[must_use]
pub(super) struct Setting<'r, T> {
    entries: &'r mut Vec<Entry>,
    entry: Entry,
    value: T,
}

impl<T> Setting<'_, T> {
    /// Adds the setting to the report with this description, and returns its value.
    pub fn help(self, help: &'static str) -> T {
        self.entries.push(Entry { help, ..self.entry });
        self.value
    }
}

#[derive(Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "a test writes docs/settings.md from the descriptions"))]
pub(super) struct Entry {
    pub key: String,
    /// The effective value, spelled as TOML.
    pub value: Option<String>,
    pub origin: Origin,
    pub default: String,
    pub accepts: String,
    pub help: &'static str,
}

/// The effective settings and their origins. It displays as a configuration file.
#[derive(Debug, Default)]
pub struct Report {
    pub(super) entries: Vec<Entry>,
    /// Likely mistakes that do not prevent a start.
    pub warnings: Vec<String>,
}

impl Report {
    pub fn origin(&self, key: &str) -> &Origin {
        self.entries.iter().find(|entry| entry.key == key).map_or(&Origin::Default, |entry| &entry.origin)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { key, value, origin, .. } in &self.entries {
            match value {
                Some(value) => writeln!(f, "{:<44} # {origin}", format!("{key} = {value}"))?,
                None => writeln!(f, "# {key} is not set")?,
            }
        }
        Ok(())
    }
}
