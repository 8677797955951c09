//! A value as a source gave it, and where in that source it stands.

use std::fmt;
use std::path::PathBuf;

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
