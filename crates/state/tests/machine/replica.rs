//! A machine beside the log that it applies. A message is only its text, since apply never reads one.

use std::collections::BTreeMap;
use std::path::Path;

use ferrymq_model::{Permissions, QueueOffset, Timestamp, digest};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{
    Demand, Due, Effect, Error, Expiry, Framed, LEVEL, Machine, Outcome, PendingBody, Queue, Slot, State, Timer, Topic,
    TopicId, Wanted, pb,
};
use tempfile::TempDir;

pub type Applied = (Vec<Outcome>, Vec<Effect>);

#[derive(Clone, Debug)]
pub struct Command {
    pub kind: Kind,
    /// The text of each attached message.
    pub texts: Vec<String>,
}

impl From<Kind> for Command {
    fn from(kind: Kind) -> Self {
        Self { kind, texts: Vec::new() }
    }
}

impl Command {
    pub fn put_topic(name: &str, queues: u32) -> Self {
        let config = Some(Topic::plain_config(queues, Permissions::READ_WRITE));
        Kind::PutTopic(pb::PutTopic { name: name.to_owned(), config, ..Default::default() }).into()
    }

    pub fn trim(floor: u64) -> Self {
        Kind::Trim(pb::Trim { floor, steps_max: u32::MAX, kept_before_millis: 0 }).into()
    }

    /// Makes a redrive. Each letter is given as its offset, the topic of its copy, and its text.
    pub fn redrive(queue: Queue, letters: impl IntoIterator<Item = (u64, String, String)>) -> Self {
        let letters = letters.into_iter().map(|(offset, topic, text)| {
            let copy = pb::Append { topic, messages: vec![describe(&text)], is_failure: true, ..Default::default() };
            (pb::redrive::Letter { queue: queue.id, offset, copy: Some(copy) }, text)
        });
        let (letters, texts) = letters.unzip();
        Self { kind: Kind::Redrive(pb::Redrive { topic: queue.topic.0, letters }), texts }
    }

    /// Makes a send to the topic's first queue.
    pub fn send(topic: &str, texts: &[impl ToString]) -> Self {
        let texts: Vec<_> = texts.iter().map(ToString::to_string).collect();
        let messages = texts.iter().map(|text| describe(text)).collect();
        let append = pb::Append { topic: topic.to_owned(), queue: Some(0), messages, ..Default::default() };
        Self { kind: Kind::Append(append), texts }
    }
}

/// Describes a message whose text is also its id and its tag.
pub fn describe(text: &str) -> pb::Attached {
    let digest = digest::short(text);
    pb::Attached { len: text.len() as u32, tag: digest, id: digest, ..Default::default() }
}

struct Entry {
    now: Timestamp,
    data: Vec<u8>,
    starts: Vec<usize>,
}

pub struct Replica {
    /// The machine, which is absent only during a restart.
    machine: Option<Machine>,
    /// The entries, of which the first has index 1.
    log: Vec<Entry>,
    dir: TempDir,
    /// The level whose rules the next commands are applied by.
    pub level: u32,
}

