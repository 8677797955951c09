//! What a replica asks of the state that it applies commands to.

use std::io;
use std::path::Path;

use bytes::Bytes;

use crate::CommittedBatch;

/// The slow part of a flush. It runs beside later applies, and never beside another flush.
pub type Flush = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// Every method may block. An error from any of them stops the replica.
pub trait StateMachine: Durable {
    type Outcome: Send + 'static;

    /// Returns one outcome for each command. The new state may depend on nothing but the old one and the batch.
    fn apply(&mut self, batch: CommittedBatch<'_>) -> io::Result<Vec<Self::Outcome>>;
}

/// A restart finds the state of the last flush, and applies the log again from there.
pub trait Durable: Send + 'static {
    /// What was given to the flush that the state was opened or restored from.
    fn mark(&self) -> io::Result<Option<Bytes>>;

    /// The memory that the next flush will free.
    fn dirty_len(&self) -> usize;

    /// Starts to make the present state durable, atomically with `mark`.
    fn flush(&mut self, mark: Bytes) -> Flush;

    /// Copies the state of the last flush to the new directory `dir`.
    fn checkpoint(&self, dir: &Path) -> io::Result<()>;

    /// Replaces the state with a checkpoint.
    fn restore(&mut self, dir: &Path) -> io::Result<()>;
}
