//! Who reads this group's topics elsewhere. Such a consumer group is owed all messages here, even while it is down.

use std::time::Duration;

use ferrymq_model::{Timestamp, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, Reading, State, Topic, pb};

use crate::reader::{Lane, again};
use crate::{Broker, Error};

/// Of one command.
const READERS_MAX: usize = 16;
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

impl Broker {
    /// Of all topics here, as far as this node has applied.
    pub(crate) async fn own_readings(&self) -> Result<Vec<Reading>, Error> {
        self.reader.run(Lane::Cold, |reader| Ok(reader.state.readings()?)).await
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

fn news(
    state: &State,
    told: &Readers,
    groups: Option<pb::Creation>,
    now: Timestamp,
) -> Result<Vec<pb::Introduce>, Error> {
    let Some(topic @ Topic { id, .. }) = state.catalog().find_topic(&told.topic) else { return Ok(Vec::new()) };
    let mut readers = Vec::new();
    for (group, since) in told.known.iter().filter(|(group, _)| names::check_consumer_group(group).is_ok()) {
        if state.needs_introduction(group, &told.topic, &topic, *since)? {
            readers.push(pb::introduce::Reader { consumer_group: group.clone(), since_millis: since.0 });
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
