//! The failures of a log. Damage is told apart from other failures, since only damage can be repaired from a peer.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::FORMAT_VERSION;

const EIO: i32 = 5;

/// A failure that can be cloned, because one failed sync is the answer to every append that waited for it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is damaged: {detail}", path.display())]
    Damaged { path: PathBuf, detail: String },
    #[error("{} has format version {found}, and this release reads version {FORMAT_VERSION}; \
             run the release that wrote it", path.display())]
    Version { path: PathBuf, found: u32 },
    #[error("{} is in use by another process; stop that process, or choose another data directory", dir.display())]
    Locked { dir: PathBuf },
    #[error("the log's writer has stopped")]
    Stopped,
}

impl Error {
    pub fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.into() }
    }

    /// Returns a function for `map_err` that names the operation and the file of an I/O error.
    pub fn io<'a>(action: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |cause| Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    /// Like [`io`](Self::io), for a file that should be there. Losing it, or a sector of it, is damage.
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "it is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "it has been cut short"),
            _ if cause.raw_os_error() == Some(EIO) => Self::damaged(path, cause.to_string()),
            _ => Self::io("read", path)(cause),
        }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    /// Checks the version of a file that has passed its checksum, since rot can make up any version. Every format
    /// version must therefore keep that checksum where it is.
    pub(crate) fn check_version(path: &Path, found: u32) -> Result<(), Self> {
        if found == FORMAT_VERSION { Ok(()) } else { Err(Self::Version { path: path.to_owned(), found }) }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}
