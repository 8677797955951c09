//! Asks the other broker groups and the stock brokers who reads the topics that they share with this group: before a
//! node creates one, and time and again while it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_admin::readers_at;
use ferrymq_broker::{OtherBrokers, Readers, Supervisor};
use ferrymq_control::{BrokerGroup, Control, DEFAULT_LISTENER, Groups, Routes};
use ferrymq_model::{Excerpt, Timestamp};
use ferrymq_raft::LocalMember;
use ferrymq_wire::body::MASTER_ID;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

/// A topic that comes to be shared is asked about at once, since its first message may soon expire.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const ASK_INTERVAL: Duration = Duration::from_secs(30);
const FAILURE_PAUSE: Duration = Duration::from_secs(3);
const STOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a topic's creation waits for the others. With an election after that, it ends within `mqadmin`'s 5 s.
const CREATION_TIMEOUT: Duration = Duration::from_secs(2);
const CALLS_AT_ONCE: usize = 8;

/// The topics that are shared with each other broker group, by its name.
type Shared = BTreeMap<String, BTreeSet<String>>;
/// Each item is a topic, a consumer group, and the time since which that group reads the topic.
type Answer = Result<Vec<(String, String, Timestamp)>, String>;

pub(super) struct Routed {
    /// It is weak because the control plane holds the broker.
    pub control: Weak<Control>,
    pub local: Arc<LocalMember>,
}

impl OtherBrokers for Routed {
    fn readers<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Vec<(String, Timestamp)>> {
        let readers = async move {
            let Some(control) = self.control.upgrade() else { return Vec::new() };
            let (routes, groups) = (control.routes(DEFAULT_LISTENER), control.groups());
            let own = &self.local.options().group;
            let sharers = routes.groups.iter().filter(|(name, it)| *name != own && it.topics.contains_key(topic));
            let calls =
                sharers.map(|(name, it)| timeout(CREATION_TIMEOUT, ask(&self.local, name, it, &groups, Some(topic))));
            let answer =
                join_all(Vec::from_iter(calls)).await.into_iter().filter_map(|answer| answer.ok()?.ok()).flatten();
            answer.filter(|(of, ..)| of == topic).map(|(_, group, since)| (group, since)).collect()
        };
        readers.boxed()
    }
}

pub(super) async fn keep_learning(supervisor: &Supervisor, control: &Control) -> Infallible {
    let (mut seen, mut asked, mut ask_at) = (None, (0, Shared::new()), Instant::now());
    let mut has_answered = BTreeMap::new();
    loop {
        sleep(LOOK_INTERVAL).await;
        let start = Instant::now();
        if !supervisor.replica.is_leader() {
            ask_at = start;
            continue;
        }
        // The routes are computed anew after each change of any group's topics.
        let routes = control.routes(DEFAULT_LISTENER);
        if seen.replace(routes.clone()).is_some_and(|seen| Arc::ptr_eq(&seen, &routes)) && start < ask_at {
            continue;
        }
        let topics_index = supervisor.metadata.topics_index();
        let now = (topics_index, shared_topics(supervisor, &routes));
        if now != asked || start >= ask_at {
            let is_complete = learn(supervisor, &routes, &control.groups(), &now.1, &mut has_answered).await;
            (asked, ask_at) = (now, Instant::now() + if is_complete { ASK_INTERVAL } else { FAILURE_PAUSE });
        }
        // In a burst of new topics, this takes at most half of the time.
        sleep(start.elapsed()).await;
    }
}

fn shared_topics(Supervisor { broker, metadata, .. }: &Supervisor, routes: &Routes) -> Shared {
    let others = routes.groups.iter().filter(|(name, _)| *name != broker.name());
    let shared = others.map(|(name, it)| (name.clone(), metadata.shared_topics(it.topics.keys().map(|it| &**it))));
    shared.filter(|(_, topics)| !topics.is_empty()).collect()
}

/// `has_answered` says of each stock broker that was asked whether it ever has. Returns whether all went well.
async fn learn(
    supervisor: &Supervisor,
    routes: &Routes,
    groups: &Groups,
    shared: &Shared,
    has_answered: &mut BTreeMap<String, bool>,
) -> bool {
    has_answered.retain(|name, _| shared.contains_key(name));
    let local = supervisor.replica.local();
    let calls = Vec::from_iter(shared.keys().map(|name| ask(local, name, &routes.groups[name], groups, None)));
    let answers: Vec<Answer> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
    let (mut all, mut is_complete) = (BTreeMap::<&str, Readers>::new(), true);
    for ((name, topics), answer) in shared.iter().zip(answers) {
        let mut is_unknown = None;
        if !groups.contains_key(name) {
            if let (Err(cause), None) = (&answer, has_answered.get(name)) {
                tracing::warn!(
                    broker = name,
                    cause = %Excerpt::from(&**cause),
                    "a stock broker does not tell its consumer groups, so every consumer group starts at the first \
                     message of the topics that it shares with this group"
                );
            }
            let has = has_answered.entry(name.clone()).or_default();
            *has |= answer.is_ok();
            is_unknown = Some(!*has);
        }
        for topic in topics {
            let readers = all.entry(topic).or_insert_with(|| Readers { topic: topic.clone(), ..Readers::default() });
            readers.has_unknown = readers.has_unknown.max(is_unknown);
        }
        is_complete &= answer.is_ok();
        for (topic, group, since) in answer.into_iter().flatten() {
            all.get_mut(&*topic).into_iter().for_each(|readers| readers.known.push((group.clone(), since)));
        }
    }
    let introduced = supervisor.metadata.introduce(all.into_values().collect()).await;
    is_complete && introduced.inspect_err(|cause| tracing::debug!(%cause, "cannot note who reads elsewhere")).is_ok()
}

/// A stock broker tells of all topics, even with `only`.
async fn ask(local: &LocalMember, name: &str, route: &BrokerGroup, groups: &Groups, only: Option<&str>) -> Answer {
    let Some(group) = groups.get(name) else {
        let address = route.addresses.get(&MASTER_ID).or(route.addresses.values().next()).ok_or("it has no address")?;
        // A stock broker does not know when a consumer group has begun.
        let pairs = ferrymq_remoting::stock_readers(address, STOCK_TIMEOUT).await?;
        return Ok(pairs.into_iter().map(|(topic, group)| (topic, group, Timestamp(0))).collect());
    };
    let addresses = Vec::from_iter(group.ready().map(|(_, node)| &*node.peer_address));
    for address in addresses {
        if let Some(readings) = readers_at(local, name, address, only).await {
            return Ok(readings);
        }
    }
    Err("none of its nodes answers".to_owned())
}
