//! The ways in which a call fails. Only a refusal promises that the request has had no effect.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("refused with code {code}: {reason}")]
    Refused { code: i32, reason: String },
    /// The server has answered, but has not said whether the request took effect.
    #[error("{0}")]
    Unknown(String),
    /// The call has timed out or its connection has failed, so the caller should connect anew.
    #[error("{0}")]
    Transport(String),
    /// The server has sent something that the protocol does not allow.
    #[error("{0}")]
    Malformed(&'static str),
}
