//! How far it pays to trim when unconsumed messages stay. They have to be copied forward, so a long backlog is left
//! where it is, and holds what comes after it until that outweighs it.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::names;
use ferrymq_state::{Demand, KEEPING_LEVEL, TopicId, Want};
use tokio::time::Instant;

use super::expire::STEPS_MAX;
use crate::reader::{Lane, Reader};
use crate::{Broker, Error};

/// About what an entry takes beside its messages.
const ENTRY_LEN: u64 = 64;

/// A look may read the index of the whole log, so it waits for a multiple of what the last one took.
#[derive(Default)]
pub(super) struct Weigher {
    rest_until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Terms {
    /// It goes no further than it must to get here.
    enough: u64,
    end: u64,
    /// Freeing one byte is worth copying this many.
    copies_per_byte: u64,
    /// Below that level, no unconsumed message can be copied.
    may_keep: bool,
}

/// The state of one look. The best place to cut is where what is freed most exceeds the cost of copying the rest.
#[derive(Clone, Default)]
struct Scales {
    next: u64,
    gain: i64,
    best: (u64, i64),
    first_wanted: Option<(TopicId, Want)>,
    is_done: bool,
}

impl Scales {
    fn new(floor: u64) -> Self {
        Self { next: floor, best: (floor, 0), ..Self::default() }
    }

    /// Passes the entries before `end`.
    fn pass(&mut self, end: u64, freed_len: u64, live_len: u64, terms: &Terms) {
        let freed_len = freed_len + (end - self.next) * ENTRY_LEN;
        self.gain += (freed_len * terms.copies_per_byte).cast_signed() - live_len.cast_signed();
        self.next = end;
        if self.gain > self.best.1 {
            self.best = (end, self.gain);
        }
        self.is_done = self.best.0 >= terms.enough || end >= terms.end;
    }

    fn step(&mut self, reader: &Reader, reply_topic: &str, terms: &Terms) -> Result<(), Error> {
        let mut steps = 0;
        for holding in reader.state.entry_contents(self.next..terms.end, Some(Demand::new(&reader.state, reply_topic)))
        {
            let holding = holding?;
            self.pass(holding.index, 0, 0, terms);
            let wanted = holding.wanted.first().map(|it| (TopicId(it.record.topic), it.want.clone()));
            self.is_done |= wanted.is_some() && !terms.may_keep;
            self.first_wanted = self.first_wanted.take().or(wanted);
            if !self.is_done {
                self.pass(holding.index + 1, holding.len.saturating_sub(holding.live_len()), holding.live_len(), terms);
            }
            steps += holding.steps;
            if self.is_done || steps >= STEPS_MAX as usize {
                return Ok(());
            }
        }
        self.pass(terms.end, 0, 0, terms);
        Ok(())
    }
}

impl Weigher {
    /// One that looks only for as long as each step gains.
    pub fn hasty() -> Self {
        Self { rest_until: Some(Instant::now() + Duration::from_mins(1)) }
    }

    /// How far to go towards `by_age`.
    pub async fn for_age(&mut self, broker: &Broker, by_age: u64) -> Result<u64, Error> {
        let may_keep = broker.replica.level() >= KEEPING_LEVEL;
        let terms = Terms { enough: by_age, end: by_age, copies_per_byte: 1, may_keep };
        Ok(self.weigh(broker, terms, 20, || broker.is_pressed()).await?.best.0)
    }

    /// How far to go to get past `needed`, and the topic of the oldest message that is still wanted.
    pub async fn for_room(&mut self, broker: &Broker, needed: u64) -> Result<(u64, Option<(Arc<str>, Want)>), Error> {
        let (end, may_keep) = (broker.replica.applied_index().unwrap_or(0), broker.replica.level() >= KEEPING_LEVEL);
        let terms = Terms { enough: needed, end: end.max(needed), copies_per_byte: 3, may_keep };
        let scales = self.weigh(broker, terms, 2, || false).await?;
        let name = |topic| broker.catalog().topic_by_id(topic).map(|(name, _)| name.clone());
        Ok((scales.best.0, scales.first_wanted.and_then(|(topic, want)| Some((name(topic)?, want)))))
    }

    /// While it rests, or when `gives_way`, it goes on only for as long as each step gains.
    async fn weigh(
        &mut self,
        broker: &Broker,
        terms: Terms,
        rest: u32,
        gives_way: impl Fn() -> bool,
    ) -> Result<Scales, Error> {
        let (start, mut scales) = (Instant::now(), Scales::new(broker.state.floor()));
        let is_resting = self.rest_until.is_some_and(|until| start < until);
        while !scales.is_done && scales.next < terms.end {
            let (reply_topic, best) = (names::reply_topic(broker.cluster()), scales.best);
            let step = move |reader: &Reader| scales.step(reader, &reply_topic, &terms).map(|()| scales);
            scales = broker.reader.run(Lane::Duty, step).await?;
            if scales.best == best && (is_resting || gives_way()) {
                return Ok(scales);
            }
        }
        // Only the time that has gained nothing is wasted, and a look that ends at its best has wasted none.
        self.rest_until = (scales.best.0 < scales.next).then(|| Instant::now() + rest * start.elapsed());
        Ok(scales)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is an entry of 10,000 bytes: consumed, or wanted.
    fn cut(entries: &str, enough: u64, copies_per_byte: u64) -> u64 {
        let (mut scales, end) = (Scales::new(0), entries.len() as u64);
        let terms = Terms { enough, end, copies_per_byte, may_keep: true };
        for (index, letter) in (0..).zip(entries.chars()) {
            let live_len = if letter == 'W' { 10_000 } else { 0 };
            if !scales.is_done {
                scales.pass(index + 1, 10_000 - live_len, live_len, &terms);
            }
        }
        scales.best.0
    }

    #[test]
    fn wanted_messages_are_copied_only_where_more_is_freed_behind_them() {
        assert_eq!(cut("cccWWW", 6, 1), 3, "nothing is gained by the last three");
        assert_eq!(cut("Wccccc", 6, 1), 6);
        assert_eq!(cut("WWWWcc", 6, 1), 0);
        assert_eq!(cut("WWWWcc", 6, 3), 6, "room is worth more");
        assert_eq!(cut("WWcccccc", 1, 1), 4, "it goes on until the copies have paid");
        assert_eq!(cut("cccccc", 2, 1), 2, "no more goes than is needed");
    }
}
