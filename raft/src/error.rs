//! Why a replica cannot start or has stopped. The variant tells the caller whether to start again, to wait for the
//! disk, or to give up.

use std::io::ErrorKind;
use std::path::PathBuf;

use ferrymq_commitlog as commitlog;

/// Why a replica cannot start, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] commitlog::Error),
    /// The node should start again at once, because opening the disk does the repair.
    #[error("{0}")]
    Restart(String),
    /// The disk may be opened again once it works.
    #[error("the disk has failed: {0}")]
    DiskFailed(String),
    #[error("cannot start with {setting} {given}: {} was formatted with {found}; \
             use that value, or another data directory", dir.display())]
    WrongDisk { dir: PathBuf, setting: &'static str, given: String, found: String },
    #[error("{0}; no peer is there to repair it from, so run `ferrymq recover`, or restore a backup")]
    Unrepairable(String),
    #[error("group {group} has been recovered without the data in {}; move that directory aside and start again, \
             and this node will rejoin", dir.display())]
    Superseded { dir: PathBuf, group: String },
    #[error("cannot start with these settings: {0}")]
    Settings(String),
    /// An offline command, or a start, has refused to work on a directory.
    #[error("{0}")]
    Refused(String),
    #[error("replication has stopped: {0}")]
    Fatal(String),
}

impl Error {
    pub(crate) fn fatal(cause: impl ToString) -> Self {
        Self::Fatal(cause.to_string())
    }

    /// Asks for a restart, unless `recorded`, the write that tells the next start what to do, has failed.
    pub(crate) fn restart(cause: impl ToString, recorded: Result<(), commitlog::Error>) -> Self {
        recorded.map_or_else(Self::from, |()| Self::Restart(cause.to_string()))
    }

    pub fn is_disk_access(&self) -> bool {
        matches!(self, Self::Disk(commitlog::Error::Io { .. } | commitlog::Error::Locked { .. }))
    }

    /// Whether the fault may pass by itself, unlike a wrong path or wrong permissions.
    pub fn is_disk_failure(&self) -> bool {
        use ErrorKind::{
            AlreadyExists, InvalidFilename, NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem,
        };
        match self {
            Self::DiskFailed(_) => true,
            Self::Disk(commitlog::Error::Io { cause, .. }) => !matches!(
                cause.kind(),
                AlreadyExists | InvalidFilename | NotADirectory | NotFound | PermissionDenied | ReadOnlyFilesystem
            ),
            _ => false,
        }
    }
}
