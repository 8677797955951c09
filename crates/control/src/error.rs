//! x

/// Only after `Unknown` may the change have been made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("{0}")]
    Refused(String),
    /// The same change may succeed later.
    #[error("{0}")]
    Unavailable(String),
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}
