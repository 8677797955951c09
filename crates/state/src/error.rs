//! The faults of one replica's index, as opposed to the refusals that all replicas reach.

use std::io;
use std::path::PathBuf;

use rocksdb::ErrorKind;

/// A fault of this replica alone. It is never an outcome, and apply does not go on after one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the index has failed: {0}")]
    Store(#[from] rocksdb::Error),
    #[error("the index is damaged: {0}")]
    Damaged(&'static str),
    /// A read has lost a race with apply. Apply itself never meets this, and the reader should try again.
    #[error("what was being read has just expired or been deleted")]
    Overtaken,
    #[error("an earlier flush of the index has failed")]
    Unflushed,
    #[error("there is no index in {}", .0.display())]
    Absent(PathBuf),
    #[error("the index has format {found}, and this release reads format {known}; use the one that wrote it")]
    Format { found: u32, known: u32 },
    #[error("entry {0} of the log holds a command that this release does not know; use a later release")]
    UnknownCommand(u64),
}

impl Error {
    /// Whether the index's files are wrong or missing, so that it has to be rebuilt.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Damaged(_) => true,
            Self::Store(cause) => cause.kind() == ErrorKind::Corruption || self.has_io_cause("No such file"),
            _ => false,
        }
    }

    pub fn is_disk_full(&self) -> bool {
        self.has_io_cause("No space left") || self.has_io_cause("quota exceeded")
    }

    /// Matches the text of a status, which is all that RocksDB's C interface passes on.
    fn has_io_cause(&self, text: &str) -> bool {
        matches!(self, Self::Store(cause) if cause.kind() == ErrorKind::IOError && cause.as_ref().contains(text))
    }
}

impl From<prost::DecodeError> for Error {
    fn from(_: prost::DecodeError) -> Self {
        Self::Damaged("a record does not decode")
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Format { .. } | Error::UnknownCommand(_) => io::ErrorKind::Unsupported,
            _ if error.is_damage() => io::ErrorKind::InvalidData,
            _ if error.is_disk_full() => io::ErrorKind::StorageFull,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
