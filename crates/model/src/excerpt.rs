//! Bounded quotations of input.

use std::fmt;

const CHARS_MAX: usize = 140;

/// Quotes a client's text in an error, which stays small whatever the client sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt(String);

impl From<&str> for Excerpt {
    fn from(text: &str) -> Self {
        match text.char_indices().nth(CHARS_MAX) {
            Some((cut, _)) => Self(format!("{}...", &text[..cut])),
            None => Self(text.to_owned()),
        }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}
