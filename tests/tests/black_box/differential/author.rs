//! Makes up each next step, from the seed and from what the scene holds.

use super::SHORT_LEVELS;
use super::dice::Dice;
use super::scene::{Scene, Turn, destination};
use super::side::CLIENTS;
use super::step::*;

/// `Aa` and `BB` have the same Java hash.
const TAGS: [&str; 7] = ["paid", "paid", "shipped", "shipped", "退货", "Aa", "BB"];
const KEYS: [&str; 4] = ["k1", "k2", "k1 k3", "k2  k3"];
const PLAIN_GROUP: GroupConfig = GroupConfig { consumes: true, retry_queues: 1, retries_max: 16 };

/// Returns `None` if the scene has nothing to make such a step of.
type Kind = fn(&mut Author, &Scene) -> Option<Step>;

const KINDS: [(u64, Kind); 14] = [
    (5, Author::change_topic),
    (2, Author::change_group),
    (8, Author::show),
    (9, Author::membership),
    (20, Author::send),
    (2, Author::timer),
    (4, Author::transaction),
    (22, Author::pull),
    (4, Author::fail),
    (11, Author::offset),
    (7, Author::search),
    (4, Author::lock),
    (9, Author::pop),
    (9, Author::pop_in_order),
];

pub struct Author {
    dice: Dice,
    /// Each seed favours some kinds of step, so that those go deep.
    kinds: Vec<(u64, Kind)>,
    /// Numbers the messages, the subscriptions and the attempts to pop.
    count: u32,
    /// The same throughout, as a running consumer's is.
    pop_filter: Filter,
    fifo_keys: &'static [&'static str],
}

