//! A small file that holds one protocol buffer, with its value in memory.
//!
//! The value in memory changes only after the file is durable, so no reader acts on something that a crash could undo.

use std::path::Path;
use std::sync::Arc;

use ferrymq_commitlog::{Error, FileSystem, Register};
use parking_lot::Mutex;
use prost::Message;

pub(crate) struct RecordFile<M> {
    register: Register,
    /// This lock is held through a write, so that readers of `value` never wait for the disk.
    writing: Mutex<()>,
    value: Mutex<M>,
}

/// Reads the file, or returns `None` if there is none.
pub(crate) fn read<M: Message + Default>(fs: &Arc<dyn FileSystem>, dir: &Path, name: &str) -> Result<Option<M>, Error> {
    decode(&Register::new(fs.clone(), dir, name))
}

fn decode<M: Message + Default>(register: &Register) -> Result<Option<M>, Error> {
    let decoded = register.read()?.map(M::decode).transpose();
    decoded.map_err(|error| Error::damaged(register.path(), error.to_string()))
}

/// Takes a damaged file for a missing one.
pub(crate) fn unless_damaged<M>(read: Result<Option<M>, Error>) -> Result<Option<M>, Error> {
    read.or_else(|error| if error.is_damage() { Ok(None) } else { Err(error) })
}

impl<M: Message + Default + Clone + PartialEq> RecordFile<M> {
    /// Takes `value` for what the file holds, and writes nothing.
    pub fn new(fs: &Arc<dyn FileSystem>, dir: &Path, name: &str, value: M) -> Self {
        Self { register: Register::new(fs.clone(), dir, name), writing: Mutex::new(()), value: Mutex::new(value) }
    }

    /// Reads a file that may be lost: one that is missing or damaged has the default value.
    pub fn open_or_default(fs: &Arc<dyn FileSystem>, dir: &Path, name: &str) -> Result<Self, Error> {
        Ok(Self::new(fs, dir, name, unless_damaged(read(fs, dir, name))?.unwrap_or_default()))
    }

    pub fn get(&self) -> M {
        self.value.lock().clone()
    }

    pub fn look<T>(&self, look: impl FnOnce(&M) -> T) -> T {
        look(&self.value.lock())
    }

    /// Changes the value and the file, which is durable on return. Blocks on the disk.
    pub fn change(&self, change: impl FnOnce(&mut M)) -> Result<(), Error> {
        let _writing = self.writing.lock();
        let mut value = self.get();
        change(&mut value);
        self.register.write(&value.encode_to_vec())?;
        *self.value.lock() = value;
        Ok(())
    }

    /// Writes the file again if it no longer holds the value, and returns whether it had to.
    pub fn scrub(&self) -> Result<bool, Error> {
        let _writing = self.writing.lock();
        let value = self.get();
        if decode::<M>(&self.register).is_ok_and(|stored| stored.unwrap_or_default() == value) {
            return Ok(false);
        }
        tracing::error!(file = %self.register.path().display(), "a file is damaged, and is written again");
        self.register.write(&value.encode_to_vec()).map(|()| true)
    }
}
