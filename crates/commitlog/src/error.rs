use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::FORMAT_VERSION;

/// Cloneable, because one failed sync is the answer to every append that waited for it.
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

    /// For `map_err`: names the operation and the file that an I/O error belongs to.
    pub fn io<'a>(action: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |cause| Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn check_version(path: &Path, found: u32) -> Result<(), Self> {
        if found == FORMAT_VERSION { Ok(()) } else { Err(Self::Version { path: path.to_owned(), found }) }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}
