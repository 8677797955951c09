//! Random commands of every kind. Names come from small sets and duties from the state, so that most hit something.

use ferrymq_model::{Timestamp, digest, names};
use ferrymq_state::pb::change_document::Change;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::reset::Target;
use ferrymq_state::{Due, Queue, Sweeper, Timer, TopicId, pb};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::replica::{Command, Replica, describe};

pub const KINDS: usize = 40;
pub const GROUPS: [&str; 3] = ["bill", "billing", "audit"];
const TOPICS: [&str; 4] = ["order", "orders", "refunds", "%RETRY%bill"];
const PRODUCER_GROUPS: [&str; 2] = ["shop", "till"];
const CLIENTS: [&str; 3] = ["ann", "bob", "cy"];
const RECENT_MAX: usize = 32;

pub struct Generator {
    rng: StdRng,
    messages: u64,
    /// Commands to repeat, as a producer does with a send and a deposed leader with a duty.
    recent: Vec<Command>,
}

impl Generator {
    pub fn new(rng: StdRng) -> Self {
        Self { rng, messages: 0, recent: Vec::new() }
    }

    pub fn command(&mut self, replica: &Replica, now: Timestamp) -> Command {
        if !self.recent.is_empty() && self.chance(10) {
            return self.repeat();
        }
        let command = match self.below(138) {
            136.. => self.redrive(replica),
            130.. => self.retention(replica, now),
            100.. => self.leasing(replica),
            0..35 => self.send(now),
            35..41 => self.release(replica, now),
            41..63 => self.decision(replica).into(),
            63..76 => self.consumption(replica, now).into(),
            76..91 => self.presence().into(),
            _ => self.administration().into(),
        };
        if self.recent.len() == RECENT_MAX {
            self.recent.remove(0);
        }
        self.recent.push(command.clone());
        command
    }

    /// A resend keeps its fingerprints but gets new texts, so that no two sends look alike in a queue.
    fn repeat(&mut self) -> Command {
        let mut command = self.recent[self.rng.random_range(0..self.recent.len())].clone();
        if let Kind::Append(append) = &mut command.kind {
            for (message, text) in append.messages.iter_mut().zip(&mut command.texts) {
                *text = self.text();
                *message = pb::Attached { fingerprint: message.fingerprint, ..describe(text) };
            }
        }
        if let Kind::Bury(bury) = &mut command.kind {
            command.texts = vec![self.text()];
            bury.message = Some(describe(&command.texts[0]));
        }
        command
    }

    fn leasing(&mut self, replica: &Replica) -> Command {
        let topic = replica.state().catalog().find_topic(&self.pick(&TOPICS)).map_or(1, |topic| topic.id.0);
        let of = pb::GroupTopic { consumer_group: self.pick(&GROUPS), topic };
        let mut lease = replica.lease(&of, self.below(8).into(), self.chance(90), None);
        lease.due.retain(|_| self.chance(60));
        let (of, receipts) = (Some(of), lease.due.clone());
        let kind = match self.below(12) {
            0..4 => Kind::Lease(pb::Lease {
                invisible_millis: self.millis(),
                holder: self.maybe(50, Self::connection),
                attempt: self.maybe(50, |it| it.below(9).into()),
                takes_runs: self.chance(50),
                ..lease
            }),
            4..7 => Kind::Ack(pb::Ack { of, receipts }),
            7 | 8 => Kind::Extend(pb::Extend {
                of,
                receipts,
                invisible_millis: self.millis(),
                reason: self.below(4) as i32,
                notes_failure: self.chance(50),
                holder: self.maybe(50, Self::connection),
            }),
            9 => {
                let (text, only_if_expired) = (self.text(), self.chance(50));
                let bury = pb::Bury {
                    of,
                    receipt: receipts.first().copied(),
                    message: Some(describe(&text)),
                    only_if_expired,
                };
                return Command { kind: Kind::Bury(bury), texts: vec![text] };
            }
            10 => Kind::Subscribe(pb::Subscribe {
                of,
                client_id: self.pick(&CLIENTS),
                action: self.below(3) as i32,
                lite_topics: self.some(|it| it.pick(&CLIENTS)),
                start: self.maybe(50, |it| pb::subscribe::Start::BeforeEnd(it.offset())),
                lite_topics_max: 3,
                idle_max_millis: self.millis(),
            }),
            _ => Kind::SetConsumeMode(pb::SetConsumeMode {
                consumer_group: self.pick(&GROUPS),
                topic: self.pick(&TOPICS),
                pop: self.chance(50),
                groups: self.creation(50),
            }),
        };
        kind.into()
    }

