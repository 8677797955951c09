//! Which messages are still wanted, and by whom. This is the one rule for what counts as consumed when room is made.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{Position, QueueOffset, Timestamp, names};

use crate::apply::Apply;
use crate::consumption::consumers::Consumer;
use crate::keys::{Key, Table};
use crate::messages::placements::{Role, Row};
use crate::outcome::Applied;
use crate::retention::kept::queue_slots;
use crate::retention::trim::LOOKUP_STEPS;
use crate::{Done, Error, PendingBody, Queue, State, Topic, TopicId, pb};

/// How long a topic counts as read by broadcasters after the last has left.
const BROADCAST_MEMORY_MILLIS: u64 = 7 * 24 * 3_600_000;
/// How often that time is renewed while broadcasters are present.
const BROADCAST_REFRESH_MILLIS: u64 = 24 * 3_600_000;
const BROADCAST_TOPICS_MAX: usize = 1024;

/// Why a message is still wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Want {
    /// This consumer group has yet to consume it.
    Unconsumed(Arc<str>),
    /// No consumer group is known to read it.
    NoReader,
    /// It has readers whose offsets are not here.
    OtherReaders,
    /// It is a dead letter that has not been redriven.
    DeadLetter,
}

/// A queued message that is still wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub position: Position,
    pub record: pb::KeptRecord,
    pub want: Want,
}

impl Wanted {
    pub fn keep(self, copy: pb::Attached) -> pb::keep::Body {
        pb::keep::Body { position: self.position.0, record: Some(self.record), copy: Some(copy) }
    }
}

/// The messages of one entry, as retention sees them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EntryContents {
    pub index: u64,
    /// The total length of the entry's messages.
    pub len: u64,
    pub pending: Vec<PendingBody>,
    pub wanted: Vec<Wanted>,
    /// The work that it took to read this, in the steps that a trim counts.
    pub steps: usize,
}

impl EntryContents {
    /// The total length of the messages that must be copied before the entry can go.
    pub fn live_len(&self) -> u64 {
        let wanted = self.wanted.iter().filter_map(|it| it.record.location);
        self.pending.iter().map(|it| it.location).chain(wanted).map(|it| u64::from(it.len)).sum()
    }
}

/// The first offset of a queue that is wanted, and why.
type WantedFrom = Option<(QueueOffset, Want)>;

/// Decides which messages are wanted. It caches the offsets that it has read, so it should serve only one short pass.
pub struct Demand<'a> {
    state: &'a State,
    /// The topic of replies. They are pushed as they are stored, so nobody wants them afterwards.
    reply_topic: &'a str,
    topics: BTreeMap<TopicId, Option<Readers>>,
    queues: BTreeMap<Queue, WantedFrom>,
    steps: usize,
}

struct Readers {
    name: Arc<str>,
    topic: Topic,
    groups: Vec<Consumer>,
    has_others: bool,
}

impl<'a> Demand<'a> {
    pub fn new(state: &'a State, reply_topic: &'a str) -> Self {
        Self { state, reply_topic, topics: BTreeMap::new(), queues: BTreeMap::new(), steps: 0 }
    }

    fn want(&mut self, record: &pb::KeptRecord) -> Result<Option<Want>, Error> {
        // If no group reads the whole topic, a message's lite topic decides.
        let is_lite = record.slots.len() > 1;
        for (queue, offset) in queue_slots(record) {
            if !self.queues.contains_key(&queue) {
                let claim = self.wanted_from(queue)?;
                self.queues.insert(queue, claim);
            }
            match &self.queues[&queue] {
                Some((_, Want::NoReader)) if is_lite && queue.id < QUEUES_MAX => {}
                Some((first, want)) if offset >= *first => return Ok(Some(want.clone())),
                _ => {}
            }
        }
        Ok(None)
    }

