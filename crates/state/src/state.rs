use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_model::Timestamp;
use parking_lot::RwLock;

use crate::keys::{Key, Table};
use crate::store::Store;
use crate::{Catalog, Error, Roster};

/// What has been applied so far. A method that returns [`Error`] may block on the disk, and the others do not.
pub struct State {
    pub(crate) store: Store,
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) roster: RwLock<Roster>,
    pub(crate) time_millis: AtomicU64,
}

impl State {
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        let (catalog, roster, time_millis) = Default::default();
        let state = Self { store: Store::open(dir)?, catalog, roster, time_millis };
        state.load()?;
        Ok(state)
    }

    pub(crate) fn load(&self) -> Result<(), Error> {
        let (catalog, roster) = (Catalog::load(&self.store)?, Roster::load(&self.store)?);
        *self.catalog.write() = catalog;
        *self.roster.write() = roster;
        Ok(())
    }

    /// Apply waits while this is held.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> + '_ {
        self.catalog.read_recursive()
    }

    /// Apply waits while this is held.
    pub fn roster(&self) -> impl Deref<Target = Roster> + '_ {
        self.roster.read_recursive()
    }

    /// No timer or check will be set for an earlier time than this.
    pub fn time(&self) -> Timestamp {
        Timestamp(self.time_millis.load(Ordering::Acquire))
    }

    /// Every stored key and value, to compare replicas. The mark is left out, since each flushes when it likes.
    pub fn dump(&self) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>> {
        let all = self.store.scan(Key::from(&[][..]), Key::from(&[u8::MAX][..]));
        all.filter(|item| !item.as_ref().is_ok_and(|(key, _)| *key == Table::Mark.key()))
            .map(|item| item.map(|(key, value)| (key.to_vec(), value)))
    }
}