    /// All copies go to one topic, so a refusal means that none was stored.
    fn redrive(&mut self, replica: &Replica) -> Command {
        let letters = replica.state().catalog().find_topic(&names::dead_letter_topic(&self.pick(&GROUPS)));
        let queue = Queue { topic: letters.map_or(TopicId(u64::MAX), |topic| topic.id), id: 0 };
        let (end, topic) = (replica.state().bounds(queue).unwrap().end.0, self.pick(&TOPICS));
        let letters: Vec<_> = self.some(|it| (end.saturating_sub(it.below(5).into()), topic.clone(), it.text()));
        Command::redrive(queue, letters)
    }

    fn send(&mut self, now: Timestamp) -> Command {
        let delay = self.maybe(30, |it| pb::Delay { after_millis: it.millis(), until_millis: now.0 + it.millis() });
        let half = self.maybe(25, |it| pb::append::Half {
            producer_group: it.pick(&PRODUCER_GROUPS),
            first_check_millis: it.millis(),
        });
        let count = if delay.is_none() && half.is_none() && self.chance(20) { 2 + self.below(60) } else { 1 };
        let texts: Vec<_> = (0..count).map(|_| self.text()).collect();
        let messages = texts.iter().map(|text| {
            // Some messages have enough keys to fill a good part of a run.
            let keys = if count == 1 && self.chance(1) { 40_000 } else { self.below(3) };
            let fingerprint = self.maybe(90, |it| pb::Fingerprint { high: it.rng.random(), low: it.rng.random() });
            let lite_topic = self.maybe(30, |it| it.pick(&CLIENTS));
            pb::Attached { keys: (0..keys).collect(), fingerprint, lite_topic, ..describe(text) }
        });
        let append = pb::Append {
            pending_overhead_len: 0,
            messages: messages.collect(),
            topic: self.pick(&TOPICS),
            queue: self.maybe(70, Self::queue),
            create: self.maybe(30, |it| pb::append::Create {
                topics_max: None,
                template: it.maybe(50, |it| it.pick(&TOPICS)),
                queues: it.below(4),
            }),
            reply_to: self.maybe(5, |it| it.pick(&CLIENTS)),
            key: self.maybe(30, |it| it.rng.random()),
            priority: self.maybe(30, Self::queue),
            is_failure: self.chance(10),
            is_findable: self.chance(50),
            pending_len_max: self.maybe(20, |it| it.below(200).into()),
            delay,
            half,
        };
        Command { kind: Kind::Append(append), texts }
    }

    /// Makes a release in which some timers are early, and some lack their message.
    fn release(&mut self, replica: &Replica, now: Timestamp) -> Command {
        let mut timers = replica.timers();
        timers.retain(|timer| self.chance(if timer.due.time <= now { 80 } else { 20 }));
        replica.release(&timers, |timer| self.chance(if replica.is_deliverable(timer) { 90 } else { 50 }))
    }

    /// Most trims stay far enough behind to leave the other commands something to work on.
    fn retention(&mut self, replica: &Replica, now: Timestamp) -> Command {
        let behind = if self.chance(10) { self.below(20) } else { 50 + self.below(200) };
        let floor = (replica.end() + 2).saturating_sub(behind.into());
        match self.below(8) {
            0 | 1 | 7 => {
                let kept_before_millis = if self.chance(30) { now.0.saturating_sub(100 * self.millis()) } else { 0 };
                Kind::Trim(pb::Trim { floor, steps_max: self.below(3000), kept_before_millis }).into()
            }
            5 => {
                let mut wanted = replica.wanted(floor);
                wanted.truncate(if self.chance(80) { usize::MAX } else { self.below(10) as usize });
                replica.keep(wanted)
            }
            6 if self.chance(50) => {
                Kind::NoteBroadcasts(replica.state().broadcast_changes(now, true).unwrap().unwrap_or_default()).into()
            }
            6 => Kind::Retime(pb::Retime {}).into(),
            2 | 3 => {
                let mut bodies = replica.pending_bodies(floor);
                bodies.retain(|_| self.chance(90));
                replica.carry(&bodies)
            }
            _ => {
                let sweep = Sweeper::default().look(replica.state(), now, 10 * self.millis()).unwrap();
                Kind::Sweep(sweep.unwrap_or_default()).into()
            }
        }
    }

