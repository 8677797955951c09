//! Who reads this group's topics elsewhere. Such a consumer group is owed all messages here, even while it is down.

use std::time::Duration;

use ferrymq_model::{Timestamp, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, Reading, State, Topic, pb};
use futures::future::BoxFuture;

use crate::reader::{Lane, again};
use crate::{Broker, Error};

/// Of one command.
const READERS_MAX: usize = 16;
/// Of the command that creates a topic, where a reader costs far less. Any others are introduced afterwards.
const FIRST_READERS_MAX: usize = 1024;
/// Well within the time for which the state reckons with unknown readers.
const UNKNOWN_RENEWAL: Duration = Duration::from_hours(1);

/// What the other brokers have told of one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readers {
    pub topic: String,
    /// Each consumer group, and since when it reads the topic.
    pub known: Vec<(String, Timestamp)>,
    /// Whether a broker that has the topic has not told. `None` if there is no such broker to ask any more.
    pub has_unknown: Option<bool>,
}

/// The cluster's other broker groups and stock brokers.
pub trait OtherBrokers: Send + Sync {
    /// Each consumer group that reads the topic on one that answers in time, and since when.
    fn readers<'a>(&'a self, asker: &'a Broker, topic: &'a str) -> BoxFuture<'a, Vec<(String, Timestamp)>>;
}

impl Broker {
    /// Until then, a new topic has no readers from elsewhere.
    pub fn set_other_brokers(&self, others: impl OtherBrokers + 'static) {
        self.other_brokers.get_or_init(|| Box::new(others));
    }

    /// Records the names of the other broker groups, unless the log has them.
    pub async fn set_neighbours(&self, names: Vec<String>) -> Result<(), Error> {
        if self.replica.level() < GUARDED_LEVEL || self.catalog().neighbours() == names {
            return Ok(());
        }
        let groups = names.join(",");
        self.propose(Kind::SetNeighbours(pb::SetNeighbours { names })).await?;
        tracing::info!(groups, "noted the cluster's other groups");
        Ok(())
    }

    /// Of one topic here, or of all, as far as this node has applied.
    pub async fn own_readings(&self, only: Option<String>) -> Result<Vec<Reading>, Error> {
        self.reader.run(Lane::Cold, move |reader| Ok(reader.state.readings(only.as_deref())?)).await
    }

    /// For the command that creates the topic, so that no lag leaves out its first messages.
    pub(crate) async fn first_readers(&self, topic: &str) -> Vec<pb::introduce::Reader> {
        let is_new = self.catalog().find_topic(topic).is_none() && self.replica.level() >= GUARDED_LEVEL;
        let Some(others) = self.other_brokers.get().filter(|_| is_new) else { return Vec::new() };
        others.readers(self, topic).await.iter().filter_map(valid_reader).take(FIRST_READERS_MAX).collect()
    }

    /// Records what is new of `all`.
    pub async fn introduce(&self, all: Vec<Readers>) -> Result<(), Error> {
        if self.replica.level() < GUARDED_LEVEL {
            return Ok(());
        }
        let (groups, now) = (self.options.group_creation(), self.now());
        let commands = self.reader.run(Lane::Duty, move |reader| {
            let each = all.iter().map(|readers| again(|| news(&reader.state, readers, groups, now)));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        });
        for command in commands.await? {
            self.propose(Kind::Introduce(command)).await?;
        }
        Ok(())
    }
}

/// A stock broker may tell of a name that no consumer group can have here.
fn valid_reader((group, since): &(String, Timestamp)) -> Option<pb::introduce::Reader> {
    names::check_consumer_group(group).ok()?;
    Some(pb::introduce::Reader { consumer_group: group.clone(), since_millis: since.0 })
}

fn news(
    state: &State,
    told: &Readers,
    groups: Option<pb::Creation>,
    now: Timestamp,
) -> Result<Vec<pb::Introduce>, Error> {
    let Some(topic @ Topic { id, .. }) = state.catalog().find_topic(&told.topic) else { return Ok(Vec::new()) };
    let mut readers = Vec::new();
    for reader in told.known.iter().filter_map(valid_reader) {
        if state.needs_introduction(&reader.consumer_group, &told.topic, &topic, Timestamp(reader.since_millis))? {
            readers.push(reader);
        }
    }
    let command =
        |readers: &[_], has_unknown| pb::Introduce { topic: id.0, readers: readers.to_vec(), groups, has_unknown };
    let noted = state.unknown_readers_at(id)?;
    let has_unknown = told.has_unknown.filter(|&has_unknown| match has_unknown {
        true => noted.is_none_or(|time| now.since(time) >= UNKNOWN_RENEWAL),
        false => noted.is_some(),
    });
    // The known ones go first, since unknown readers are what covers them until then.
    let known = readers.chunks(READERS_MAX).map(|readers| command(readers, None));
    Ok(known.chain(has_unknown.map(|it| command(&[], Some(it)))).collect())
}
