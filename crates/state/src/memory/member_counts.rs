//! Counts of the roster's consumers, so that apply never has to walk the members of a consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::pb::consumer::Mode;
use crate::{meter, pb};

/// How many connections of each kind there are, detached ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    all: i32,
    /// The members that do not broadcast, and so commit their offsets here.
    pub committers: i32,
    /// The committers that are push or pop consumers, and so cannot choose their own offsets.
    pub led: i32,
    /// The members that take messages by leases.
    pub leasers: i32,
}

impl Counts {
    pub fn broadcasters(&self) -> i32 {
        self.all - self.committers
    }

    fn add(&mut self, consumer: &pb::Consumer, change: i32) {
        let if_so = |is_so: bool| if is_so { change } else { 0 };
        self.all += change;
        self.committers += if_so(!consumer.broadcasting);
        self.led += if_so(!consumer.broadcasting && consumer.mode() != Mode::Pull);
        self.leasers += if_so(consumer.mode() == Mode::Pop);
    }
}

/// The counts by three keys. A key is removed when its last connection goes.
#[derive(Default)]
pub(crate) struct MemberCounts {
    /// The counts by consumer group.
    groups: BTreeMap<Arc<str>, Counts>,
    /// The counts by consumer group and client id.
    clients: BTreeMap<(Arc<str>, Arc<str>), Counts>,
    /// The counts by topic and consumer group.
    topics: BTreeMap<(Arc<str>, Arc<str>), Counts>,
}

impl MemberCounts {
    pub fn of_group(&self, group: &str) -> Counts {
        self.groups.get(group).copied().unwrap_or_default()
    }

    /// The consumer groups with members that subscribe to the topic, and the counts of those members.
    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = (&str, Counts)> + use<'_> {
        self.subscribers_from(topic, "")
    }

    /// Like [`subscribers`](Self::subscribers), in the order of their names from the group `first` on.
    pub fn subscribers_from(&self, topic: &str, first: &str) -> impl Iterator<Item = (&str, Counts)> + use<'_> {
        let topic = Arc::<str>::from(topic);
        let found = self.topics.range((topic.clone(), Arc::from(first))..).take_while(move |(key, _)| key.0 == topic);
        found.map(|((_, group), &counts)| (&**group, counts)).inspect(|_| meter::touch())
    }

    /// The topics that a broadcasting member subscribes to.
    pub fn broadcast_topics(&self) -> Vec<Arc<str>> {
        self.topics
            .iter()
            .filter(|(_, counts)| counts.broadcasters() > 0)
            .map(|((topic, _), _)| topic.clone())
            .collect()
    }

    /// Counts one connection in or out. The division of a group's queues depends on its client ids and its topics, so
    /// `on_change` is given each group in which one of those comes or goes.
    pub fn count(&mut self, client: &pb::Client, change: i32, on_change: &mut impl FnMut(&str)) {
        let id = Arc::<str>::from(&*client.id);
        for (group, consumer) in &client.consumers {
            let group = Arc::<str>::from(&**group);
            add(&mut self.groups, group.clone(), consumer, change);
            let mut has_changed = add(&mut self.clients, (group.clone(), id.clone()), consumer, change);
            for topic in consumer.subscriptions.keys() {
                has_changed |= add(&mut self.topics, (Arc::from(&**topic), group.clone()), consumer, change);
            }
            if has_changed {
                on_change(&group);
            }
        }
    }
}

/// Changes the counts of one key, and returns whether the key has come or gone.
fn add<K: Ord>(all: &mut BTreeMap<K, Counts>, key: K, consumer: &pb::Consumer, change: i32) -> bool {
    use std::collections::btree_map::Entry;
    meter::touch();
    match all.entry(key) {
        Entry::Vacant(vacant) => {
            vacant.insert(Counts::default()).add(consumer, change);
            true
        }
        Entry::Occupied(mut known) => {
            known.get_mut().add(consumer, change);
            let is_gone = known.get().all == 0;
            if is_gone {
                known.remove();
            }
            is_gone
        }
    }
}
