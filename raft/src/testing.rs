//! Checks for those who implement a [`StateMachine`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrymq_commitlog::OsFs;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{ErrorSubject, ErrorVerb, StorageError};

use crate::applier::Applier;
use crate::log_store::LogStore;
use crate::proposals::Proposals;
use crate::types::Types;
use crate::{Disk, LocalMember, Options, StateMachine};

/// Runs openraft's storage test suite on the real log and on machines from `open`, each in a new directory under
/// `root`. Panics, or returns an error, if a case fails.
pub async fn storage_suite<M: StateMachine>(
    root: &Path,
    open: impl Fn(&Path) -> io::Result<M> + Send + Sync,
) -> io::Result<()> {
    let builder = Builder { root: root.to_owned(), built: AtomicUsize::new(0), open };
    Suite::test_all(builder).await.map_err(io::Error::other)
}

struct Builder<F> {
    root: PathBuf,
    built: AtomicUsize,
    open: F,
}

impl<M: StateMachine, F: Fn(&Path) -> io::Result<M>> Builder<F> {
    fn stores(&self) -> io::Result<((), LogStore, Applier)> {
        let dir = self.root.join(self.built.fetch_add(1, Ordering::Relaxed).to_string());
        // The segments are small, so that the cases cross them.
        let alone = Options::new("suite", "suite", 1, [(1, String::new())].into());
        let options = Options { segment_len: 512, reserve_len: Some(0), ..alone };
        let disk = Disk::open(Arc::new(OsFs), &dir, &options).map_err(io::Error::other)?;
        let proposals = Arc::new(Proposals::new(disk.replica_id(), disk.boot(), options.hold));
        let local = LocalMember::new(disk, options);
        let log = local.log_store();
        let applier = Applier::new(&local.peers, log.clone(), (self.open)(&dir)?, proposals)?;
        Ok(((), log, applier))
    }
}

impl<M: StateMachine, F: Fn(&Path) -> io::Result<M> + Send + Sync> StoreBuilder<Types, LogStore, Applier>
    for Builder<F>
{
    async fn build(&self) -> Result<((), LogStore, Applier), StorageError<Types>> {
        self.stores().map_err(|error| StorageError::from_io_error(ErrorSubject::Store, ErrorVerb::Read, error))
    }
}
