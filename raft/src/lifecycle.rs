//! The two ends of one run of a node: what it waits for before Raft starts, and the fault that ends it.
//!
//! The first fault stands, since later ones are usually its consequences.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::host::blocking;
use crate::{Disk, Error, Progress};

pub(crate) struct Lifecycle {
    disk: Arc<Disk>,
    /// What keeps Raft from starting, with the progress of the snapshot that is being fetched.
    pub waiting: Mutex<(String, Option<Progress>)>,
    fault: watch::Sender<Option<Error>>,
}

impl Lifecycle {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { disk, waiting: Mutex::new(("the node is starting".to_owned(), None)), fault: watch::Sender::new(None) }
    }

    /// Records what the node waits for, and logs it if it has changed.
    pub fn wait_for(&self, what: String, progress: Option<Progress>) {
        let mut waiting = self.waiting.lock();
        if waiting.0 != what {
            tracing::warn!("{what}");
        }
        *waiting = (what, progress);
    }

    /// Ends the run, and returns the fault that stands.
    pub fn stop(&self, error: Error) -> Error {
        self.fault.send_if_modified(|fault| fault.is_none() && fault.replace(error.clone()).is_none());
        self.fault().unwrap_or(error)
    }

    /// Gives up this replica's identity and ends the run, so that the node rejoins as a new replica.
    pub async fn rejoin(&self, cause: String) -> Error {
        let disk = self.disk.clone();
        let error = blocking(move || Error::restart(&cause, disk.renew_identity(&cause))).await;
        self.stop(error.clone());
        error
    }

    pub fn fault(&self) -> Option<Error> {
        self.fault.borrow().clone()
    }

    pub async fn stopped(&self) -> Error {
        _ = self.fault.subscribe().wait_for(Option::is_some).await;
        self.fault().expect("the sender lives in `self`, so the wait ends only with a fault")
    }
}
