//! How a change to a group's log can fail.

/// Why a change was not confirmed. Only after `Unknown` may it have been made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// The change was not made, and would be refused again.
    #[error("{0}")]
    Refused(String),
    /// The change was not made, and may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// The change may have been made.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}
