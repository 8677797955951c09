//! One node's part in the control plane.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::sources::Sources;
use crate::{DataVersion, Group, Master, Refused, Registration, Routes};

const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

type Describe = dyn Fn(Option<&Group>) -> Option<Group> + Send + Sync;

pub struct Control {
    name: String,
    describe: Box<Describe>,
    known: Mutex<Known>,
    pub(crate) changed: watch::Sender<()>,
}

#[derive(Default)]
struct Known {
    sources: Sources,
    /// Computed when first asked for after a change.
    routes: Option<Arc<Routes>>,
}

impl Control {
    /// `describe` gets its previous answer, and says what this node knows of its own group, the one called `name`.
    pub fn new(name: &str, describe: impl Fn(Option<&Group>) -> Option<Group> + Send + Sync + 'static) -> Arc<Self> {
        let (known, changed) = Default::default();
        Arc::new(Self { name: name.to_owned(), describe: Box::new(describe), known, changed })
    }

    /// Has the node's own group described again.
    pub fn refresh(&self) {
        self.change_if(|sources| {
            let old = sources.own.get(&self.name);
            let new = (self.describe)(old).filter(|new| old != Some(new));
            new.map(|new| sources.own.insert(self.name.clone(), new)).is_some()
        });
    }

    pub fn routes(&self) -> Arc<Routes> {
        let Known { sources, routes } = &mut *self.known.lock();
        routes.get_or_insert_with(|| Arc::new(sources.routes())).clone()
    }

    /// Adds a stock broker, or renews it. Returns the master, to a slave that has one.
    pub fn register(&self, registration: Registration) -> Result<Option<Master>, Refused> {
        self.change(|sources| {
            let id = registration.id.clone();
            if id.name == self.name || sources.groups().contains_key(&id.name) {
                return Err(Refused::NameTaken(id.name));
            }
            let is_new = !sources.guests.registered().any(|guest| guest.id == id);
            let master = sources.guests.register(registration, Instant::now())?;
            if is_new {
                tracing::info!(broker = id.name, id = id.number, address = id.address, "a stock broker has registered");
            }
            Ok(master)
        })
    }

    pub fn unregister(&self, name: &str, address: &str) {
        self.change(|sources| sources.guests.unregister(name, address));
    }

    /// Notes a stock broker's sign of life. Returns the version of its topics, if it is registered.
    pub fn renew(&self, address: &str) -> Option<DataVersion> {
        self.change(|sources| sources.guests.renew(address, Instant::now()))
    }

    /// Takes a topic from the stock brokers of one cluster, or of all.
    pub fn forget_topic(&self, topic: &str, cluster: Option<&str>) {
        self.change(|sources| sources.guests.forget_topic(topic, cluster));
    }

    pub(crate) async fn keep_expiring(&self) -> Infallible {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            self.change_if(|sources| sources.guests.expire(Instant::now()));
        }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Sources) -> T) -> T {
        read(&self.known.lock().sources)
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Sources) -> T) -> T {
        let mut known = self.known.lock();
        self.invalidate(&mut known);
        change(&mut known.sources)
    }

    fn change_if(&self, change: impl FnOnce(&mut Sources) -> bool) {
        let mut known = self.known.lock();
        if change(&mut known.sources) {
            self.invalidate(&mut known);
        }
    }

    fn invalidate(&self, known: &mut Known) {
        known.routes = None;
        self.changed.send_replace(());
    }
}
