//! One set of names, and what has been done with them so far.

use std::collections::BTreeMap;

use super::answer::Answer;
use super::step::{Draft, Membership, Pull, Queue, Step, TopicConfig};

pub struct Turn {
    pub step: Step,
    pub ferrymq: Answer,
    pub stock: Answer,
}

impl Turn {
    /// If the step has left the servers with different offsets of a group, a commit of FerryMQ's to both.
    pub fn mending(&self) -> Option<Step> {
        let (client, group, at) = consumer(&self.step)?;
        let offset = self.ferrymq.number("stored").filter(|&ours| Some(ours) != self.stock.number("stored"))?;
        Some(Step::Commit { client, group: group.to_owned(), at: at.clone(), offset }).filter(|it| *it != self.step)
    }

    pub fn has_succeeded(&self) -> bool {
        self.ferrymq.code() == 0 && self.stock.code() == 0
    }
}

pub struct Scene {
    /// Every name has it, and no other scene's does.
    pub prefix: String,
    pub turns: Vec<Turn>,
}

impl Scene {
    /// Two for any use, one with a single queue for orderly pops, and one that only a send creates.
    pub fn topics(&self) -> [String; 4] {
        ["orders", "events", "fifo", "new"].map(|name| format!("{}-{name}", self.prefix))
    }

    /// Two that pull, one that pops, and one that pops in order.
    pub fn groups(&self) -> [String; 4] {
        ["billing", "audit", "popping", "orderly"].map(|name| format!("{}-{name}", self.prefix))
    }

    /// The turns since the topic was last deleted.
    pub fn life_of(&self, name: &str) -> &[Turn] {
        let deletes = |turn: &Turn| matches!(&turn.step, Step::DeleteTopic { topic } if topic == name);
        &self.turns[self.turns.iter().rposition(deletes).map_or(0, |index| index + 1)..]
    }

    /// Each that the topic has had in this life.
    pub fn configs(&self, name: &str) -> Vec<TopicConfig> {
        let mut configs = Vec::new();
        for turn in self.life_of(name).iter().filter(|turn| turn.has_succeeded()) {
            match &turn.step {
                Step::PutTopic { topic, config } if topic == name => configs.push(*config),
                Step::Decide { .. } => {}
                // A send creates its topic.
                step if configs.is_empty() && destination(step).is_some_and(|to| to.0 == name) => {
                    configs.push(TopicConfig { read: 4, write: 4, perm: 6 });
                }
                _ => {}
            }
        }
        configs
    }

    pub fn config(&self, topic: &str) -> Option<TopicConfig> {
        self.configs(topic).pop()
    }

    /// The offset that the queue's next message gets.
    pub fn end(&self, queue: &Queue) -> u64 {
        let shown = self.life_of(&queue.0).iter().filter_map(|turn| match &turn.step {
            Step::SendBack { group, .. } | Step::SendRetry { group, .. } if queue.1 == 0 => {
                match queue.0.strip_suffix(group)? {
                    "%RETRY%" => turn.stock.number("retries"),
                    _ => turn.stock.number("deadLetters"),
                }
            }
            step if destination(step) == Some(queue) => turn.stock.number("end"),
            _ => None,
        });
        shown.max().unwrap_or(0)
    }

    /// By client and group.
    pub fn members(&self) -> BTreeMap<(usize, &str), &Membership> {
        self.members_after(self.turns.len())
    }

    pub fn members_after(&self, turns: usize) -> BTreeMap<(usize, &str), &Membership> {
        let mut members = BTreeMap::new();
        for turn in &self.turns[..turns] {
            match &turn.step {
                Step::Heartbeat { client, memberships } => {
                    members.extend(memberships.iter().map(|it| ((*client, &*it.group), it)));
                }
                Step::Unregister { client, group } => _ = members.remove(&(*client, &**group)),
                Step::Disconnect { client, .. } => members.retain(|key, _| key.0 != *client),
                _ => {}
            }
        }
        members
    }

    pub fn members_of(&self, group: &str) -> Vec<&Membership> {
        self.members().into_values().filter(|member| member.group == group).collect()
    }

    /// Every message that a step has tried to send, with that step's turn.
    pub fn drafts(&self) -> impl Iterator<Item = (&Draft, &Turn)> {
        self.turns.iter().flat_map(|turn| {
            let drafts = match &turn.step {
                Step::Batch { drafts, .. } => &drafts[..],
                Step::Cancel { drafts, .. } => drafts,
                Step::Send { draft, .. }
                | Step::Timer { draft, .. }
                | Step::Half { draft, .. }
                | Step::AwaitCheck { draft, .. }
                | Step::Wake { draft, .. }
                | Step::SendRetry { draft, .. } => std::slice::from_ref(draft),
                _ => &[],
            };
            drafts.iter().map(move |draft| (draft, turn))
        })
    }
}

/// The queue that the step may add to.
pub fn destination(step: &Step) -> Option<&Queue> {
    match step {
        Step::Send { to, .. }
        | Step::Batch { to, .. }
        | Step::BadSend { to, .. }
        | Step::Timer { to, .. }
        | Step::Cancel { to, .. }
        | Step::Half { to, .. }
        | Step::Decide { to, .. }
        | Step::AwaitCheck { to, .. }
        | Step::Wake { at: to, .. } => Some(to),
        _ => None,
    }
}

/// The client, the group and the queue of a step that pulls or commits.
pub fn consumer(step: &Step) -> Option<(usize, &str, &Queue)> {
    match step {
        Step::Pull(Pull { client, group, at, .. })
        | Step::Wake { client, group, at, .. }
        | Step::Commit { client, group, at, .. } => Some((*client, group, at)),
        _ => None,
    }
}
