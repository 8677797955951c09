//! Small values that are stored beside a log, such as a vote.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::{Error, FORMAT_VERSION, FileSystem};

const MAGIC: &[u8; 8] = b"FERRYREG";
const HEADER_LEN: usize = 16;

/// A small checksummed file that is replaced as a whole: a crash leaves the old value or the new one.
#[derive(Clone)]
pub struct Register {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    path: PathBuf,
}

impl Register {
    pub fn new(fs: Arc<dyn FileSystem>, dir: &Path, name: &str) -> Self {
        Self { fs, dir: dir.to_owned(), path: dir.join(name) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the value, or returns `None` if it was never written.
    pub fn read(&self) -> Result<Option<Bytes>, Error> {
        let mut bytes = match self.fs.open(&self.path).and_then(|file| file.read_all()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => Bytes::from(result.map_err(Error::reading(&self.path))?),
        };
        if bytes.len() < HEADER_LEN || bytes.split_to(MAGIC.len()) != MAGIC[..] {
            return Err(Error::damaged(&self.path, "its header is missing"));
        }
        let version = bytes.get_u32_le();
        if bytes.get_u32_le() != checksum(version, &bytes) {
            return Err(Error::damaged(&self.path, "its checksum does not match"));
        }
        Error::check_version(&self.path, version).map(|()| Some(bytes))
    }

    /// Replaces the value, which is durable on return.
    pub fn write(&self, value: &[u8]) -> Result<(), Error> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        bytes.put_u32_le(checksum(FORMAT_VERSION, value));
        bytes.put_slice(value);

        let draft = self.path.with_extension("new");
        let file = self.fs.create(&draft).map_err(Error::io("create", &draft))?;
        file.write_at(&bytes, 0).map_err(Error::io("write", &draft))?;
        file.sync().map_err(Error::io("sync", &draft))?;
        self.fs.rename(&draft, &self.path).map_err(Error::io("replace", &self.path))?;
        self.fs.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))
    }

    /// Removes the file, which is durable on return.
    pub fn remove(&self) -> Result<(), Error> {
        self.fs.remove_if_there(&self.path).map_err(Error::io("remove", &self.path))?;
        self.fs.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))
    }
}

/// Sums the version as data. As the seed, it would be its own checksum in a file that is cut short after the header.
fn checksum(version: u32, value: &[u8]) -> u32 {
    crc32fast::hash(&[MAGIC, &version.to_le_bytes()[..], value].concat())
}
