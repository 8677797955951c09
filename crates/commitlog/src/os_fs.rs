//! The [`FileSystem`] of the operating system.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::fs::unless_missing;
use crate::{File, FileSystem};

#[derive(Clone, Copy, Debug)]
pub struct OsFs;

impl FileSystem for OsFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&dir)?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_dir(parent))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OpenOptions::new().read(true).write(true).create(true).truncate(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        match OpenOptions::new().read(true).write(true).open(path) {
            // A backup, or a failed disk, may be mounted read-only.
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(Box::new(fs::File::open(path)?)),
            file => Ok(Box::new(file?)),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir_all(dir).or_else(unless_missing)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    #[cfg(target_os = "linux")]
    fn open_uncached(&self, path: &Path) -> io::Result<Box<dyn File>> {
        use std::os::unix::fs::OpenOptionsExt;
        let cached = self.open(path)?;
        // Not every file system offers direct writes.
        Ok(match OpenOptions::new().write(true).custom_flags(libc::O_DIRECT).open(path) {
            Ok(direct) => Box::new(Uncached { direct, cached }),
            Err(_) => cached,
        })
    }
}

#[cfg(target_os = "linux")]
struct Uncached {
    direct: fs::File,
    cached: Box<dyn File>,
}

#[cfg(target_os = "linux")]
impl File for Uncached {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.cached.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        match self.direct.write_all_at(bytes, offset) {
            // The device has larger blocks than the write is aligned to.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.cached.write_at(bytes, offset),
            result => result,
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.cached.sync()
    }

    fn size(&self) -> io::Result<u64> {
        self.cached.size()
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.cached.shrink(size)
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(align(4096))]
    struct Blocks([u8; 8192]);

    #[test]
    fn uncached_writes_are_read_back_whether_the_device_takes_them_or_not() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("segment");
        let cached = OsFs.create(&path).unwrap();
        let (blocks, mut expected) = (Box::new(Blocks([2; 8192])), vec![1; 3 * 4096]);
        cached.write_at(&expected, 0).unwrap();
        let uncached = OsFs.open_uncached(&path).unwrap();
        // No device takes the second write directly, since it is not aligned.
        for (bytes, at) in [(&blocks.0[..], 4096), (&[3; 5], 4094)] {
            uncached.write_at(bytes, at as u64).unwrap();
            expected[at..][..bytes.len()].copy_from_slice(bytes);
            let mut read = vec![0; expected.len()];
            cached.read_at(&mut read, 0).unwrap();
            assert_eq!(read, expected);
        }
    }
}
