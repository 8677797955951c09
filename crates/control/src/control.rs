//! One node's part in the control plane: what it knows, and what the rest of the node may ask of it.
//!
//! Every change to what it knows drops the cached routes and wakes the watchers under the same lock, so nobody is given
//! routes that are older than a change which they were told of.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Directory;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tonic::transport::{self, Channel};

use crate::sources::Sources;
use crate::{Change, ChangeError, DataVersion, Document, Group, Groups, Master, Refused, Registration, Routes};

const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

/// The group that a node belongs to.
pub trait OwnGroup: Send + Sync {
    fn name(&self) -> &str;

    /// Whether the node's settings name an administrator, so that it is guarded even without a document.
    fn has_admin_key(&self) -> bool;

    /// Describes the group as this node sees it, reusing parts of the `previous` description. It returns `None` until
    /// the group has formed.
    fn describe(&self, previous: Option<&Group>) -> Option<Group>;

    /// Proposes a change, and returns once this node has applied it. A change to the document builds on `document`, if
    /// that is newer.
    fn change(&self, change: Change, document: Option<Document>) -> BoxFuture<'_, Result<(), ChangeError>>;
}

/// Connects to a peer port. The channel has to break a connection that falls silent.
pub type Dial = dyn Fn(&str) -> BoxFuture<'static, Result<Channel, transport::Error>> + Send + Sync;

/// A node's view of the cluster.
pub struct Control {
    /// The node's group, or `None` on a node of the name role.
    pub(crate) own: Option<Arc<dyn OwnGroup>>,
    pub(crate) dial: Arc<Dial>,
    /// The owner of the document, which the own group's log updates too.
    directory: Arc<Directory>,
    known: Mutex<Known>,
    pub(crate) changed: watch::Sender<()>,
    pub(crate) last_read: tokio::sync::Mutex<Option<HomeRead>>,
}

/// When a read of the document from its home began, and how it ended.
type HomeRead = (Instant, Result<(), ChangeError>);

#[derive(Default)]
struct Known {
    sources: Sources,
    /// The document that `changed` has last fired for.
    announced: Arc<Document>,
    /// The routes by listener, each computed when it is first asked for after a change.
    routes: BTreeMap<String, Arc<Routes>>,
}

impl Control {
    pub fn new(own: Option<Arc<dyn OwnGroup>>, dial: Arc<Dial>, directory: Arc<Directory>) -> Arc<Self> {
        let (known, changed, last_read) = Default::default();
        Arc::new(Self { own, dial, directory, known, changed, last_read })
    }

    /// Has the node's own group described again, and announces a document that is new.
    pub fn refresh(&self) {
        let Some(own) = &self.own else { return };
        let mut known = self.known.lock();
        let old = known.sources.own.get(own.name());
        if let Some(new) = own.describe(old).filter(|new| old != Some(new)) {
            known.sources.set_own(own.name(), new);
            self.invalidate(&mut known);
        }
        self.announce_document(&mut known);
    }

    /// The routes that the clients of one listener are given.
    pub fn routes(&self, listener: &str) -> Arc<Routes> {
        let Known { sources, routes, .. } = &mut *self.known.lock();
        let compute = || Arc::new(Routes::new(sources.groups(), &sources.stock_brokers, listener));
        routes.entry(listener.to_owned()).or_insert_with(compute).clone()
    }

    /// Every FerryMQ group that this node knows of.
    pub fn groups(&self) -> Groups {
        self.read(Sources::groups)
    }

    /// The cluster names of all known groups.
    pub fn clusters(&self) -> BTreeSet<String> {
        self.read(Sources::clusters)
    }

    /// The groups that this node has lately seen form anew without their data, with how long ago.
    pub fn groups_formed_anew(&self) -> Vec<(String, Duration)> {
        self.read(|sources| sources.incarnations.formed_anew())
    }

    /// The names of the groups that run, and of those that are silent but not retired.
    pub fn expected_groups(&self) -> BTreeSet<String> {
        // A node that has just replayed its log may be asked before its next description.
        self.refresh();
        let document = self.document();
        self.read(|sources| sources.expected_groups(&document))
    }

    /// The cluster-wide settings: the newest version that this node has heard of.
    pub fn document(&self) -> Arc<Document> {
        self.directory.document()
    }

    /// Fires when the groups, the routes or the document may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn offer_document(&self, document: Arc<Document>) {
        if self.directory.offer(document) {
            self.announce_document(&mut self.known.lock());
        }
    }

    fn announce_document(&self, known: &mut Known) {
        let document = self.document();
        if !Arc::ptr_eq(&document, &known.announced) {
            known.announced = document;
            self.changed.send_replace(());
        }
    }

    /// Adds or renews a stock broker. A slave is told its master, if that is registered.
    pub fn register(&self, registration: Registration) -> Result<Option<Master>, Refused> {
        self.update(|sources| {
            let id = registration.id.clone();
            if self.own.as_ref().is_some_and(|own| own.name() == id.name) || sources.groups().contains_key(&id.name) {
                return Err(Refused::NameTaken(id.name));
            }
            let is_new = !sources.stock_brokers.registered().any(|broker| broker.id == id);
            let master = sources.stock_brokers.register(registration, Instant::now())?;
            if is_new {
                tracing::info!(broker = id.name, id = id.number, address = id.address, "a stock broker has registered");
            }
            Ok(master)
        })
    }

    pub fn unregister(&self, name: &str, address: &str) {
        self.update(|sources| sources.stock_brokers.unregister(name, address));
    }

    /// Notes a stock broker's heartbeat, and returns the version of its topics if it is registered.
    pub fn renew(&self, address: &str) -> Option<DataVersion> {
        self.update(|sources| sources.stock_brokers.renew(address, Instant::now()))
    }

    /// Takes a topic from the stock brokers of one cluster, or of all.
    pub fn forget_topic(&self, topic: &str, cluster: Option<&str>) {
        self.update(|sources| sources.stock_brokers.forget_topic(topic, cluster));
    }

    /// Allows or forbids sends to the stock brokers of one name. It returns how many topics those have, or `None` if
    /// there is no such broker.
    pub fn set_stock_broker_writable(&self, name: &str, is_writable: bool) -> Option<usize> {
        self.update(|sources| sources.stock_brokers.set_writable(name, is_writable))
    }

    pub(crate) async fn keep_expiring(&self) -> Infallible {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            let mut known = self.known.lock();
            if known.sources.stock_brokers.expire(Instant::now()) {
                self.invalidate(&mut known);
            }
        }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Sources) -> T) -> T {
        read(&self.known.lock().sources)
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Sources) -> T) -> T {
        let mut known = self.known.lock();
        self.invalidate(&mut known);
        change(&mut known.sources)
    }

    fn invalidate(&self, known: &mut Known) {
        known.routes.clear();
        self.changed.send_replace(());
    }
}
