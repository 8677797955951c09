//! What a replica asks of the state that it applies commands to.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::CommittedBatch;

/// The slow part of a flush. It runs beside later applies, and never beside another flush.
pub type Flush = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// The state that commands are applied to. Every method may block. An error from any of them stops the replica, and its
/// kind says what follows: `InvalidData` has the state rebuilt, `Unsupported` asks for a later release, and any other
/// blames the disk. `Interrupted` is the replica's own, and has it start again.
pub trait StateMachine: Durable {
    type Outcome: Send + 'static;

    /// Returns one outcome for each command. The new state may depend on nothing but the old one and the batch.
    fn apply(&mut self, batch: CommittedBatch<'_>) -> io::Result<Vec<Self::Outcome>>;
}

/// The part of a state machine that is stored. A restart finds the state of the last flush, and applies the log again
/// from there.
pub trait Durable: Send + 'static {
    /// The mark of the flush that the state was opened or restored from. It records how far the log was applied.
    fn mark(&self) -> io::Result<Option<Bytes>>;

    /// The memory that the next flush will free.
    fn dirty_len(&self) -> usize;

    /// Starts to make the present state durable, atomically with `mark`.
    fn flush(&mut self, mark: Bytes) -> Flush;

    /// The first entry that the present state may refer to. A floor past the applied entries counts as the last of
    /// those.
    fn floor(&self) -> u64;

    /// Replaces the state with a checkpoint.
    fn restore(&mut self, dir: &Path) -> io::Result<()>;

    fn stored(&self) -> Arc<dyn Stored>;
}

/// The flushed state, which is read while later entries are applied.
pub trait Stored: Send + Sync {
    /// Copies the flushed state to files in the new directory `dir`. No flush runs meanwhile.
    fn checkpoint(&self, dir: &Path) -> io::Result<()>;

    /// Checks about `len` bytes, from a cursor that an earlier call has returned or from the empty one. Returns the
    /// next cursor, or `None` at the end.
    fn verify(&self, from: &[u8], len: usize) -> io::Result<Option<Vec<u8>>>;
}
