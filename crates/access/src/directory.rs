//! The node's one current copy of the cluster's document, with the users and quotas that it holds.
//!
//! A document comes in by one of two ways. [`Directory::apply`] takes it from the node's own log, and
//! [`Directory::offer`] from the control plane, which hears of an edit first if another group is its home. The guard
//! checks callers against this copy and the control plane passes the same copy on, so an edit is in force on a node as
//! soon as that node can show it. Neither way ever goes back to an earlier version of one lineage.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_model::signature::Secret;
use ferrymq_proto::state as pb;
use parking_lot::{RwLock, RwLockUpgradableReadGuard};

use crate::quotas::Quotas;
use crate::rules::User;

#[derive(Default)]
pub struct Directory {
    /// The administrator that the node's settings name, who is a user beside those of the document.
    admin: Option<(String, Secret)>,
    current: RwLock<Current>,
    // These follow from `current`, and are kept apart so that a request reads them without a lock.
    has_users: AtomicBool,
    has_admin: AtomicBool,
    pub(crate) quotas: Quotas,
}

#[derive(Default)]
struct Current {
    document: Arc<pb::Document>,
    users: HashMap<String, Arc<User>>,
}

impl Directory {
    pub(crate) fn new(admin: Option<(String, Secret)>) -> Self {
        let directory = Self { admin, ..Self::default() };
        directory.load_users(&mut directory.current.write());
        directory
    }

    /// The newest document that this node knows of. Its version is 0 while there is none.
    pub fn document(&self) -> Arc<pb::Document> {
        self.current.read().document.clone()
    }

    /// Takes the document of the node's own log, unless a later version of it is known. It prevails over one of another
    /// lineage, which a node may hear of before it has replayed its log.
    pub fn apply(&self, document: &pb::Document) {
        let mut current = self.current.write();
        if *document != *current.document && !current.document.replaces(document) {
            self.replace(&mut current, Arc::new(document.clone()));
        }
    }

    /// Takes a document that another node has sent, if it replaces the current one. Returns whether it does.
    pub fn offer(&self, document: Arc<pb::Document>) -> bool {
        // Comparing large documents is slow and most offers repeat the current one, so readers go on meanwhile.
        let current = self.current.upgradable_read();
        let is_newer = document.replaces(&current.document);
        if is_newer {
            self.replace(&mut RwLockUpgradableReadGuard::upgrade(current), document);
        }
        is_newer
    }

    fn replace(&self, current: &mut Current, document: Arc<pb::Document>) {
        let old = std::mem::replace(&mut current.document, document);
        if old.access != current.document.access {
            self.load_users(current);
        }
    }

    fn load_users(&self, current: &mut Current) {
        let access = current.document.access.clone().unwrap_or_default();
        let configured = self.admin.iter().map(|(name, secret)| {
            (name.clone(), pb::User { secret: secret.expose().to_owned(), admin: true, ..Default::default() })
        });
        let users = access.users.into_iter().chain(configured);
        let users = users.map(|(name, user)| (name.clone(), Arc::new(User::new(&name, &user)))).collect();
        let old = std::mem::replace(&mut current.users, users);
        old.values().for_each(|user| user.is_outdated.store(true, Ordering::Relaxed));
        self.has_users.store(!current.users.is_empty(), Ordering::Relaxed);
        self.has_admin.store(current.users.values().any(|user| user.is_admin && !user.is_disabled), Ordering::Relaxed);
        self.quotas.set(&access.quotas);
    }

    pub(crate) fn access(&self) -> pb::Access {
        self.document().access.clone().unwrap_or_default()
    }

    pub(crate) fn user(&self, name: &str) -> Option<Arc<User>> {
        self.current.read().users.get(name).cloned()
    }

    pub(crate) fn has_users(&self) -> bool {
        self.has_users.load(Ordering::Relaxed)
    }

    pub(crate) fn has_admin(&self) -> bool {
        self.has_admin.load(Ordering::Relaxed)
    }
}
