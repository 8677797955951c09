//! One field on which the servers disagree, and what there is to know about how that came about.

use std::ops::Range;

use super::answer::Answer;
use super::scene::{Scene, Turn, consumer, destination};
use super::step::{Draft, Filter, Pull, Queue, Step};

pub struct Case<'a> {
    /// It holds the turns before this one.
    pub scene: &'a Scene,
    pub step: &'a Step,
    pub ferrymq: &'a Answer,
    pub stock: &'a Answer,
    pub field: &'a str,
}

impl Case<'_> {
    /// FerryMQ's, and the stock broker's.
    pub fn codes(&self) -> (i32, i32) {
        (self.ferrymq.code(), self.stock.code())
    }

    pub fn values(&self) -> (Option<&str>, Option<&str>) {
        (self.ferrymq.get(self.field), self.stock.get(self.field))
    }

    pub fn numbers(&self) -> Option<(u64, u64)> {
        self.ferrymq.number(self.field).zip(self.stock.number(self.field))
    }

    /// The number before the dot in the field's name, and the name after it.
    pub fn part(&self) -> Option<(u32, &str)> {
        let (index, name) = self.field.split_once('.')?;
        Some((index.parse().ok()?, name))
    }

    /// For a field of a message.
    pub fn message(&self) -> Option<Message<'_>> {
        let (index, name) = self.part()?;
        let number = *self.stock.numbers("messages").get(index as usize)?;
        let sent_by = self.sent(number).map_or(self.step, |(_, turn)| &turn.step);
        let is_retry = self.stock.number(&format!("{index}.retries"))? > 0;
        Some(Message { name, sent_by, is_retry })
    }

    pub fn sent(&self, number: u32) -> Option<(&Draft, &Turn)> {
        self.scene.drafts().find(|(draft, _)| draft.number == number)
    }

    /// The messages that only FerryMQ has given, and those that only the stock broker has.
    pub fn surplus(&self) -> (Vec<u32>, Vec<u32>) {
        let (ours, theirs) = (self.ferrymq.numbers("messages"), self.stock.numbers("messages"));
        let without = |all: &[u32], others: &[u32]| all.iter().copied().filter(|it| !others.contains(it)).collect();
        (without(&ours, &theirs), without(&theirs, &ours))
    }

    pub fn pull(&self) -> Option<&Pull> {
        if let Step::Pull(pull) = self.step { Some(pull) } else { None }
    }

    /// That of a pull, which may be the newest of its group's.
    pub fn filter(&self) -> Option<&Filter> {
        let pull = self.pull()?;
        let members = self.scene.members_of(&pull.group).into_iter().filter(|member| member.topic == pull.at.0);
        pull.filter.as_ref().or(members.max_by_key(|member| member.version).map(|member| &member.filter))
    }

    /// The one queue that the step is about.
    pub fn queue(&self) -> Option<Queue> {
        match self.step {
            Step::Pull(Pull { at, .. })
            | Step::Commit { at, .. }
            | Step::Committed { at, .. }
            | Step::MinOffset { at }
            | Step::MaxOffset { at }
            | Step::FirstStoreTime { at }
            | Step::Search { at, .. } => Some(at.clone()),
            Step::Reset { topic, queue, .. } => Some(Queue(topic.clone(), (*queue)?)),
            Step::Ack { number, .. } | Step::Extend { number, .. } | Step::Release { number, .. } => {
                self.queue_of(*number).cloned()
            }
            step => destination(step).cloned(),
        }
    }

    pub fn queue_of(&self, number: u32) -> Option<&Queue> {
        destination(&self.sent(number)?.1.step)
    }

    pub fn lacks(&self, queue: &Queue) -> bool {
        self.scene.config(&queue.0).is_none_or(|config| queue.1 >= config.read.max(config.write))
    }

    /// Whether the topic has been deleted since the step at `index`.
    pub fn is_deleted_since(&self, topic: &str, index: usize) -> bool {
        self.scene.turns.len() - self.scene.life_of(topic).len() > index
    }

    /// Whether the message was sent to an earlier topic of its name.
    pub fn has_lost_its_topic(&self, number: u32) -> bool {
        let Some((_, sent)) = self.sent(number) else { return false };
        destination(&sent.step).is_some_and(|to| !self.scene.life_of(&to.0).iter().any(|it| std::ptr::eq(it, sent)))
    }

    /// The turns since the group's settings were last put or deleted. `None` if they were put.
    pub fn since_group_was_absent(&self, name: &str) -> Option<&[Turn]> {
        let changes = |turn: &Turn| matches!(&turn.step, Step::PutGroup { group, .. } | Step::DeleteGroup { group, .. } if group == name);
        match self.scene.turns.iter().rposition(changes) {
            Some(index) if matches!(self.scene.turns[index].step, Step::PutGroup { .. }) => None,
            index => Some(&self.scene.turns[index.map_or(0, |index| index + 1)..]),
        }
    }

    /// The queues that the group has locked in a topic which was then deleted.
    pub fn lost_locks(&self, name: &str) -> Vec<Queue> {
        let locks = self.scene.turns.iter().enumerate().flat_map(|(index, turn)| match &turn.step {
            Step::Lock { group, queues, .. } if group == name && self.is_deleted_since(&queues[0].0, index) => {
                turn.stock.numbers("queues").into_iter().map(|id| Queue(queues[0].0.clone(), id)).collect()
            }
            _ => Vec::new(),
        });
        locks.collect()
    }

    /// Whether FerryMQ has stored an offset of the group in the topic.
    pub fn has_offsets(&self, name: &str, topic: &str) -> bool {
        let last = self.scene.life_of(topic).iter().rev().find_map(|turn| match &turn.step {
            Step::DeleteGroup { group, with_offsets: true } if group == name => Some(false),
            Step::Reset { group, topic: it, .. } if group == name && it == topic => {
                turn.has_succeeded().then_some(true)
            }
            step => {
                let is_there = consumer(step).is_some_and(|(_, group, at)| group == name && at.0 == topic);
                turn.ferrymq.number("stored").filter(|_| is_there).map(|_| true)
            }
        });
        last.unwrap_or(false)
    }

    /// The last reset of the offset that the step pulls from or commits: its index, and where to.
    pub fn reset(&self) -> Option<(usize, u64)> {
        let (_, name, queue) = consumer(self.step)?;
        self.scene.turns.iter().enumerate().rev().find_map(|(index, turn)| match &turn.step {
            Step::Reset { group, topic, .. } if group == name && *topic == queue.0 => {
                Some((index, turn.stock.number(&format!("{}.offset", queue.1))?))
            }
            _ => None,
        })
    }

    /// The turns from `index` on in which the step's group has pulled or committed in the step's queue.
    pub fn uses_since(&self, index: usize) -> impl Iterator<Item = &Turn> {
        let place = |step| consumer(step).map(|(_, group, queue)| (group, queue));
        self.scene.turns[index..].iter().filter(move |turn| place(&turn.step) == place(self.step))
    }

    /// The offset that the step commits.
    pub fn commit(&self) -> Option<u64> {
        if let Step::Commit { offset, .. } = self.step { Some(*offset) } else { self.pull()?.commit }
    }

    /// The offset that the step pulls from.
    pub fn offset(&self) -> Option<u64> {
        if let Step::Wake { at, .. } = self.step { Some(self.scene.end(at)) } else { Some(self.pull()?.offset) }
    }

    /// Whether the stock broker has stored the step's commit, and FerryMQ has not.
    pub fn has_dropped_commit(&self) -> bool {
        self.commit().is_some_and(|offset| match self.field {
            "stored" => self.stock.number("stored") == Some(offset),
            "code" => self.pull().is_none() && self.stock.code() == 0,
            _ => false,
        })
    }

    /// The queues that the topic has had in its present life, and that an update has taken from its readers.
    pub fn taken_away(&self, topic: &str) -> Range<u32> {
        let mut configs = self.scene.configs(topic);
        let read = configs.pop().map_or(0, |config| config.read);
        read..configs.iter().map(|config| config.read.max(config.write)).max().unwrap_or(0)
    }

    /// Whether FerryMQ lists the queues that the stock broker does, and then further ones out of these.
    pub fn lists_more(&self, further: Range<u32>) -> bool {
        let (ours, theirs) = (self.ferrymq.numbers("queues"), self.stock.numbers("queues"));
        let rest = ours.strip_prefix(&theirs[..]);
        self.field == "queues" && rest.is_some_and(|rest| rest.iter().all(|queue| further.contains(queue)))
    }
}

pub struct Message<'a> {
    /// Of the field.
    pub name: &'a str,
    pub sent_by: &'a Step,
    pub is_retry: bool,
}

impl Message<'_> {
    pub fn was_half(&self) -> bool {
        matches!(self.sent_by, Step::Half { .. } | Step::AwaitCheck { .. })
    }

    pub fn was_parked(&self) -> bool {
        self.is_retry || self.was_half() || matches!(self.sent_by, Step::Timer { .. } | Step::Cancel { .. })
    }
}
