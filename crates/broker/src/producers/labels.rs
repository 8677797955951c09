//! Checks the texts that label a new message, such as its tag and its keys, where a producer gives them as fields.
//!
//! Two control characters separate the stored properties, so a text that passes can never become another property.

/// Why a text cannot label a message. Each edge words this for the field that it has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelFlaw {
    Blank,
    Contains(char),
}

/// Refuses a text with a control character, or with one of the `separators`.
pub fn check_text(text: &str, separators: &[char]) -> Result<(), LabelFlaw> {
    text.chars().find(|it| it.is_control() || separators.contains(it)).map_or(Ok(()), |it| Err(LabelFlaw::Contains(it)))
}

/// As [`check_text`], and also refuses a blank text.
pub fn check_label(text: &str, separators: &[char]) -> Result<(), LabelFlaw> {
    if text.trim().is_empty() { Err(LabelFlaw::Blank) } else { check_text(text, separators) }
}

/// The character that separates the tags in a filter, and so cannot be in a tag.
pub const TAG_SEPARATOR: char = '|';
