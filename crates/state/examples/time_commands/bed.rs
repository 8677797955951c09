//! A state machine that is fed as a node feeds it, and the commands that many cases need.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::time::{Duration, Instant};

use ferrymq_model::{Permissions, Timestamp, digest};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, ENTRY_WORK, Framed, LEVEL, Machine, State, Topic, pb};
use tempfile::TempDir;

/// The defaults of `limits.names` and `limits.connections`.
pub const NAMES: u32 = 100_000;
pub const CONNECTIONS: u32 = 50_000;
pub const CREATION: Option<pb::Creation> = Some(pb::Creation { count_max: u32::MAX });
/// The most that a node holds in memory before a flush, and the length at which it closes an entry.
const DIRTY_LEN: usize = 16 << 20;
const ENTRY_LEN: usize = 1 << 20;

pub struct Row {
    pub kind: Discriminant<Kind>,
    pub case: String,
    pub entries: usize,
    pub slowest: Duration,
}

#[derive(Default)]
pub struct Report {
    pub rows: Vec<Row>,
    pub timed: HashSet<Discriminant<Kind>>,
}

pub struct Bed {
    machine: Machine,
    pub index: u64,
    pub now: Timestamp,
    /// The time of each entry since a case began, and the kinds of command in them.
    times: Vec<Duration>,
    kinds: Vec<Discriminant<Kind>>,
    _dir: TempDir,
}

impl Bed {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let machine = Machine::open(dir.path()).unwrap();
        Self { machine, index: 0, now: Timestamp(1_000_000), times: Vec::new(), kinds: Vec::new(), _dir: dir }
    }

    pub fn state(&self) -> &State {
        self.machine.state()
    }

    pub fn topic(&self, name: &str) -> Topic {
        self.state().catalog().topic(name).unwrap()
    }

    pub fn of(&self, group: &str, topic: &str) -> Option<pb::GroupTopic> {
        Some(pb::GroupTopic { consumer_group: group.to_owned(), topic: self.topic(topic).id.0 })
    }

    pub fn one(&mut self, command: Kind) -> Done {
        self.all([command]).remove(0)
    }

    /// Fills entries as far as a node would, and then makes the steps of their jobs. No command may be refused.
    pub fn all(&mut self, commands: impl IntoIterator<Item = Kind>) -> Vec<Done> {
        let (mut outcomes, mut entry, mut weight, mut len) = (Vec::new(), Vec::new(), 0, 0);
        for kind in commands {
            self.kinds.push(discriminant(&kind));
            let (command, mut bytes) = (Framed::new(kind).at_level(LEVEL), Vec::new());
            command.store_header(&mut bytes);
            (weight, len) = (weight + command.weight(), len + bytes.len());
            if !entry.is_empty() && (weight > ENTRY_WORK || len > ENTRY_LEN) {
                outcomes.extend(self.apply(&std::mem::take(&mut entry)));
                (weight, len) = (command.weight(), bytes.len());
            }
            entry.push(bytes);
        }
        outcomes.extend(self.apply(&entry));
        while let Some(consumer_group) = self.state().next_to_step("") {
            let (step, mut bytes) = (Kind::Step(pb::Step { consumer_group }), Vec::new());
            self.kinds.push(discriminant(&step));
            Framed::new(step).at_level(LEVEL).store_header(&mut bytes);
            self.apply(&[bytes]);
        }
        outcomes
    }

    /// Times each entry of `run`. It starts with everything flushed, so that reads go to RocksDB.
    pub fn time<T>(&mut self, report: &mut Report, case: &str, run: impl FnOnce(&mut Self) -> T) -> T {
        self.flush();
        // The last flush stays in memory, so an empty one pushes it out.
        self.flush();
        (self.times, self.kinds) = Default::default();
        let result = run(self);
        let (kind, slowest) = (self.kinds[0], *self.times.iter().max().unwrap());
        report.timed.extend(&self.kinds);
        report.rows.push(Row { kind, case: case.to_owned(), entries: self.times.len(), slowest });
        result
    }

    fn apply(&mut self, entry: &[Vec<u8>]) -> Vec<Done> {
        self.index += 1;
        let (queued, start) = (queued_time(), Instant::now());
        let (outcomes, effects) =
            self.machine.apply(self.index, self.now, entry.iter().map(|it| (0, &it[..]))).unwrap();
        drop(effects);
        self.times.push(start.elapsed().saturating_sub(queued_time() - queued));
        if self.machine.dirty_len() >= DIRTY_LEN {
            self.flush();
        }
        outcomes.into_iter().map(Result::unwrap).collect()
    }

    /// Brings the time back.
    pub fn rewind(&mut self, millis: u64) {
        self.now = Timestamp(self.now.0 - millis);
        self.machine.rewind(self.index + 1, self.now, millis);
    }

    fn flush(&mut self) {
        self.machine.flush(self.index.to_be_bytes().to_vec())().unwrap();
    }

    /// Creates a topic with the given number of messages in each queue.
    pub fn fill(&mut self, topic: &str, queues: u32, each: u32) {
        self.one(put_topic(topic, queues));
        self.all((0..queues).map(|queue| Kind::Append(send(topic, queue, queue * each..(queue + 1) * each))));
    }

    /// Has the group take the first `each` messages of every queue, and returns the receipts.
    pub fn lease(&mut self, group: &str, topic: &str, each: u64) -> Vec<pb::Receipt> {
        let (of, queues) = (self.of(group, topic), self.topic(topic).queues());
        let runs = (0..queues).flat_map(|queue| {
            (0..each).step_by(1024).map(move |start| {
                let end = each.min(start + 1024);
                let wanted = (start..end).map(|offset| pb::lease::Fresh { offset, key: Some(offset), is_taken: true });
                pb::lease::Run { queue, start, end, wanted: wanted.collect() }
            })
        });
        let runs = Vec::from_iter(runs);
        let leases = runs.chunks((1024 / each as usize).max(1)).map(|runs| {
            let (of, runs) = (of.clone(), runs.to_vec());
            Kind::Lease(pb::Lease { of, runs, invisible_millis: 30_000, groups: CREATION, ..Default::default() })
        });
        let grants = self.all(leases).into_iter().flat_map(|done| match done {
            Done::Leased(grants) => grants,
            other => panic!("a lease ended in {other:?}"),
        });
        grants.map(|grant| grant.receipt).collect()
    }

    /// Commits offsets, each given as a consumer group, a topic, a queue and the offset there.
    pub fn commit(&mut self, offsets: impl Iterator<Item = (String, String, u32, u64)>) {
        let offsets = offsets.map(|(consumer_group, topic, queue, offset)| pb::commit::Offset {
            queue: Some(pb::GroupQueue { consumer_group, topic, queue }),
            offset,
            ..Default::default()
        });
        self.all(parts(offsets).map(|offsets| Kind::Commit(pb::Commit { offsets, groups: CREATION })));
    }
}

