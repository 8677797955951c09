//! Logs without threads, for a simulation that decides when each piece of work is done.

use std::sync::{OnceLock, Weak};

use parking_lot::Mutex;

use crate::syncer::Syncer;

static ADOPTER: OnceLock<fn(Stepper)> = OnceLock::new();

pub(crate) fn adopter() -> Option<fn(Stepper)> {
    ADOPTER.get().copied()
}

/// Does the work of one log's threads, until that log is dropped.
pub struct Stepper(pub(crate) Weak<Mutex<Syncer>>);

impl Stepper {
    /// From now on no log of this process starts a thread. Each gives its stepper to `adopt` as it opens.
    pub fn take_over(adopt: fn(Self)) {
        ADOPTER.set(adopt).expect("a process has one simulation");
    }

    /// Writes and syncs what has been asked for.
    pub fn sync(&self) {
        self.0.upgrade().inspect(|syncer| syncer.lock().step());
    }

    /// Pre-writes the next segment. As on the thread, a failure only leaves it unfinished.
    pub fn fill_spare(&self) {
        self.0.upgrade().inspect(|syncer| _ = syncer.lock().writer.spare.fill());
    }
}
