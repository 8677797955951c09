//! An append-only log of numbered records in checksummed, pre-written segment files.
//!
//! [`CommitLog`] is the entry point. Everything reaches the disk through [`FileSystem`], so tests can fail any
//! write and cut the power at any moment. The layout is described in `docs/storage.md`.

mod bypass;
mod error;
mod frame;
mod fs;
mod layout;
mod lock;
mod log;
mod memory_fs;
mod os_fs;
mod patch;
mod read_only;
mod recovery;
mod register;
mod scan;
mod segment;
mod segment_set;
mod spare;
mod staging;
mod stepper;
mod syncer;
mod tail;
mod tear;
mod writer;

#[cfg(test)]
mod crash_tests;
#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod repair_tests;

pub use error::Error;
pub use frame::Record;
pub use fs::{File, FileSystem};
pub use lock::DirLock;
pub use log::{CommitLog, Options};
pub use memory_fs::MemoryFs;
pub use os_fs::OsFs;
pub use patch::Patch;
pub use read_only::ReadOnlyLog;
pub use register::Register;
pub use stepper::Stepper;

/// The version of every file that this crate writes.
pub const FORMAT_VERSION: u32 = 1;
