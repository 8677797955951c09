//! Listing timers and open transactions.

use std::sync::Arc;

use ferrymq_model::{Timestamp, property};
use ferrymq_state::{Due, TopicId, pb};

use ferrymq_broker::{Error, Lane, Reader, unless_gone};

pub const PARKED_MAX: usize = 10_000;
/// A list ends early beyond these: the records that it passes over, and the bytes that it reads for the ids.
const PASSED_MAX: usize = 1 << 20;
const READ_LEN_MAX: usize = 256 << 20;

pub struct PendingTimer {
    pub id: String,
    pub topic: Arc<str>,
    pub due: Timestamp,
}

pub struct OpenTransaction {
    pub id: String,
    pub topic: Arc<str>,
    pub half: pb::HalfRecord,
    /// Those that are connected.
    pub producers: usize,
}

/// Each with its message's id and topic.
type Named<T> = Vec<(String, Arc<str>, T)>;

impl super::Operator {
    /// The earliest due first. Retries that wait out their delay are among them.
    pub async fn pending_timers(&self, topic: Option<&str>, count: usize) -> Result<Vec<PendingTimer>, Error> {
        let only = self.topic_id(topic).await?;
        let listed = self.read(Lane::Search, move |reader| {
            let timers = reader.state.timers(Due::default()).take(PASSED_MAX);
            let timers = timers.filter(|it| !it.as_ref().is_ok_and(|it| it.cause == pb::timer_record::Cause::Recalled));
            name(reader, timers.map(|timer| timer.map(|it| (it.message, it.due.time))), only, count)
        });
        Ok(listed.await?.into_iter().map(|(id, topic, due)| PendingTimer { id, topic, due }).collect())
    }

    /// The oldest first.
    pub async fn open_transactions(&self, topic: Option<&str>, count: usize) -> Result<Vec<OpenTransaction>, Error> {
        let only = self.topic_id(topic).await?;
        let listed = self.read(Lane::Search, move |reader| {
            let halves = reader.state.halves().take(PASSED_MAX);
            let halves = halves.map(|half| half.map(|(_, half)| (half.message.unwrap_or_default(), half)));
            let mut counts = std::collections::HashMap::new();
            let open = name(reader, halves, only, count)?.into_iter().map(|(id, topic, half)| {
                let producers = *counts.entry(half.producer_group.clone()).or_insert_with_key(|group| {
                    reader.state.roster().producers(group).iter().filter(|it| it.expires_millis.is_none()).count()
                });
                OpenTransaction { id, topic, half, producers }
            });
            Ok(open.collect())
        });
        listed.await
    }

    /// After a barrier.
    pub(super) async fn topic_id(&self, name: Option<&str>) -> Result<Option<TopicId>, Error> {
        self.barrier().await?;
        Ok(name.map(|name| self.state().catalog().topic(name)).transpose()?.map(|topic| topic.id))
    }
}

fn name<T>(
    reader: &Reader,
    parked: impl Iterator<Item = Result<(pb::Pending, T), ferrymq_state::Error>>,
    only: Option<TopicId>,
    count: usize,
) -> Result<Named<T>, Error> {
    let (mut named, mut read_len) = (Vec::new(), 0);
    for item in parked {
        let (pb::Pending { topic, location, .. }, rest) = item?;
        let (id, location) = (TopicId(topic), location.unwrap_or_default());
        let topic = reader.state.catalog().topic_by_id(id).map(|(name, _)| name.clone());
        let Some(topic) = topic.filter(|_| only.is_none_or(|only| only == id)) else { continue };
        let Some(message) = unless_gone(reader.message(location))? else { continue };
        named.push((message.properties.get(property::ID).unwrap_or_default().to_owned(), topic, rest));
        read_len += location.len as usize;
        if named.len() >= count.min(PARKED_MAX) || read_len >= READ_LEN_MAX {
            break;
        }
    }
    Ok(named)
}