impl Replica {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { machine: Some(Machine::open(dir.path()).unwrap()), log: Vec::new(), dir, level: LEVEL }
    }

    pub fn machine(&mut self) -> &mut Machine {
        self.machine.as_mut().unwrap()
    }

    pub fn state(&self) -> &State {
        self.machine.as_ref().unwrap().state()
    }

    pub fn apply(&mut self, now: Timestamp, commands: &[Command]) -> Applied {
        let mut entry = Entry { now, data: Vec::new(), starts: Vec::new() };
        for command in commands {
            entry.starts.push(entry.data.len());
            Framed::new(command.kind.clone()).at_level(self.level).store_header(&mut entry.data);
            entry.data.extend(command.texts.iter().flat_map(|text| text.bytes()));
        }
        self.log.push(entry);
        self.apply_stored(self.log.len())
    }

    /// Starts a flush, and returns the task that ends it.
    pub fn start_flush(&mut self) -> impl FnOnce() -> Result<(), Error> + use<> {
        let mark = self.log.len().to_string().into_bytes();
        self.machine().flush(mark)
    }

    pub fn flush(&mut self) {
        self.start_flush()().unwrap();
    }

    /// Loses all that was not flushed, and returns what each replayed entry gave.
    pub fn restart(&mut self) -> Vec<Applied> {
        self.machine = None;
        self.machine = Some(Machine::open(self.dir.path()).unwrap());
        self.replay()
    }

    /// Like a restart, but from a checkpoint of any replica with the same log.
    pub fn restore(&mut self, checkpoint: &Path) -> Vec<Applied> {
        self.machine().restore(checkpoint).unwrap();
        self.replay()
    }

    pub fn text(&self, location: pb::Location) -> &str {
        assert!(location.index >= self.state().floor(), "{location:?} is below the floor");
        let data = &self.log[location.index as usize - 1].data;
        str::from_utf8(&data[location.start as usize..][..location.len as usize]).unwrap()
    }

    pub fn slots(&self, queue: Queue) -> Vec<Slot> {
        let (bounds, mut slots) = (self.state().bounds(queue).unwrap(), Vec::new());
        while bounds.start.0 + (slots.len() as u64) < bounds.end.0 {
            let next = QueueOffset(bounds.start.0 + slots.len() as u64);
            slots.extend(self.state().slots(queue, next..bounds.end).unwrap());
        }
        slots
    }

    /// The texts of the messages in the topic's first queue.
    pub fn texts(&self, topic: &str) -> Vec<&str> {
        let queue = self.state().catalog().topic(topic).unwrap().queue(0);
        self.slots(queue).iter().map(|slot| self.text(slot.placement.location)).collect()
    }

    pub fn timers(&self) -> Vec<Timer> {
        self.state().timers(Due::default()).collect::<Result<_, _>>().unwrap()
    }

    pub fn checks(&self) -> Vec<Due> {
        self.state().checks(Due::default()).collect::<Result<_, _>>().unwrap()
    }

    /// What a leader proposes for these timers. `has_copy` says which get their message attached.
    pub fn release(&self, timers: &[Timer], mut has_copy: impl FnMut(&Timer) -> bool) -> Command {
        let mut texts = Vec::new();
        let timers = timers.iter().map(|timer| {
            let location = timer.message.location.filter(|it| it.index >= self.state().floor());
            let text = has_copy(timer).then(|| location.map(|location| self.text(location))).flatten();
            texts.extend(text.map(str::to_owned));
            let Due { time, position } = timer.due;
            pb::release::Timer { due_millis: time.0, position: position.0, message: text.map(describe) }
        });
        Command { kind: Kind::Release(pb::Release { timers: timers.collect() }), texts }
    }

    /// The index of the next entry.
    pub fn end(&self) -> u64 {
        self.log.len() as u64 + 1
    }

    pub fn pending_bodies(&self, floor: u64) -> Vec<PendingBody> {
        self.state().entry_contents(self.state().floor()..floor, None).flat_map(|it| it.unwrap().pending).collect()
    }

    /// The queued messages below `floor` that are not consumed.
    pub fn wanted(&self, floor: u64) -> Vec<Wanted> {
        let holdings =
            self.state().entry_contents(self.state().floor()..floor, Some(Demand::new(self.state(), "replies")));
        holdings.flat_map(|it| it.unwrap().wanted).collect()
    }

    pub fn keep(&self, wanted: Vec<Wanted>) -> Command {
        let texts = Vec::from_iter(wanted.iter().map(|it| self.text(it.record.location.unwrap()).to_owned()));
        let bodies = wanted.into_iter().zip(&texts).map(|(it, text)| it.keep(describe(text))).collect();
        Command { kind: Kind::Keep(pb::Keep { bodies }), texts }
    }

    pub fn carry(&self, bodies: &[PendingBody]) -> Command {
        let texts = bodies.iter().map(|body| self.text(body.location).to_owned()).collect();
        let bodies = bodies.iter().map(|body| body.carry(body.location.len)).collect();
        Command { kind: Kind::Carry(pb::Carry { bodies }), texts }
    }

    /// What a careless node proposes: every waiting message, due or not, and the next `fresh_max` of each queue.
    /// A text's key is what stands before a colon.
    pub fn lease(&self, of: &pb::GroupTopic, fresh_max: u64, is_taken: bool, except: Option<String>) -> pb::Lease {
        let state = self.state();
        let due = state.expiries(of, Timestamp(0)).map(Result::unwrap).flat_map(|Expiry { queue, offset, .. }| {
            let head = (offset, state.lease(of, queue, offset.0).unwrap().unwrap());
            let list = std::iter::successors(Some(head), move |(_, last)| state.follower(of, queue, last).unwrap());
            list.map(move |(offset, record)| pb::Receipt { queue, offset: offset.0, token: record.token })
        });
        let topic = state.catalog().topic_by_id(TopicId(of.topic)).map(|(_, topic)| topic);
        let runs =
            topic.into_iter().flat_map(|topic| (0..topic.queues()).map(move |id| topic.queue(id))).map(|queue| {
                let bounds = state.bounds(queue).unwrap();
                let start = state.cursor(&of.consumer_group, queue).unwrap().unwrap_or(bounds.start).0;
                let end = bounds.end.0.min(start.saturating_add(fresh_max));
                let wanted = (start..end).filter_map(|offset| {
                    let slot = state.slots(queue, QueueOffset(offset)..QueueOffset(offset + 1)).unwrap()[0];
                    let text =
                        Some(self.text(slot.placement.location)).filter(|text| except.as_deref() != Some(text))?;
                    Some(pb::lease::Fresh {
                        offset,
                        key: text.split_once(':').map(|(key, _)| digest::long(key)),
                        is_taken,
                    })
                });
                pb::lease::Run { queue: queue.id, start, end, wanted: wanted.collect() }
            });
        let due = due.filter(|_| is_taken).collect();
        pb::Lease {
            of: Some(of.clone()),
            due,
            runs: runs.collect(),
            groups: Some(pb::Creation { count_max: u32::MAX }),
            ..Default::default()
        }
    }

    pub fn is_deliverable(&self, timer: &Timer) -> bool {
        self.state().destination(timer.cause, &timer.message).is_some()
    }

    pub fn dump(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.state().dump().collect::<Result<_, _>>().unwrap()
    }

    /// How many keys each table has, by its letter.
    pub fn tables(&self) -> BTreeMap<char, usize> {
        let mut tables = BTreeMap::new();
        self.dump().iter().for_each(|(key, _)| *tables.entry(key[0].into()).or_default() += 1);
        tables
    }

    fn replay(&mut self) -> Vec<Applied> {
        let mark = self.machine().mark().unwrap();
        let applied = mark.map_or(0, |mark| String::from_utf8(mark).unwrap().parse().unwrap());
        (applied + 1..=self.log.len()).map(|index| self.apply_stored(index)).collect()
    }

    fn apply_stored(&mut self, index: usize) -> Applied {
        let Entry { now, data, starts } = &self.log[index - 1];
        let ends = starts.iter().copied().skip(1).chain([data.len()]);
        let commands = starts.iter().zip(ends).map(|(&start, end)| (start, &data[start..end]));
        if let Some(before) = self.log[..index - 1].last().filter(|before| before.now > *now) {
            self.machine.as_mut().unwrap().rewind(index as u64, *now, before.now.0 - now.0);
        }
        self.machine.as_mut().unwrap().apply(index as u64, *now, commands).unwrap()
    }
}
