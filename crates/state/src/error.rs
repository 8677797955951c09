use std::io;

use crate::store::FORMAT_VERSION;

/// A fault of this replica alone. It is never an outcome, and apply does not go on after one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the index has failed: {0}")]
    Store(#[from] rocksdb::Error),
    #[error("the index is damaged: {0}")]
    Damaged(&'static str),
    #[error("the index has format {0}, and this release reads format {FORMAT_VERSION}; use a later release")]
    Format(u32),
    #[error("entry {0} of the log holds a command that this release does not know; use a later release")]
    UnknownCommand(u64),
}

impl From<prost::DecodeError> for Error {
    fn from(_: prost::DecodeError) -> Self {
        Self::Damaged("a record does not decode")
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
