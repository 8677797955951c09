//! Dead letters: counting them, listing them, and choosing those to redrive.

use std::collections::BTreeSet;

use ferrymq_broker::{
    Cursors, Error, GAPS_MAX, Lane, Page, Pending, Reader, again, pending_letters as pending, read_in_order, start_at,
};
use ferrymq_model::names;
use ferrymq_state::{Refusal, Topic};

use super::browse::inflated;
use super::search::{Finder, Sought};

pub struct Redrive {
    pub consumer_group: String,
    /// Empty for the oldest.
    pub sought: Vec<Sought>,
    pub count_max: usize,
}

impl super::Operator {
    /// As far as this node has applied.
    pub async fn count_dead_letters(&self, consumer_groups: Vec<String>) -> Result<Vec<u64>, Error> {
        let counted = self.read(Lane::Cold, move |reader| {
            let count_of = |group: &String| {
                let topic = reader.state.catalog().find_topic(&names::dead_letter_topic(group));
                topic.map_or(Ok(0), |topic| Ok(count(&pending(&reader.state, &topic)?)))
            };
            consumer_groups.iter().map(count_of).collect()
        });
        counted.await
    }

    /// A page of those that have not been redriven, and how many there are.
    pub async fn dead_letters(
        &self,
        consumer_group: &str,
        cursors: Cursors,
        messages_max: usize,
    ) -> Result<(Page, u64), Error> {
        let Some(topic) = self.dead_letter_topic(consumer_group).await? else { return Ok(Default::default()) };
        let read = move |reader: &Reader| {
            let mut pending = pending(&reader.state, &topic)?;
            let total = count(&pending);
            start_at(&mut pending, &cursors);
            Ok((Page::after(cursors.clone(), read_in_order(reader, &topic, pending, messages_max, inflated)?), total))
        };
        self.read(Lane::Search, move |reader| again(|| read(reader))).await
    }

    /// Returns how many were redriven, and how many are left.
    pub async fn redrive(&self, request: Redrive) -> Result<(u64, u64), Error> {
        let Redrive { consumer_group: group, sought, count_max } = request;
        let Some(topic) = self.dead_letter_topic(&group).await? else { return Ok((0, 0)) };
        // Chosen once, so that a letter which dies again meanwhile is not taken a second time.
        let chosen = self.read(Lane::Search, move |reader| again(|| choose(reader, &topic, &sought)));
        let redriven = self.0.redrive(&group, topic, chosen.await?, count_max).await?;
        Ok((redriven, self.count_dead_letters(vec![group]).await?.into_iter().sum()))
    }

    /// `None` for a consumer group that has never had a dead letter.
    async fn dead_letter_topic(&self, consumer_group: &str) -> Result<Option<Topic>, Error> {
        self.barrier().await?;
        let catalog = self.state().catalog();
        match catalog.find_topic(&names::dead_letter_topic(consumer_group)) {
            None if catalog.consumer_group(consumer_group).is_none() => {
                Err(Refusal::NoSuchConsumerGroup(consumer_group.to_owned()).into())
            }
            topic => Ok(topic),
        }
    }
}

fn count(pending: &Pending) -> u64 {
    pending.values().flatten().map(|range| range.end.0 - range.start.0).sum()
}

/// The letters that are sought, or else all.
fn choose(reader: &Reader, topic: &Topic, sought: &[Sought]) -> Result<Pending, Error> {
    let all = pending(&reader.state, topic)?;
    if sought.is_empty() {
        return Ok(all);
    }
    if all.values().any(|gaps| gaps.len() >= GAPS_MAX) {
        return Err(Error::InvalidArgument(
            "too many letters were redriven out of turn; redrive the oldest first".to_owned(),
        ));
    }
    let (mut places, mut chosen) = (BTreeSet::new(), Pending::new());
    Finder::new(reader).find(&[topic.id], sought, |letter| {
        places.extend(letter.placement.offset.map(|offset| (letter.placement.queue.id, offset)));
        true
    })?;
    places.into_iter().for_each(|(id, offset)| chosen.entry(id).or_default().push(offset..offset.next()));
    Ok(chosen)
}