    fn decision(&mut self, replica: &Replica) -> Kind {
        let mut positions: Vec<_> = replica.checks().iter().map(|due| due.position.0).collect();
        positions.retain(|_| self.chance(60));
        match self.below(4) {
            0 => {
                let timers = replica.timers();
                let timer = timers.get(self.below(timers.len() as u32 + 1) as usize);
                let Due { time, position } = timer.map(|timer| timer.due).unwrap_or_default();
                let id = timer.map_or(digest::short(""), |Timer { message, .. }| message.id);
                Kind::Recall(pb::Recall { topic: self.pick(&TOPICS), due_millis: time.0, position: position.0, id })
            }
            1 => Kind::Resolve(pb::Resolve {
                position: positions.pop().unwrap_or_else(|| self.rng.random()),
                producer_group: self.pick(&PRODUCER_GROUPS),
                commit: self.chance(65),
            }),
            2 => Kind::Checked(pb::Checked { positions, interval_millis: self.millis() }),
            _ => Kind::Check(pb::Check {
                positions,
                interval_millis: self.millis(),
                retry_millis: self.millis(),
                checks_max: 1 + self.below(5),
                age_max_millis: 5 * self.millis(),
            }),
        }
    }

    fn consumption(&mut self, replica: &Replica, now: Timestamp) -> Kind {
        let id = |name: &str| replica.state().catalog().find_topic(name).map_or(1, |topic| topic.id.0);
        match self.below(10) {
            9 => Kind::Step(pb::Step { consumer_group: self.pick(&GROUPS) }),
            6 => Kind::Introduce(pb::Introduce {
                topic: id(&self.pick(&TOPICS)),
                readers: self.readers(),
                groups: self.creation(50),
                has_unknown: self.maybe(30, |it| it.chance(50)),
            }),
            7 => Kind::RetireQueues(pb::RetireQueues { topic: id(&self.pick(&TOPICS)) }),
            8 => Kind::Restored(pb::Restored { index: replica.end().saturating_sub(self.below(2000).into()) }),
            0 | 1 => {
                let offset = |it: &mut Self| {
                    let (queue, is_outsider) = (it.group_queue(), it.chance(30));
                    let topic = id(&queue.topic);
                    let bounds = replica.state().bounds(Queue { topic: TopicId(topic), id: queue.queue }).unwrap();
                    let offset =
                        if it.chance(50) { it.offset() } else { it.rng.random_range(bounds.start.0..=bounds.end.0) };
                    let served = it.maybe(50, |it| {
                        let (start, jumped_from) = (offset.saturating_sub(it.offset()), it.maybe(30, Self::offset));
                        let gaps = Vec::from_iter(jumped_from.map(|from| pb::commit::Gap { start: from, end: start }));
                        let reset_index = replica.end().saturating_sub(it.below(200).into());
                        pb::commit::Served { topic, start, end: offset, gaps, reset_index }
                    });
                    pb::commit::Offset { queue: Some(queue), offset, served, is_outsider }
                };
                Kind::Commit(pb::Commit { offsets: self.some(offset), groups: self.creation(50) })
            }
            2 => Kind::Reset(pb::Reset {
                consumer_group: self.pick(&GROUPS),
                topic: self.pick(&TOPICS),
                queue: self.maybe(50, Self::queue),
                target: self.maybe(80, |it| match it.chance(50) {
                    true => Target::TimeMillis(now.0.saturating_sub(it.millis())),
                    false => Target::Offset(it.offset()),
                }),
                may_skip: self.chance(50),
                offsets: self.maybe(20, |it| it.some(|it| (it.queue(), it.offset()))).unwrap_or_default(),
            }),
            3 => {
                let (queue, offset, groups) = (self.group_queue(), self.offset(), self.creation(50));
                Kind::Resume(pb::Resume {
                    topic: id(&queue.topic),
                    queue: Some(queue),
                    offset,
                    groups,
                    was_running: self.chance(30),
                })
            }
            kind => (if kind == 4 { Kind::Lock } else { Kind::Unlock })(pb::Lock {
                consumer_group: self.pick(&GROUPS),
                client_id: self.pick(&CLIENTS),
                queues: self.some(|it| pb::TopicQueue { topic: it.pick(&TOPICS), queue: it.queue() }),
                lease_millis: self.millis(),
            }),
        }
    }

    fn presence(&mut self) -> Kind {
        match self.below(7) {
            0 => Kind::Leave(pb::Leave { connection: Some(self.connection()) }),
            1 => Kind::Unregister(pb::Unregister {
                user: String::new(),
                client_id: self.pick(&CLIENTS),
                producer_group: self.maybe(50, |it| it.pick(&PRODUCER_GROUPS)),
                consumer_group: self.maybe(50, |it| it.pick(&GROUPS)),
            }),
            2 => Kind::Detach(pb::Detach { connections: self.some(Self::connection), grace_millis: self.millis() }),
            3 => Kind::ExpireClients(pb::ExpireClients {}),
            _ => {
                let client = pb::Client {
                    id: self.maybe(90, |it| it.pick(&CLIENTS)).unwrap_or_default(),
                    producer_groups: self.some(|it| it.pick(&PRODUCER_GROUPS)),
                    consumers: self.some(|it| (it.pick(&GROUPS), it.consumer())),
                    provisional: self.chance(20),
                    ..Default::default()
                };
                let connection = Some(self.connection());
                Kind::Join(pb::Join { connection, client: Some(client), groups: self.creation(70) })
            }
        }
    }

