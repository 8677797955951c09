//! Records which consumer groups read this broker group's topics on other brokers. Such a consumer group is owed all
//! messages here from the first on, even while it is down.

use std::time::Duration;

use ferrymq_model::{Timestamp, names};
use ferrymq_state::{State, Topic, pb};
use futures::future::BoxFuture;

use crate::Result;

/// The most readers that one Introduce command carries.
const READERS_MAX: usize = 16;
/// How often a note of unknown readers is renewed, which is well within the time for which the state reckons with them.
const UNKNOWN_RENEWAL: Duration = Duration::from_hours(1);

/// The cluster's other broker groups and stock brokers.
pub trait OtherBrokers: Send + Sync {
    /// Returns each consumer group that reads the topic on a broker that answers in time, and since when.
    fn readers<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Vec<(String, Timestamp)>>;
}

/// What the other brokers have told of one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readers {
    pub topic: String,
    /// Each consumer group, and since when it reads the topic.
    pub known: Vec<(String, Timestamp)>,
    /// Whether a stock broker that has the topic has never told its readers. It is `None` if no stock broker has the
    /// topic.
    pub has_unknown: Option<bool>,
}

pub(crate) fn news(
    state: &State,
    told: &Readers,
    groups: Option<pb::Creation>,
    now: Timestamp,
) -> Result<Vec<pb::Introduce>> {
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
    // The known readers go first, since the note of unknown readers is what covers them until then.
    let known = readers.chunks(READERS_MAX).map(|readers| command(readers, None));
    Ok(known.chain(has_unknown.map(|it| command(&[], Some(it)))).collect())
}

/// Leaves out a name that a stock broker has told of, but that no consumer group can have here.
pub(crate) fn valid_reader((group, since): &(String, Timestamp)) -> Option<pb::introduce::Reader> {
    names::check_consumer_group(group).ok()?;
    Some(pb::introduce::Reader { consumer_group: group.clone(), since_millis: since.0 })
}