/// How long this thread has waited for a core, which is no part of a command's time.
fn queued_time() -> Duration {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(figures.split(' ').nth(1).and_then(|nanos| nanos.parse().ok()).unwrap_or(0))
}

/// Splits a list as a node does.
pub fn parts<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter();
    let part = move || Some(Vec::from_iter(items.by_ref().take(ferrymq_state::ITEMS_MAX))).filter(|it| !it.is_empty());
    std::iter::from_fn(part)
}

pub fn name(kind: &str, number: u32) -> String {
    format!("{kind}-of-a-usual-length-{number}")
}

pub fn put_topic(name: &str, queues: u32) -> Kind {
    put_topic_with(name, Topic::plain_config(queues, Permissions::READ_WRITE))
}

pub fn put_topic_with(name: &str, config: pb::TopicConfig) -> Kind {
    Kind::PutTopic(pb::PutTopic { name: name.to_owned(), config: Some(config), ..Default::default() })
}

pub fn put_lite_topic(name: &str) -> Kind {
    let message_type = Some(pb::MessageType::Lite.into());
    put_topic_with(name, pb::TopicConfig { message_type, ..Topic::plain_config(1, Permissions::READ_WRITE) })
}

/// Describes a message without a body, since apply reads none.
pub fn message(number: u32) -> pb::Attached {
    let whole = digest::fingerprint(&number.to_string(), &[]);
    let fingerprint = Some(pb::Fingerprint { high: (whole >> 64) as u64, low: whole as u64 });
    pb::Attached { id: whole as u32, keys: vec![!(whole as u32)], fingerprint, ..Default::default() }
}

pub fn send(topic: &str, queue: u32, numbers: Range<u32>) -> pb::Append {
    let messages = numbers.map(message).collect();
    pb::Append { topic: topic.to_owned(), queue: Some(queue), messages, ..Default::default() }
}

pub fn connection(number: u32) -> pb::ConnectionId {
    pb::ConnectionId { replica: 1, boot: 1, number: number.into() }
}

pub fn join(number: u32, client: pb::Client) -> Kind {
    Kind::Join(pb::Join { connection: Some(connection(number)), client: Some(client), groups: CREATION })
}
