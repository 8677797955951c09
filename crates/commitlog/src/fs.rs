//! The narrow view of a disk that the log needs. Its comments are the contract that recovery relies on, and that tests
//! break as far as it allows.

use std::io;
use std::path::Path;

/// What a disk writes as a whole or not at all.
pub(crate) const SECTOR_LEN: usize = 512;
/// What a write past the page cache is aligned to. The tests' segments are too short for the real length.
pub(crate) const BLOCK_LEN: usize = if cfg!(test) { SECTOR_LEN } else { 4096 };

/// After a power loss, a change to a directory is certain to be there only if `sync_dir` followed it.
pub trait FileSystem: Send + Sync + 'static {
    /// Creates the directory and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Creates an empty file, in place of any other of that name.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Renames atomically, and replaces the target.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory with all that is in it. It need not be there.
    fn remove_dir(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Opens a file for writes that need not stay in the page cache. They must be whole blocks, from memory that is
    /// aligned like them.
    fn open_uncached(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.open(path)
    }

    /// Whether room may be taken before it is needed.
    fn has_room_to_spare(&self) -> bool {
        true
    }

    fn remove_if_there(&self, path: &Path) -> io::Result<()> {
        self.remove(path).or_else(unless_missing)
    }
}

pub(crate) fn unless_missing(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

/// After a power loss, any subset of the sectors written since the last `sync` may be there.
pub trait File: Send + Sync {
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// A failure may leave any of the sectors written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// A failure is final: the kernel may have dropped the pages, so a later success proves nothing.
    fn sync(&self) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn shrink(&self, size: u64) -> io::Result<()>;

    fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(self.size()?).map_err(io::Error::other)?];
        self.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }
}