    fn administration(&mut self) -> Kind {
        match self.below(30) {
            0 => Kind::DeleteTopic(pb::DeleteTopic { name: self.pick(&TOPICS) }),
            1..4 => Kind::DeleteConsumerGroup(pb::DeleteConsumerGroup {
                name: self.pick(&GROUPS),
                with_offsets: self.chance(50),
            }),
            4..9 => {
                let config =
                    pb::ConsumerGroupConfig { retry_queues: self.maybe(50, Self::queue), ..Default::default() };
                Kind::PutConsumerGroup(pb::PutConsumerGroup {
                    name: self.pick(&GROUPS),
                    config: Some(config),
                    groups_max: None,
                })
            }
            9..13 => {
                let change = match self.below(4) {
                    0 => Change::Home(self.pick(&CLIENTS)),
                    1 => Change::Copy(pb::Document { version: self.below(20).into(), ..Default::default() }),
                    _ => Change::Edit(pb::EditDocument {
                        namespace: self.pick(&GROUPS),
                        key: self.pick(&TOPICS),
                        value: self.maybe(60, Self::text),
                    }),
                };
                Kind::ChangeDocument(pb::ChangeDocument { broker_group: self.pick(&CLIENTS), change: Some(change) })
            }
            13 => Kind::SetNeighbours(pb::SetNeighbours { names: vec![self.pick(&CLIENTS)] }),
            14..16 => Kind::SetReadOnly(pb::SetReadOnly { read_only: self.chance(10) }),
            _ => {
                let config = pb::TopicConfig {
                    read_queues: 1 + self.below(3),
                    write_queues: 1 + self.below(3),
                    permissions: if self.chance(90) { 6 + self.below(2) } else { self.below(8) },
                    ordered: self.chance(50),
                    dedup_window_millis: self.maybe(50, Self::millis),
                    message_type: self.maybe(30, |it| it.below(8) as i32),
                    shrink: None,
                };
                Kind::PutTopic(pb::PutTopic {
                    name: self.pick(&TOPICS),
                    config: Some(config),
                    only_if_absent: self.chance(10),
                    topics_max: None,
                    readers: self.maybe(20, Self::readers).unwrap_or_default(),
                    groups: self.creation(50),
                })
            }
        }
    }

    fn readers(&mut self) -> Vec<pb::introduce::Reader> {
        self.some(|it| pb::introduce::Reader { consumer_group: it.pick(&GROUPS), since_millis: it.millis() })
    }

    fn consumer(&mut self) -> pb::Consumer {
        let subscriptions = self.some(|it| {
            let (expression, version) = (it.pick(&["*", "paid"]), it.below(3).into());
            (it.pick(&TOPICS), pb::Subscription { expression, sql: false, version })
        });
        pb::Consumer { mode: self.below(3) as i32, broadcasting: self.chance(20), subscriptions, ..Default::default() }
    }

    fn connection(&mut self) -> pb::ConnectionId {
        pb::ConnectionId { replica: self.below(3).into(), boot: 1, number: self.below(2).into() }
    }

    fn group_queue(&mut self) -> pb::GroupQueue {
        pb::GroupQueue { consumer_group: self.pick(&GROUPS), topic: self.pick(&TOPICS), queue: self.queue() }
    }

    fn text(&mut self) -> String {
        self.messages += 1;
        format!("{}m{}", self.pick(&["", "a:", "b:"]), self.messages)
    }

    fn queue(&mut self) -> u32 {
        self.below(3)
    }

    fn offset(&mut self) -> u64 {
        if self.chance(5) { u64::MAX } else { self.below(3).into() }
    }

    /// Picks a duration on a coarse scale, so that times often coincide.
    fn millis(&mut self) -> u64 {
        u64::from(self.below(12)) * 100
    }

    fn pick(&mut self, names: &[&str]) -> String {
        names[self.rng.random_range(0..names.len())].to_owned()
    }

    fn some<T, C: FromIterator<T>>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> C {
        (0..self.below(4)).map(|_| make(self)).collect()
    }

    fn maybe<T>(&mut self, percent: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(percent).then(|| make(self))
    }

    fn creation(&mut self, percent: u32) -> Option<pb::Creation> {
        self.chance(percent).then_some(pb::Creation { count_max: u32::MAX })
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.below(100) < percent
    }

    fn below(&mut self, end: u32) -> u32 {
        self.rng.random_range(0..end)
    }
}
