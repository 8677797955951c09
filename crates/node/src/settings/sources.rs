//! The places that a setting can come from, in their order of precedence.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::reader::Reader;
use super::{file, listeners};

const PREFIX: &str = "FERRYMQ_";
/// From 0 to 1. A key that is less like a misspelling than this is not suggested.
const LIKENESS_MIN: f64 = 0.55;
/// Names the file, so it is not a setting itself.
pub const CONFIG_VARIABLE: &str = "FERRYMQ_CONFIG";

/// Those of the commands that ask a node, which are no settings either.
pub mod variables {
    pub const SERVER: &str = "FERRYMQ_SERVER";
    pub const ACCESS_KEY: &str = "FERRYMQ_ACCESS_KEY";
    pub const SECRET_KEY: &str = "FERRYMQ_SECRET_KEY";
    pub const TLS: &str = "FERRYMQ_TLS";
    pub const CA: &str = "FERRYMQ_CA";
    pub const CLIENT_CERTIFICATE: &str = "FERRYMQ_CLIENT_CERTIFICATE";
    pub const CLIENT_KEY: &str = "FERRYMQ_CLIENT_KEY";
    pub(super) const ALL: [&str; 7] = [SERVER, ACCESS_KEY, SECRET_KEY, TLS, CA, CLIENT_CERTIFICATE, CLIENT_KEY];
}

/// Each field overrides those before it.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A command's own defaults, by key.
    pub defaults: Vec<(&'static str, String)>,
    pub file: Option<PathBuf>,
    pub environment: Vec<(OsString, OsString)>,
    /// `KEY=VALUE`.
    pub sets: Vec<String>,
    /// By key.
    pub flags: Vec<(&'static str, String)>,
}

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

/// A value for a known key, not yet parsed.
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

impl Sources {
    /// Hands everything that was given to the reader, in rising precedence.
    pub(super) fn collect(&self, keys: &[String], reader: &mut Reader) -> anyhow::Result<()> {
        reader.given.extend(self.defaults.iter().map(|(key, text)| Given::text(key, text, Origin::Default)));
        // The other sources may say in which format its error is to be logged.
        let from_file = self.file.as_ref().map_or(Ok(()), |path| file::read(path, keys, reader));
        reader.given.extend(self.variables(keys, &mut reader.report.warnings)?);
        for set in &self.sets {
            match parse_set(set, keys) {
                Ok(given) => reader.given.push(given),
                Err(problem) => reader.mistakes.add(&Origin::Set, problem)?,
            }
        }
        reader.given.extend(self.flags.iter().map(|(key, text)| Given::text(key, text, Origin::Flag(key))));
        from_file
    }

    fn variables(&self, keys: &[String], warnings: &mut Vec<String>) -> anyhow::Result<Vec<Given>> {
        let mut given = Vec::new();
        for (name, value) in &self.environment {
            let name = name.to_string_lossy();
            // Compose and Helm templates pass an empty string for what was left unset.
            let is_setting = name != CONFIG_VARIABLE && !variables::ALL.contains(&&*name) && !value.is_empty();
            let Some(suffix) = name.strip_prefix(PREFIX).filter(|_| is_setting) else { continue };
            let listener = listeners::name_in(&suffix.to_ascii_lowercase(), '_').map(str::to_owned);
            let keys = &listeners::keys_for(listener.as_deref(), keys).with_context(|| name.to_string())?;
            if let Some(key) = keys.iter().find(|key| variable(key) == name) {
                let text = value.to_str().with_context(|| format!("{name}: {key}: the value is not UTF-8"))?;
                given.push(Given::text(key, text, Origin::Variable(name.into_owned())));
            } else {
                // Not an error, since Kubernetes sets variables such as FERRYMQ_PORT for a Service of that name.
                let hint = hint(suffix, keys, variable);
                warnings.push(format!("ignoring {name}, which is not a setting; {hint}"));
            }
        }
        Ok(given)
    }
}

fn parse_set(set: &str, keys: &[String]) -> anyhow::Result<Given> {
    let (key, text) = set.split_once('=').with_context(|| {
        // A secret may follow its key after a colon or a space.
        let set = set.split([':', ' ']).next().unwrap_or_default();
        format!("{set:?} has no value; write KEY=VALUE, as in --set ports.http=8181")
    })?;
    Ok(Given::text(&known_key(key.trim(), keys)?, text, Origin::Set))
}

pub(super) fn variable(key: &str) -> String {
    format!("{PREFIX}{}", key.replace('.', "_").to_ascii_uppercase())
}

pub(super) fn known_key(name: &str, keys: &[String]) -> anyhow::Result<String> {
    let keys = listeners::keys_for(listeners::name_in(name, '.'), keys)?;
    let known = keys.iter().find(|key| *key == name).cloned();
    known.ok_or_else(|| anyhow!("unknown key {name:?}; {}", hint(name, &keys, str::to_owned)))
}

fn hint(name: &str, keys: &[String], spell: fn(&str) -> String) -> String {
    match Vec::from_iter(nearest(name, keys).into_iter().map(spell)).join(" or ") {
        names if names.is_empty() => "`ferrymq serve --check` lists the settings".to_owned(),
        names => format!("did you mean {names}?"),
    }
}

/// The keys that are most like `name`: all of a table's if it is most like the table's name.
fn nearest<'a>(name: &str, keys: &'a [String]) -> Vec<&'a str> {
    let letters = |name: &str| name.replace(['.', '_', '-'], "").to_lowercase();
    let resemblance = |other: &str| {
        let (name, other) = (letters(name), letters(other));
        strsim::normalized_damerau_levenshtein(&name, &other).max(strsim::sorensen_dice(&name, &other))
    };
    let likeness = |key: &str| {
        // In TOML a key that is appended to a file lands in the last table.
        if name.strip_suffix(key).is_some_and(|table| table.ends_with('.')) {
            return 1.0;
        }
        resemblance(key).max(key.split_once('.').map_or(0.0, |(table, _)| resemblance(table)))
    };
    let best = keys.iter().map(String::as_str).map(likeness).fold(LIKENESS_MIN, f64::max);
    keys.iter().map(String::as_str).filter(|key| likeness(key) >= best).collect()
}
