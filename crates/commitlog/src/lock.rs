//! The lock on a data directory, which has only one process at a time.

use std::fs::{File, TryLockError};
use std::path::Path;

use crate::{Error, FileSystem, OsFs};

/// Keeps a second process out of a data directory. The kernel releases it when its holder dies.
#[derive(Debug)]
pub struct DirLock {
    _file: File,
}

impl DirLock {
    /// Takes the lock without waiting, and creates the directory if there is none.
    pub fn acquire(dir: &Path) -> Result<Self, Error> {
        OsFs.create_dir(dir).map_err(Error::io("create", dir))?;
        let path = dir.join("lock");
        let file = File::create(&path).map_err(Error::io("create", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { dir: dir.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", &path)(cause)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_at_a_time() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("not/yet/there");
        let first = DirLock::acquire(&dir).unwrap();
        assert!(matches!(DirLock::acquire(&dir), Err(Error::Locked { .. })));
        drop(first);
        DirLock::acquire(&dir).unwrap();
    }
}
