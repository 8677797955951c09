//! Authentication and authorization.
//!
//! A caller is always held to the current users and rules, however long ago it was authenticated. Every refusal is
//! counted and goes to the audit log. A check that passes allocates nothing.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_model::access::{Actions, Kind};
use ferrymq_model::signature::Secret;
use ferrymq_model::{Excerpt, names};
use parking_lot::RwLock;
use tokio::time::Instant;

use crate::audit::{Audit, AuditRecord, RefusalReason};
use crate::caller::{AccessError, Caller, Credentials, Denied, Origin, Resource, Who};
use crate::directory::Directory;
use crate::quotas::{PACE_MAX, Quotas, Traffic};
use crate::rules::User;

/// Whether a request without credentials is served. If it is, no rule binds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anonymous {
    #[default]
    UntilThereAreUsers,
    Always,
    Never,
}

impl Anonymous {
    pub(crate) fn is_served(self, has_users: bool) -> bool {
        match self {
            Self::UntilThereAreUsers => !has_users,
            Self::Always => true,
            Self::Never => false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct GuardOptions {
    pub cluster: String,
    pub anonymous: Anonymous,
    /// An administrator that only this node knows. It creates the first users, or gets in when no other can.
    pub admin: Option<(String, Secret)>,
    pub needs_tls: bool,
    /// Whether a remoting client may ask for a route without credentials.
    pub has_open_routes: bool,
}

pub struct Guard {
    pub(crate) options: GuardOptions,
    directory: Arc<Directory>,
    /// The reply topic of each cluster name that a broker group goes by.
    reply_topics: RwLock<BTreeSet<String>>,
    is_caught_up: AtomicBool,
    /// The secret that is checked for an unknown user, so that the time taken does not tell which users exist.
    decoy: Secret,
    pub(crate) audit: Audit,
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.options.fmt(f)
    }
}

impl Guard {
    pub fn new(options: GuardOptions) -> Arc<Self> {
        Arc::new(Self {
            directory: Arc::new(Directory::new(options.admin.clone())),
            reply_topics: RwLock::new([names::reply_topic(&options.cluster)].into()),
            is_caught_up: AtomicBool::new(false),
            decoy: Secret::new(""),
            audit: Audit::default(),
            options,
        })
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub fn quotas(&self) -> &Quotas {
        &self.directory.quotas
    }

    /// Protects the reply topic of another cluster name too, since the admin API reaches the groups that go by it.
    pub fn add_cluster(&self, cluster: &str) {
        let topic = names::reply_topic(cluster);
        if !self.reply_topics.read().contains(&topic) {
            self.reply_topics.write().insert(topic);
        }
    }

    fn holds_replies(&self, resource: Resource<'_>) -> bool {
        matches!(resource, Resource::Topic(topic) if self.reply_topics.read().contains(topic))
    }

    /// Whether the node has caught up once. Before that, there may be users although it knows of none.
    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up.load(Ordering::Acquire)
    }

    pub fn set_caught_up(&self) {
        self.is_caught_up.store(true, Ordering::Release);
    }

    /// The caller for an unsigned route query, if those are open.
    pub fn open_route(&self, origin: Origin) -> Option<Caller> {
        (self.options.has_open_routes && (origin.is_encrypted || !self.options.needs_tls)).then_some(Caller::NODE)
    }

    pub fn has_users(&self) -> bool {
        self.directory.has_users()
    }

    pub fn refusals(&self, reason: RefusalReason) -> u64 {
        self.audit.count(reason).load(Ordering::Relaxed)
    }

    pub fn count_refusal(&self, reason: RefusalReason) {
        self.audit.count(reason).fetch_add(1, Ordering::Relaxed);
    }

    /// Finds out who sends a request, which the audit log calls `action`. A user without any grant is refused here, so
    /// that it learns nothing at all.
    pub fn authenticate(
        &self,
        Origin { address, is_encrypted }: Origin,
        credentials: Option<Credentials<'_>>,
        action: impl Display,
    ) -> Result<Caller, Denied> {
        let key = credentials.as_ref().map(|given| &given.access_key[..given.access_key.floor_char_boundary(255)]);
        let refuse = |cause: String| {
            self.audit.refused(RefusalReason::Unauthenticated, key, address, &action, &cause);
            Err(Denied::Unauthenticated(cause))
        };
        if self.options.needs_tls && !is_encrypted {
            return refuse("this node requires TLS; turn it on in the client".to_owned());
        }
        // Where there are no users, a client may keep the credentials that it had for RocketMQ.
        if self.options.anonymous.is_served(self.has_users()) && (credentials.is_none() || !self.has_users()) {
            return Ok(Caller { who: Who::Anonymous, address });
        }
        let Some(Credentials { access_key, proves }) = credentials else {
            return refuse("this node requires credentials; give the client an access key and a secret key".to_owned());
        };
        let user = self.directory.user(access_key);
        let is_proven = proves(user.as_ref().map_or(&self.decoy, |user| &user.secret));
        match user.filter(|_| is_proven) {
            None => {
                refuse(format!("access key {} is not known, or the secret key is wrong", Excerpt::from(access_key)))
            }
            Some(user) if user.is_disabled => refuse(format!("user {access_key} is disabled")),
            Some(user) if !user.has_a_grant(address.ip()) => {
                let cause =
                    format!("user {access_key} has no grant that holds at {}; see `ferrymq user grant`", address.ip());
                self.audit.refused(RefusalReason::Forbidden, key, address, &action, &cause);
                Err(Denied::Forbidden(cause))
            }
            Some(user) => Ok(Caller { who: Who::User(user), address }),
        }
    }

    /// Whether the caller may take any of the actions, by the rules as they are now. It logs nothing.
    pub fn allows(&self, caller: &Caller, actions: Actions, resource: Resource<'_>) -> bool {
        // A reply topic holds the replies of all users, so no rule lets one of them read it.
        let is_sealed = caller.user().is_some() && actions.contain(Actions::SUBSCRIBE) && self.holds_replies(resource);
        self.rules_allow(caller, if is_sealed { actions.without(Actions::SUBSCRIBE) } else { actions }, resource)
    }

    /// Whether a reply that names no user may be pushed to the caller, who has its client id.
    pub fn allows_unnamed_reply(&self, caller: &Caller, topic: &str) -> bool {
        self.rules_allow(caller, Actions::SUBSCRIBE, Resource::Topic(topic))
    }

    /// Whether a caller that was let in earlier would be let in now.
    pub fn is_still_valid(&self, caller: &Caller) -> bool {
        match &caller.who {
            Who::User(user) => self.renewed(user).is_some_and(|user| user.has_a_grant(caller.address.ip())),
            Who::Node | Who::Anonymous => self.allows_all(caller),
        }
    }

    /// The user as it is now, unless it has been deleted, disabled or given another secret.
    fn renewed(&self, user: &User) -> Option<Arc<User>> {
        self.directory.user(&user.name).filter(|new| !new.is_disabled && new.secret == user.secret)
    }

    fn rules_allow(&self, caller: &Caller, actions: Actions, resource: Resource<'_>) -> bool {
        let renewed;
        let user = match &caller.who {
            Who::Node => return true,
            // An operator has to see why a node does not start.
            Who::Anonymous if !self.is_caught_up() && (actions, resource) != (Actions::OBSERVE, Resource::Cluster) => {
                return false;
            }
            Who::Anonymous if resource == Resource::Users && self.directory.has_admin() => return false,
            Who::Anonymous => return self.options.anonymous.is_served(self.has_users()),
            Who::User(user) if user.is_outdated.load(Ordering::Relaxed) => {
                renewed = self.renewed(user);
                let Some(new) = &renewed else { return false };
                new
            }
            Who::User(user) => user,
        };
        let (actions, kind, name) = match resolve_retry_topic(actions, resource) {
            _ if user.is_admin => return true,
            (_, Resource::Users) => return false,
            (actions, Resource::Cluster) => (actions, Kind::Cluster, &*self.options.cluster),
            (actions, Resource::Topic(name)) => (actions, Kind::Topic, name),
            (actions, Resource::ConsumerGroup(name)) => (actions, Kind::ConsumerGroup, name),
        };
        actions.each().any(|action| user.may(action, kind, name, caller.address.ip()))
    }

    /// Whether no rule can stand in the caller's way.
    pub fn allows_all(&self, caller: &Caller) -> bool {
        let resource = if matches!(caller.who, Who::User(_)) { Resource::Users } else { Resource::Cluster };
        self.allows(caller, Actions::ALL, resource)
    }

    /// Refuses a caller that may take none of the actions.
    pub fn check(&self, caller: &Caller, actions: Actions, resource: Resource<'_>) -> Result<(), Denied> {
        self.check_as(caller, actions, resource, resolve_retry_topic(actions, resource).1)
    }

    /// Checks a resource whose name the caller has not given and must not learn. A refusal calls it `shown`.
    pub fn check_as(
        &self,
        caller: &Caller,
        actions: Actions,
        resource: Resource<'_>,
        shown: impl Display,
    ) -> Result<(), Denied> {
        if self.allows(caller, actions, resource) {
            return Ok(());
        }
        let (actions, resource) = resolve_retry_topic(actions, resource);
        let wanted = if actions == Actions::ALL { "use".to_owned() } else { actions.words().join(" or ") };
        let cause = match (caller.user(), resource) {
            (_, Resource::Users) => "only an administrator manages users and quotas".to_owned(),
            (Some(_), _) if actions == Actions::SUBSCRIBE && self.holds_replies(resource) => {
                format!(
                    "only an administrator reads {shown}, which has every user's replies; a requester needs no grant"
                )
            }
            (Some(user), _) => format!("user {user} has no grant to {wanted}: {shown}; see `ferrymq user grant`"),
            (None, _) => "this node now requires credentials".to_owned(),
        };
        self.refuse(caller, format_args!("{wanted} {resource}"), cause)
    }

    /// Refuses a request for a cause that the rules do not know, and writes that to the audit log.
    pub fn refuse<T>(&self, caller: &Caller, action: impl Display, cause: String) -> Result<T, Denied> {
        self.audit.refused(RefusalReason::Forbidden, caller.user(), caller.address, action, &cause);
        Err(Denied::Forbidden(cause))
    }

    /// Writes a connection that was refused before any request to the audit log.
    pub fn log_refused_connection(&self, address: std::net::SocketAddr, action: &str, cause: &str) {
        self.audit.refused(RefusalReason::Unauthenticated, None, address, action, cause);
    }

    /// Checks that the caller may subscribe to both the consumer group and the topic.
    pub fn check_consumer(&self, caller: &Caller, consumer_group: &str, topic: &str) -> Result<(), Denied> {
        self.check(caller, Actions::SUBSCRIBE, Resource::ConsumerGroup(consumer_group))?;
        self.check(caller, Actions::SUBSCRIBE, Resource::Topic(topic))
    }

    /// Checks that the caller may learn a topic's route. Any producer may need the template topic's.
    pub fn check_route(&self, caller: &Caller, topic: &str) -> Result<(), Denied> {
        if topic == names::TEMPLATE_TOPIC { Ok(()) } else { self.check(caller, Actions::ALL, Resource::Topic(topic)) }
    }

    /// Checks a change, and returns the record that will write it to the audit log as `action`.
    pub fn begin(
        &self,
        caller: &Caller,
        actions: Actions,
        resource: Resource<'_>,
        action: impl Display,
    ) -> Result<AuditRecord, Denied> {
        self.check(caller, actions, resource)?;
        Ok(AuditRecord::new(caller, action.to_string()))
    }

    /// Refuses a producer that is too far ahead of its quota.
    pub fn check_quota(&self, caller: &Caller, topic: &str) -> Result<(), AccessError> {
        let debt = self.quotas().throttle(Traffic::produced(caller, topic)).debt;
        let Some((_, quota)) = debt.filter(|(debt, _)| *debt > PACE_MAX) else { return Ok(()) };
        self.count_refusal(RefusalReason::Quota);
        Err(AccessError::OverQuota(format!("{quota}, is used up; nothing was stored")))
    }

    /// Charges a send to its quotas, and returns when to answer it. A sender that waits for its answers is slowed by
    /// that, and so is never refused.
    pub fn charge_production(&self, caller: &Caller, topic: &str, messages: usize, len: usize) -> Option<Instant> {
        let throttle = self.quotas().charge(Traffic::produced(caller, topic), messages, len);
        throttle.debt.map(|(debt, _)| Instant::now() + debt.min(PACE_MAX))
    }
}

/// A retry topic stands for its consumer group, whose consumers also send to it.
fn resolve_retry_topic(actions: Actions, resource: Resource<'_>) -> (Actions, Resource<'_>) {
    match resource {
        Resource::Topic(topic) if let Some(group) = names::retried_group(topic) => {
            (if actions == Actions::PUBLISH { Actions::SUBSCRIBE } else { actions }, Resource::ConsumerGroup(group))
        }
        _ => (actions, resource),
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_proto::state as pb;

    use super::*;

    const ORDERS: Resource<'_> = Resource::Topic("orders");

    fn document(version: u64, secret: &str, resource: &str) -> pb::Document {
        let rules = vec![pb::Rule { resource: resource.into(), actions: Actions::SUBSCRIBE.0, ..Default::default() }];
        let users = [("ann".to_owned(), pb::User { secret: secret.into(), rules, ..Default::default() })].into();
        pb::Document { version, access: Some(pb::Access { users, ..Default::default() }), ..Default::default() }
    }

    fn sign_in(guard: &Guard, given: Option<(&str, &str)>) -> Result<Caller, Denied> {
        let proves = |secret: &Secret| given.is_some_and(|(_, given)| secret.is(given));
        let origin = Origin { address: ([127, 0, 0, 1], 1).into(), is_encrypted: false };
        guard.authenticate(origin, given.map(|(access_key, _)| Credentials { access_key, proves: &proves }), "test")
    }

    #[test]
    fn the_first_user_ends_anonymous_access_unless_that_is_asked_for() {
        for (anonymous, before, after) in [
            (Anonymous::UntilThereAreUsers, true, false),
            (Anonymous::Always, true, true),
            (Anonymous::Never, false, false),
        ] {
            let guard = Guard::new(GuardOptions { anonymous, ..Default::default() });
            guard.set_caught_up();
            let early = sign_in(&guard, Some(("kept", "from before")));
            guard.directory.apply(&document(1, "secret", "Topic:orders"));
            assert_eq!((early.is_ok(), sign_in(&guard, None).is_ok()), (before, after));
            assert_eq!(early.is_ok_and(|caller| guard.allows(&caller, Actions::PUBLISH, ORDERS)), after);
            assert!(sign_in(&guard, Some(("ann", "guess"))).is_err() && sign_in(&guard, Some(("bob", ""))).is_err());
        }
    }

    #[test]
    fn before_it_has_caught_up_a_node_lets_a_stranger_only_look() {
        let guard = Guard::new(GuardOptions::default());
        let stranger = sign_in(&guard, None).unwrap();
        assert!(guard.allows(&stranger, Actions::OBSERVE, Resource::Cluster));
        assert!(
            !guard.allows(&stranger, Actions::PUBLISH, ORDERS)
                && !guard.allows(&stranger, Actions::UPDATE, Resource::Users)
        );
    }

    #[test]
    fn a_caller_is_held_to_the_newest_rules_and_secret() {
        let guard = Guard::new(GuardOptions::default());
        guard.directory.apply(&document(1, "secret", "Topic:orders"));
        let ann = sign_in(&guard, Some(("ann", "secret"))).unwrap();
        for (version, secret, resource, expected) in [
            (2, "secret", "Topic:refunds", false),
            (1, "secret", "Topic:orders", false),
            (3, "secret", "Topic:or*", true),
            (4, "changed", "Topic:orders", false),
        ] {
            guard.directory.apply(&document(version, secret, resource));
            assert_eq!(guard.allows(&ann, Actions::SUBSCRIBE, ORDERS), expected, "version {version}");
        }
    }

    #[test]
    fn no_rule_lets_a_user_read_the_reply_topic_of_any_known_cluster() {
        let guard = Guard::new(GuardOptions { cluster: "own".into(), ..Default::default() });
        guard.add_cluster("other");
        guard.directory.apply(&document(1, "secret", "Topic:*"));
        let ann = sign_in(&guard, Some(("ann", "secret"))).unwrap();
        let topics = ["own_REPLY_TOPIC", "other_REPLY_TOPIC", "orders_REPLY_TOPIC"].map(Resource::Topic);
        assert_eq!(topics.map(|topic| guard.allows(&ann, Actions::SUBSCRIBE, topic)), [false, false, true]);
    }

    #[test]
    fn the_users_of_the_own_log_prevail_over_those_of_another_lineage() {
        let guard = Guard::new(GuardOptions::default());
        let foreign = pb::Document { home: "elsewhere".into(), ..document(9, "foreign", "Topic:orders") };
        guard.directory.offer(foreign.clone().into());
        guard.directory.apply(&document(2, "own", "Topic:orders"));
        guard.directory.offer(foreign.clone().into());
        guard.directory.apply(&document(1, "replayed", "Topic:orders"));
        let secrets = ["own", "foreign", "replayed"];
        assert_eq!(secrets.map(|secret| sign_in(&guard, Some(("ann", secret))).is_ok()), [true, false, false]);
    }

    #[test]
    fn a_retry_topic_is_its_group_and_no_topic_rule_opens_it() {
        let guard = Guard::new(GuardOptions::default());
        for (version, resource, expected) in [(1, "Group:billing", true), (2, "Topic:*", false)] {
            guard.directory.apply(&document(version, "secret", resource));
            let ann = sign_in(&guard, Some(("ann", "secret"))).unwrap();
            assert_eq!(guard.allows(&ann, Actions::PUBLISH, Resource::Topic("%RETRY%billing")), expected);
        }
    }
}
