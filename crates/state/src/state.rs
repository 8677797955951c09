//! The applied state as readers see it. Each feature adds its own reads to [`State`].
//!
//! Readers run beside apply and hold no lock across a disk read. So they may see a command half applied, and each
//! feature orders its writes so that this is harmless or gives [`Error::Overtaken`].

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_model::{Timestamp, digest};
use parking_lot::RwLock;

use crate::keys::{Key, Table};
use crate::memory::jobs::Jobs;
use crate::memory::tallies::Tallies;
use crate::store::Store;
use crate::{Catalog, Error, Roster, Topic, TopicId, pb};

/// All that has been applied so far. A method that returns [`Error`] may block on the disk, and the others do not.
pub struct State {
    /// The whole state. The fields below are copies of parts of it, which apply keeps in step, and the time.
    pub(crate) store: Store,
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) roster: RwLock<Roster>,
    pub(crate) jobs: RwLock<Jobs>,
    pub(crate) tallies: RwLock<Tallies>,
    pub(crate) retention: RwLock<pb::RetentionRecord>,
    pub(crate) times: RwLock<pb::TimeRecord>,
    /// The time of the latest entry that apply has begun. It is not stored.
    pub(crate) time_millis: AtomicU64,
}

impl State {
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        Self::new(Store::open(dir)?)
    }

    /// Opens the state as it was at the last flush, without writing to `dir`.
    pub fn open_read_only(dir: &Path) -> Result<Self, Error> {
        Self::new(Store::open_read_only(dir)?)
    }

    fn new(store: Store) -> Result<Self, Error> {
        let (catalog, roster, tallies, retention, times, time_millis) = Default::default();
        let state = Self { store, jobs: RwLock::default(), catalog, roster, tallies, retention, times, time_millis };
        state.load()?;
        Ok(state)
    }

    pub(crate) fn load(&self) -> Result<(), Error> {
        let (catalog, roster) = (Catalog::load(&self.store)?, Roster::load(&self.store)?);
        let (tallies, retention) = (Tallies::load(&self.store)?, self.store.get(&Table::Retention.key())?);
        *self.jobs.write() = Jobs::load(&self.store)?;
        *self.times.write() = self.store.get(&Table::Times.key())?.unwrap_or_default();
        *self.tallies.write() = tallies;
        *self.retention.write() = retention.unwrap_or_default();
        *self.catalog.write() = catalog;
        *self.roster.write() = roster;
        Ok(())
    }

    /// Locks the catalog for reading. Apply waits while the guard is held.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> + '_ {
        self.catalog.read_recursive()
    }

    /// Locks the roster for reading. Apply waits while the guard is held.
    pub fn roster(&self) -> impl Deref<Target = Roster> + '_ {
        self.roster.read_recursive()
    }

    /// The topic with this id and its name, unless it has been deleted. No lock stays held.
    pub(crate) fn topic(&self, id: TopicId) -> Option<(Arc<str>, Topic)> {
        self.catalog().topic_by_id(id).map(|(name, topic)| (name.clone(), topic))
    }

    pub(crate) fn has_group(&self, consumer_group: &str) -> bool {
        self.catalog().consumer_group(consumer_group).is_some()
    }

    /// The applied time. No timer or check will be set for an earlier time.
    pub fn time(&self) -> Timestamp {
        Timestamp(self.time_millis.load(Ordering::Acquire))
    }

    /// Checks about `len_max` bytes against their checksums, without filling the cache. A walk starts with an empty
    /// `start`, and goes on from each result until that is `None`.
    pub fn verify(&self, start: &[u8], len_max: usize) -> Result<Option<Vec<u8>>, Error> {
        self.store.verify(start, len_max)
    }

    /// Copies the state of the last flush to the new directory `dir`. No flush may run meanwhile.
    pub fn checkpoint(&self, dir: &Path) -> Result<(), Error> {
        self.store.checkpoint(dir)
    }

    /// Lists every stored key and value, to compare replicas. The mark is left out, since replicas flush at different
    /// times.
    pub fn dump(&self) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>> {
        let all = self.store.scan(Key::from(&[][..]), Key::from(&[u8::MAX][..]));
        all.filter(|item| !item.as_ref().is_ok_and(|(key, _)| *key == Table::Mark.key()))
            .map(|item| item.map(|(key, value)| (key.to_vec(), value)))
    }

    /// A digest of [`Self::dump`], which is the same on all replicas that have applied the same entries.
    pub fn digest(&self) -> Result<u128, Error> {
        self.dump().try_fold(0, |sum, item| item.map(|(key, value)| digest::chain(digest::chain(sum, &key), &value)))
    }
}