    fn wanted_from(&mut self, queue: Queue) -> Result<WantedFrom, Error> {
        let state = self.state;
        let readers = match self.topics.entry(queue.topic) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(state.readers_for_demand(queue.topic)?),
        };
        let Some(Readers { name, topic, groups, has_others }) =
            readers.as_ref().filter(|it| &*it.name != self.reply_topic)
        else {
            return Ok(None);
        };
        self.steps += LOOKUP_STEPS * (1 + groups.len());
        let (bounds, is_lite) = (state.bounds(queue)?, queue.id >= QUEUES_MAX);
        // A queue leaves its topic only once it is drained.
        if !is_lite && queue.id >= topic.queues() {
            return Ok(None);
        }
        let mut claims = Vec::from_iter(has_others.then_some((bounds.start, Want::OtherReaders)));
        for consumer in groups.iter().filter(|it| it.reads(queue.id)) {
            let offset = state.committed(&consumer.group, queue)?.map(|it| it.offset);
            // An offset past the end is read from the start, and one that a job has yet to reach may go anywhere.
            let is_known = |offset: &QueueOffset| *offset <= bounds.end && !state.has_jobs(&consumer.group);
            if offset.is_some() || !is_lite {
                claims.push((
                    offset.filter(is_known).unwrap_or_default(),
                    Want::Unconsumed(consumer.group.as_str().into()),
                ));
            }
        }
        if names::dead_lettered_group(name).is_some() {
            claims.push((state.dead_letters(queue)?.first().map_or(bounds.end, |it| it.start), Want::DeadLetter));
        }
        if claims.is_empty() && !(is_lite && groups.iter().any(|it| it.reads_whole)) {
            claims.push((bounds.start, Want::NoReader));
        }
        Ok(claims.into_iter().min_by_key(|claim| claim.0).map(|(offset, want)| (offset.max(bounds.start), want)))
    }

    fn add_wanted(&mut self, rows: &[Row], contents: &mut EntryContents) -> Result<(), Error> {
        let slot = |row: &Row| match row.role {
            Role::Queued(offset) => Some(pb::kept_record::Slot { queue: row.queue.id, offset: offset.0 }),
            _ => None,
        };
        let mut record = pb::KeptRecord::default();
        for rows in rows.chunk_by(|one, other| one.position == other.position) {
            let (row, mut position) = (&rows[0], rows[0].position);
            if let Some(kept) = self.state.kept_in(row)? {
                (position, record) = kept;
            } else {
                record.slots.clear();
                record.slots.extend(rows.iter().filter_map(slot));
                (record.topic, record.location, record.stored_millis) =
                    (row.queue.topic.0, Some(row.location), row.stored.0);
            }
            if let Some(want) = self.want(&record)? {
                contents.wanted.push(Wanted { position, record: record.clone(), want });
            }
        }
        contents.steps += std::mem::take(&mut self.steps);
        Ok(())
    }
}

fn broadcast_key(topic: TopicId) -> Key {
    Table::Broadcast.key().u64(topic.0)
}

impl Apply<'_> {
    pub fn note_broadcasts(&mut self, command: &pb::NoteBroadcasts) -> Applied {
        for topic in command.present.iter().copied().map(TopicId) {
            if self.state.catalog().topic_by_id(topic).is_some() {
                self.store.put(broadcast_key(topic), &self.now.0);
            }
        }
        command.gone.iter().for_each(|&topic| self.store.delete(broadcast_key(TopicId(topic))));
        Ok(Done::Nothing)
    }
}

impl State {
    /// Lists the contents of each of these entries that has a message. Without a `demand`, no queued message is wanted.
    pub fn entry_contents<'a>(
        &'a self,
        entries: Range<u64>,
        mut demand: Option<Demand<'a>>,
    ) -> impl Iterator<Item = Result<EntryContents, Error>> {
        self.unmoved_rows(entries).map(move |entry| {
            let (index, rows) = entry?;
            let mut contents = EntryContents { index, ..EntryContents::default() };
            for row in rows.iter().filter(|row| row.queue.id < QUEUES_MAX) {
                contents.len += u64::from(row.location.len);
                contents.steps += if let Role::Queued(_) = row.role { 1 } else { LOOKUP_STEPS };
                contents.pending.extend(self.pending_body(row)?);
            }
            demand.iter_mut().try_for_each(|demand| demand.add_wanted(&rows, &mut contents))?;
            Ok(contents)
        })
    }

    fn readers_for_demand(&self, id: TopicId) -> Result<Option<Readers>, Error> {
        let Some((name, topic)) = self.topic(id) else {
            return Ok(None);
        };
        let is_broadcast = self.is_broadcast(&name) || self.store.get::<u64>(&broadcast_key(id))?.is_some();
        let has_others = is_broadcast || self.has_unknown_readers(id)?;
        Ok(Some(Readers { name, topic, groups: self.readers_of(id)?, has_others }))
    }

    pub(crate) fn is_broadcast(&self, topic: &str) -> bool {
        self.roster().counts.subscribers(topic).any(|(_, members)| members.broadcasters() > 0)
    }

    /// Returns the command that records which topics have broadcasters, if that has changed. Their offsets are not
    /// here, so a topic is remembered for a while after they have left, and for as long as `may_forget` is false.
    pub fn broadcast_changes(&self, now: Timestamp, may_forget: bool) -> Result<Option<pb::NoteBroadcasts>, Error> {
        let names = self.roster().counts.broadcast_topics();
        let present = names.iter().filter_map(|name| self.catalog().find_topic(name));
        let mut present = BTreeSet::from_iter(present.map(|topic| topic.id.0));
        let mut gone = Vec::new();
        for item in self.store.records::<u64>(Table::Broadcast.key()) {
            let (key, millis) = item?;
            let (topic, age) = (key.u64_at(0).unwrap_or_default(), now.0.saturating_sub(millis));
            if age < BROADCAST_REFRESH_MILLIS {
                present.remove(&topic);
            } else if may_forget && age >= BROADCAST_MEMORY_MILLIS && !present.contains(&topic) {
                gone.push(topic);
            }
        }
        gone.truncate(BROADCAST_TOPICS_MAX);
        let changes = pb::NoteBroadcasts { present: present.into_iter().take(BROADCAST_TOPICS_MAX).collect(), gone };
        Ok((changes != pb::NoteBroadcasts::default()).then_some(changes))
    }
}