impl Author {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let kinds = KINDS.iter().map(|&(weight, kind)| (weight * dice.pick(&[1, 2, 2, 6]), kind)).collect();
        let fifo_keys = dice.pick(&[&[][..], &["east"], &["east"], &["east", "east", "west"]]);
        let mut author = Self { dice, kinds, count: 0, pop_filter: all(), fifo_keys };
        // What only one server has leased could not be acked on both.
        author.pop_filter = Some(author.filter()).filter(|filter| filter.text() != "Aa").unwrap_or_else(all);
        author
    }

    pub fn next(&mut self, scene: &Scene) -> Step {
        if let Some(step) = scene.turns.last().and_then(Turn::mending) {
            return step;
        }
        let (topics, groups) = (scene.topics(), scene.groups());
        match scene.turns.len() {
            index @ 0..3 => {
                let queues = if index == 2 { 1 } else { self.dice.pick(&[1, 2, 2, 3]) };
                let config = TopicConfig { read: queues, write: queues, perm: 6 };
                Step::PutTopic { topic: topics[index].clone(), config }
            }
            // The other groups create themselves.
            3 => Step::PutGroup { group: groups[0].clone(), config: PLAIN_GROUP },
            _ => loop {
                if let Some(step) = self.dice.weighted(&self.kinds)(self, scene) {
                    return step;
                }
            },
        }
    }

    fn change_topic(&mut self, scene: &Scene) -> Option<Step> {
        let topic = self.topic(scene);
        let old = scene.config(&topic);
        if old.is_some() && self.dice.one_in(5) {
            return Some(Step::DeleteTopic { topic });
        }
        let (queues, perm) = (1 + self.dice.below(4) as u32, self.dice.weighted(&[(12, 6), (1, 4), (1, 2)]));
        let read = old.filter(|_| self.dice.one_in(3)).map_or(queues, |old| old.read);
        Some(Step::PutTopic { topic, config: TopicConfig { read, write: queues, perm } })
    }

    fn change_group(&mut self, scene: &Scene) -> Option<Step> {
        let group = self.group(scene);
        if self.dice.one_in(4) {
            return Some(Step::DeleteGroup { group, with_offsets: self.dice.one_in(2) });
        }
        let (consumes, retry_queues) = (!self.dice.one_in(6), u32::from(!self.dice.one_in(6)));
        let retries_max = self.dice.pick(&[0, 1, 2, 16]);
        Some(Step::PutGroup { group, config: GroupConfig { consumes, retry_queues, retries_max } })
    }

    fn show(&mut self, scene: &Scene) -> Option<Step> {
        let (topic, group) = (self.any_topic(scene), self.group(scene));
        Some(match self.dice.below(7) {
            0 => Step::ShowTopic { topic },
            1 | 2 => Step::Route { topic },
            3 => Step::TopicStatus { topic },
            4 => Step::ShowGroup { group },
            5 => Step::Progress { group, topic: self.topic(scene) },
            _ => Step::CheckFilter { group, topic, filter: self.any_filter() },
        })
    }

    fn membership(&mut self, scene: &Scene) -> Option<Step> {
        let (client, group) = (self.dice.below(CLIENTS as u64) as usize, self.group(scene));
        let own = scene.members().into_iter().filter(|(key, _)| key.0 == client);
        let mut memberships = Vec::from_iter(own.map(|(_, membership)| membership.clone()));
        Some(match self.dice.below(10) {
            0 => Step::Unregister { client, group },
            1 => Step::Disconnect { client, groups: memberships.into_iter().map(|it| it.group).collect() },
            2..4 => Step::Members { group },
            4 => Step::Connections { group },
            _ => {
                let newest = scene.members_of(&group).into_iter().max_by_key(|member| member.version);
                let kept = newest.filter(|_| !self.dice.one_in(4)).map(|member| member.filter.clone());
                let (filter, version) = (kept.unwrap_or_else(|| self.filter()), self.number());
                memberships.retain(|membership| membership.group != group);
                memberships.push(Membership { group, topic: scene.topics()[0].clone(), filter, version });
                Step::Heartbeat { client, memberships }
            }
        })
    }

    fn send(&mut self, scene: &Scene) -> Option<Step> {
        let (mut to, mut draft) = (self.queue(scene), self.draft(scene));
        let is_plain = scene.config(&to.0).is_some_and(|config| config.perm == 6 && to.1 < config.write);
        Some(match self.dice.below(24) {
            // Which of two faults a server names is its own affair.
            0 if is_plain => {
                use Flaw::*;
                let flaws = [TopicName, ReservedTopic, LongProperties, NoQueueField, DelayIsNoNumber, DelayTooLong];
                let flaw = if self.dice.one_in(20) { LongBody } else { self.dice.pick(&flaws) };
                Step::BadSend { to, draft, flaw: if self.dice.one_in(8) { DelayedBatch } else { flaw } }
            }
            1..6 => Step::Batch { to, drafts: (0..=self.dice.below(5)).map(|_| self.draft(scene)).collect() },
            roll => {
                match roll {
                    6 => to = Queue(scene.topics()[3].clone(), self.dice.below(4) as u32),
                    7 => draft.properties.retain(|property| property.0 != "UNIQ_KEY"),
                    _ => {}
                }
                Step::Send { to, draft, has_short_names: self.dice.one_in(2) }
            }
        })
    }

    fn timer(&mut self, scene: &Scene) -> Option<Step> {
        let (to, draft) = (self.queue(scene), self.draft(scene));
        if self.dice.one_in(4) {
            let by = self.dice.weighted(&[(4, Cancel::Recall), (4, Cancel::Id), (1, Cancel::TopicAndId)]);
            return Some(Step::Cancel { to, drafts: [draft, self.draft(scene)], by });
        }
        let levels = [0, 1, SHORT_LEVELS + 1, 99].map(Delay::Level);
        let times = [Delay::Seconds(1), Delay::Millis(400), Delay::Millis(400), Delay::At(900), Delay::At(-5000)];
        Some(Step::Timer { to, draft, delay: self.dice.pick(&[&levels[..], &times].concat()) })
    }

    fn transaction(&mut self, scene: &Scene) -> Option<Step> {
        let decision = self.dice.weighted(&[(6, Decision::Commit), (2, Decision::Rollback), (1, Decision::Unknown)]);
        let is_decided =
            |number| scene.turns.iter().any(|it| matches!(it.step, Step::Decide { half, .. } if half == number));
        let repeats = self.dice.one_in(12);
        let halves = scene.turns.iter().filter(|turn| turn.has_succeeded()).filter_map(|turn| match &turn.step {
            Step::Half { to, draft } if repeats || !is_decided(draft.number) => Some((to.clone(), draft.number)),
            _ => None,
        });
        Some(match self.dice.recent(&Vec::from_iter(halves)).filter(|_| !self.dice.one_in(4)) {
            Some((to, half)) => Step::Decide { to, half, decision },
            None if self.dice.one_in(6) => {
                Step::AwaitCheck { to: self.queue(scene), draft: self.draft(scene), decision }
            }
            None => Step::Half { to: self.queue(scene), draft: self.draft(scene) },
        })
    }

    fn pull(&mut self, scene: &Scene) -> Option<Step> {
        let group = self.group(scene);
        let client = self.client_of(scene, &group);
        let failures = [retry_topic(&group), dead_letter_topic(&group)].map(|topic| Queue(topic, 0));
        let failures = Vec::from_iter(failures.into_iter().filter(|queue| scene.end(queue) > 0));
        let at = self.dice.recent(&failures).filter(|_| self.dice.one_in(3)).unwrap_or_else(|| self.queue(scene));
        if self.dice.one_in(25) {
            let takes_it = scene.config(&at.0).is_some_and(|config| config.perm == 6 && at.1 < config.write);
            return takes_it.then(|| Step::Wake { client, group, at, draft: self.draft(scene) });
        }
        // Mostly it goes on from where its last pull has left it, as a consumer does.
        let held = scene.turns.iter().rev().find_map(|turn| match &turn.step {
            Step::Pull(pull) if pull.group == group && pull.at == at => turn.ferrymq.number("nextBeginOffset"),
            _ => None,
        });
        let offset = if self.dice.one_in(4) { self.offset_in(scene, &at) } else { held.unwrap_or(0) };
        let is_subscribed = scene.members_of(&group).iter().any(|it| it.topic == at.0 || retry_topic(&group) == at.0);
        let is_pushed = if is_subscribed { self.dice.one_in(2) } else { self.dice.one_in(30) };
        let commit = (is_pushed && offset > 0 && offset <= scene.end(&at)).then_some(offset);
        let (max, filter) = (self.dice.pick(&[1, 2, 32, 32]), (!is_pushed).then(|| self.any_filter()));
        Some(Step::Pull(Pull { client, group, at, offset, max, filter, commit }))
    }

    fn fail(&mut self, scene: &Scene) -> Option<Step> {
        let group = self.group(scene);
        if self.dice.one_in(5) {
            let (retries, retries_max) = (self.dice.pick(&[1, 2, 3]), self.dice.pick(&[1, 2, 16]));
            // A consumer sends to its retry topic only while it runs.
            let runs = !scene.members_of(&group).is_empty();
            return runs.then(|| Step::SendRetry { group, draft: self.draft(scene), retries, retries_max });
        }
        let (level, retries_max) = (self.dice.pick(&[0, 0, 0, 1, -1]), self.dice.pick(&[None, Some(1), Some(16)]));
        Some(Step::SendBack { group, message: self.pulled(scene)?, level, retries_max })
    }

    fn offset(&mut self, scene: &Scene) -> Option<Step> {
        let (group, at) = (self.group(scene), self.queue(scene));
        let client = self.client_of(scene, &group);
        Some(match self.dice.below(12) {
            0..4 => Step::Commit { offset: self.offset_in(scene, &at), client, group, at },
            4..9 => Step::Committed { client, group, at, or_zero: self.dice.one_in(2) },
            9 => Step::MinOffset { at },
            10 => Step::MaxOffset { at },
            _ => {
                let (queue, to) = match self.dice.below(4) {
                    0 => (Some(at.1), Target::Offset(self.offset_in(scene, &at))),
                    1 => (None, Target::End),
                    _ => (self.dice.one_in(3).then_some(at.1), Target::Time(self.time(scene))),
                };
                Step::Reset { group, topic: at.0, queue, to, is_forced: !self.dice.one_in(6) }
            }
        })
    }

    fn search(&mut self, scene: &Scene) -> Option<Step> {
        Some(match self.dice.below(10) {
            0..2 => Step::Mark,
            2..5 => Step::Search { at: self.queue(scene), time: self.time(scene), is_upper: self.dice.one_in(3) },
            5 => Step::FirstStoreTime { at: self.queue(scene) },
            6 => Step::View { message: self.pulled(scene)? },
            7 => {
                let (draft, turn) = self.dice.recent(&Vec::from_iter(scene.drafts()))?;
                let (topic, key) = (destination(&turn.step)?.0.clone(), draft.property("UNIQ_KEY")?.to_owned());
                Step::Find { topic, key, is_id: true, since: Time::LongAgo }
            }
            _ => {
                // The stock index keeps times to the second, so a mark would be too fine a bound.
                let (key, since) = (
                    self.dice.pick(&["k1", "k2", "k3"]),
                    self.dice.weighted(&[(5, Time::LongAgo), (1, Time::Tomorrow)]),
                );
                Step::Find { topic: self.topic(scene), key: key.to_owned(), is_id: false, since }
            }
        })
    }

    fn lock(&mut self, scene: &Scene) -> Option<Step> {
        let (group, client, last) = (self.group(scene), self.dice.below(CLIENTS as u64) as usize, self.queue(scene));
        let queues = (0..=last.1).filter(|&id| id == last.1 || self.dice.one_in(2));
        let queues = queues.map(|id| Queue(last.0.clone(), id)).collect();
        Some(if self.dice.one_in(3) {
            Step::Unlock { group, client, queues }
        } else {
            Step::Lock { group, client, queues }
        })
    }

    fn pop(&mut self, scene: &Scene) -> Option<Step> {
        let ([topic, ..], [_, _, group, _]) = (scene.topics(), scene.groups());
        let popper = Popper { group, topic, filter: self.pop_filter.clone() };
        let held = self.dice.recent(&leased(scene, &popper));
        Some(match self.dice.below(24) {
            0..9 => Step::PopAll { popper, max: self.dice.pick(&[1, 3, 32]) },
            9..19 => Step::Ack { popper, number: held?, as_batch: self.dice.one_in(3) },
            19..22 => Step::Extend { popper, number: held? },
            22 => Step::Release { popper, number: held? },
            _ => Step::Lapse { popper },
        })
    }

    fn pop_in_order(&mut self, scene: &Scene) -> Option<Step> {
        let ([_, _, topic, _], [.., group]) = (scene.topics(), scene.groups());
        let popper = Popper { group, topic, filter: all() };
        let held = leased(scene, &popper);
        Some(match self.dice.below(13) {
            0..3 => {
                let mut drafts = Vec::from_iter((0..=self.dice.below(3)).map(|_| self.draft(scene)));
                if let Some(key) = self.dice.recent(self.fifo_keys) {
                    drafts.iter_mut().for_each(|draft| draft.properties.push(("__SHARDINGKEY", key.to_owned())));
                }
                Step::Batch { to: Queue(popper.topic, 0), drafts }
            }
            3..6 => Step::PopInOrder { popper, max: self.dice.pick(&[1, 2, 32]), attempt: self.number() },
            6 => Step::Extend { popper, number: self.dice.recent(&held)? },
            // As after a lost answer.
            7 => {
                let last = scene.turns.iter().rev().find(|turn| matches!(turn.step, Step::PopInOrder { .. }))?;
                let popped = last.stock.numbers("messages");
                (!popped.is_empty() && popped.iter().all(|it| held.contains(it))).then(|| last.step.clone())?
            }
            _ => {
                let number = if self.dice.one_in(4) { self.dice.recent(&held)? } else { *held.first()? };
                Step::Ack { popper, number, as_batch: self.dice.one_in(4) }
            }
        })
    }

    fn number(&mut self) -> u32 {
        self.count += 1;
        self.count
    }

    fn topic(&mut self, scene: &Scene) -> String {
        scene.topics()[usize::from(self.dice.one_in(4))].clone()
    }

    fn any_topic(&mut self, scene: &Scene) -> String {
        match self.dice.below(8) {
            0 => scene.topics()[3].clone(),
            1 => retry_topic(&self.group(scene)),
            2 => dead_letter_topic(&self.group(scene)),
            _ => self.topic(scene),
        }
    }

    fn group(&mut self, scene: &Scene) -> String {
        scene.groups()[usize::from(self.dice.one_in(4))].clone()
    }

    /// Mostly the group's first member, if it has one.
    fn client_of(&mut self, scene: &Scene, group: &str) -> usize {
        let first = scene.members().into_keys().find(|key| key.1 == group).map_or(0, |key| key.0);
        if self.dice.one_in(6) { self.dice.below(CLIENTS as u64) as usize } else { first }
    }

    /// Seldom one that the topic lacks, or has only for reading or for writing.
    fn queue(&mut self, scene: &Scene) -> Queue {
        let topic = self.topic(scene);
        let usable = scene.config(&topic).map_or(1, |config| config.read.min(config.write));
        let queues = if self.dice.one_in(20) { usable + 2 } else { usable };
        Queue(topic, self.dice.below(queues.into()) as u32)
    }

    /// Seldom one past the end.
    fn offset_in(&mut self, scene: &Scene, queue: &Queue) -> u64 {
        let end = scene.end(queue);
        if self.dice.one_in(12) { end + self.dice.pick(&[1, 1, 3]) } else { self.dice.below(end + 1) }
    }

    fn time(&mut self, scene: &Scene) -> Time {
        let marks = scene.turns.iter().enumerate().filter(|(_, turn)| turn.step == Step::Mark);
        let marks = marks.flat_map(|(index, _)| [Time::Mark(index); 2]);
        self.dice.pick(&Vec::from_iter(marks.chain([Time::LongAgo, Time::Tomorrow])))
    }

    fn pulled(&mut self, scene: &Scene) -> Option<Pulled> {
        let pulls = scene.turns.iter().enumerate().filter_map(|(step, turn)| match &turn.step {
            Step::Pull(pull) if turn.ferrymq.get("messages") == turn.stock.get("messages") => {
                let indexes = 0..turn.stock.numbers("messages").len();
                Some(indexes.map(move |index| Pulled { from: pull.at.clone(), step, index }))
            }
            _ => None,
        });
        self.dice.recent(&Vec::from_iter(pulls.flatten()))
    }

    fn draft(&mut self, scene: &Scene) -> Draft {
        let number = self.number();
        let optional = [
            ("TAGS", self.dice.pick(&TAGS).to_owned()),
            ("KEYS", self.dice.pick(&KEYS).to_owned()),
            ("region", self.dice.pick(&["eu", "us", "eu west", "华东", "a=b;c"]).to_owned()),
            ("amount", (self.dice.below(12) as i64 - 2).to_string()),
        ];
        let mut properties = Vec::from_iter(optional.into_iter().filter(|_| !self.dice.one_in(4)));
        properties.push(("UNIQ_KEY", format!("{}-{number}", scene.prefix)));
        Draft { number, flag: self.dice.pick(&[0, 0, 7, -1]), sys_flag: self.dice.pick(&[0, 0, 0, 0x301]), properties }
    }

    /// Seldom a malformed one.
    fn any_filter(&mut self) -> Filter {
        match self.dice.below(30) {
            0 => Filter::Sql(self.dice.pick(&Filter::MALFORMED).to_owned()),
            _ => self.filter(),
        }
    }

    fn filter(&mut self) -> Filter {
        match self.dice.below(10) {
            0..4 => all(),
            4 => Filter::Tags(self.dice.pick(&TAGS[..6]).to_owned()),
            5 | 6 => Filter::Tags(format!("{} || {}", self.dice.pick(&TAGS[..5]), self.dice.pick(&TAGS[..5]))),
            _ => Filter::Sql(self.condition(2)),
        }
    }

    /// It keeps clear of the forms that `docs/filters.md` lists as different.
    fn condition(&mut self, depth: u32) -> String {
        let (number, not) = (self.dice.below(10), self.dice.pick(&["", "", "NOT "]));
        let word = self.dice.pick(&["eu", "us", "west", "华东"]);
        match self.dice.below(if depth == 0 { 7 } else { 12 }) {
            0 | 1 => format!("amount {} {number}", self.dice.pick(&["<", "<=", "=", "<>", ">=", ">"])),
            2 => format!("amount {not}BETWEEN {number} AND {}", number + 3),
            3 => format!("region {} '{word}'", self.dice.pick(&["=", "<>"])),
            4 => format!("TAGS {not}IN ('paid', '{}')", self.dice.pick(&TAGS)),
            5 => format!("{} IS {not}NULL", self.dice.pick(&["region", "amount", "TAGS"])),
            6 => format!("region {not}{} '{word}'", self.dice.pick(&["CONTAINS", "STARTSWITH", "ENDSWITH"])),
            7 => format!("NOT ({})", self.condition(depth - 1)),
            roll => {
                let (left, right) = (self.condition(depth - 1), self.condition(depth - 1));
                format!("({left}) {} ({right})", if roll < 10 { "AND" } else { "OR" })
            }
        }
    }
}

fn all() -> Filter {
    Filter::Tags("*".to_owned())
}

/// The messages that the consumer has popped from the topic in its present life, and has not acked.
fn leased(scene: &Scene, of: &Popper) -> Vec<u32> {
    let mut held = Vec::new();
    for turn in scene.life_of(&of.topic) {
        match &turn.step {
            Step::Ack { popper, number, .. } if popper == of => held.retain(|it| it != number),
            Step::PopAll { popper, .. }
            | Step::PopInOrder { popper, .. }
            | Step::Release { popper, .. }
            | Step::Lapse { popper }
                if popper == of =>
            {
                held.extend(turn.stock.numbers("messages"));
            }
            _ => {}
        }
    }
    held
}
