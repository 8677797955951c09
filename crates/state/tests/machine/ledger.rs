//! What producers were told, and the check of it against the queues. Two stores can agree and both be wrong.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_model::{Position, QueueOffset, Timestamp, digest, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Outcome, Queue, TopicId, pb};

use crate::replica::{Command, Replica};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// The half is not decided yet. If it never is, it is abandoned.
    Open,
    Delivered,
    Withdrawn,
    /// The message was deleted with its topic.
    Deleted,
}

#[derive(Debug)]
struct Promise {
    text: String,
    topic: String,
    fate: Fate,
    delay: pb::Delay,
    earliest: Timestamp,
}

impl Promise {
    fn start_delay(&mut self, now: Timestamp) {
        self.earliest = Timestamp((now.0 + self.delay.after_millis).max(self.delay.until_millis));
    }
}

#[derive(Default)]
pub struct Ledger {
    sent: BTreeMap<Position, Promise>,
    /// The texts of dead letters, with their topics.
    buried: Vec<(String, String)>,
    /// The text and the topic of each letter's copy, by the letter's topic and offset. `None` once that is deleted.
    redriven: BTreeMap<(u64, u64), Option<(String, String)>>,
    /// Each message that has been in a queue: its text, its topic and its store time.
    seen: BTreeMap<Position, (String, TopicId, Timestamp)>,
    /// For each queue, the offset after the last message that was seen.
    ends: BTreeMap<Queue, QueueOffset>,
    /// The messages that were sent to a lite topic.
    lite: BTreeSet<Position>,
}

impl Ledger {
    pub fn record(&mut self, now: Timestamp, command: &Command, outcome: &Outcome) {
        match (&command.kind, outcome) {
            (Kind::Append(append), Ok(Done::Sent(sent))) => {
                assert_eq!(sent.positions.len(), command.texts.len());
                let lite = sent.positions.iter().zip(&append.messages).filter(|(_, it)| it.lite_topic.is_some());
                self.lite.extend(lite.map(|(&position, _)| position));
                for (&position, text) in sent.positions.iter().zip(&command.texts) {
                    let fate = if append.half.is_some() { Fate::Open } else { Fate::Delivered };
                    let (text, topic, delay) = (text.clone(), append.topic.clone(), append.delay.unwrap_or_default());
                    let mut promise = Promise { text, topic, fate, delay, earliest: now };
                    if fate == Fate::Delivered {
                        promise.start_delay(now);
                    }
                    let first = self.sent.entry(position).or_insert(promise);
                    assert!(matches!(first.fate, Fate::Open | Fate::Delivered), "a resend was given {first:?}");
                }
            }
            (Kind::Recall(recall), Ok(_)) => self.promise(recall.position).fate = Fate::Withdrawn,
            (Kind::Resolve(resolve), Ok(_)) => {
                let promise = self.promise(resolve.position);
                if promise.fate != Fate::Deleted {
                    assert_eq!(promise.fate, Fate::Open, "{promise:?} was decided twice");
                    promise.fate = if resolve.commit { Fate::Delivered } else { Fate::Withdrawn };
                    promise.start_delay(now);
                }
            }
            (Kind::Bury(bury), Ok(Done::Honoured(honoured))) if honoured[0] => {
                let topic = names::dead_letter_topic(&bury.of.as_ref().unwrap().consumer_group);
                self.buried.push((command.texts[0].clone(), topic));
            }
            (Kind::Redrive(redrive), Ok(Done::Honoured(honoured))) => {
                for ((letter, text), _) in redrive.letters.iter().zip(&command.texts).zip(honoured).filter(|it| *it.1) {
                    let copy = Some((text.clone(), letter.copy.as_ref().unwrap().topic.clone()));
                    assert_eq!(
                        self.redriven.insert((redrive.topic, letter.offset), copy),
                        None,
                        "{letter:?} went twice"
                    );
                }
            }
            (Kind::DeleteTopic(delete), Ok(_)) => {
                self.redriven.values_mut().for_each(|copy| drop(copy.take_if(|copy| copy.1 == delete.name)));
                let promises = self.sent.values_mut().filter(|promise| promise.topic == delete.name);
                promises.for_each(|promise| promise.fate = Fate::Deleted);
            }
            _ => {}
        }
    }

    /// Notes what is in the queues. It is called before each trim, so that no message expires unseen.
    pub fn observe(&mut self, replica: &Replica) {
        // This includes the queues that a topic has lost.
        for queue in replica.state().catalog().topics().flat_map(|(_, topic)| (0..4).map(move |id| topic.queue(id))) {
            let bounds = replica.state().bounds(queue).unwrap();
            assert!(bounds.start <= self.ends.insert(queue, bounds.end).unwrap_or_default(), "{queue:?} lost some");
            for slot in replica.slots(queue) {
                let (placement, text) = (slot.placement, replica.text(slot.placement.location));
                assert_eq!(slot.tag, digest::short(text));
                assert_eq!(replica.state().placement(placement.position).unwrap(), Some(placement));
                self.seen.insert(placement.position, (text.to_owned(), queue.topic, placement.stored));
            }
        }
    }

    /// The text of a message that was sent.
    pub fn text(&self, position: Position) -> &str {
        &self.sent[&position].text
    }

    /// Once nothing is pending, each message must have been where its fate says, once, and nothing else anywhere.
    pub fn audit(&mut self, replica: &Replica) {
        self.observe(replica);
        let (mut found, catalog) = (BTreeMap::new(), replica.state().catalog());
        for (position, (text, topic, stored)) in &self.seen {
            let Some((name, topic)) = catalog.topic_by_id(*topic) else { continue };
            assert!(found.insert(&**text, (name.to_string(), *stored)).is_none(), "{text} is there twice");
            let placement = replica.state().placement(*position).unwrap();
            let is_trimmed = position.index() < replica.state().floor();
            assert!(placement.is_some() || is_trimmed, "{text} in {topic:?}");
            if let Some(placement) = placement {
                assert_eq!(replica.text(placement.location), text);
                // A message that was kept may be left in its lite topic alone.
                let is_queued = replica.state().bounds(placement.queue).unwrap().contains(&placement.offset.unwrap());
                assert!(is_queued || (is_trimmed && self.lite.contains(position)), "{text} in {topic:?}");
            }
        }
        for promise in self.sent.values() {
            let seen_in = found.remove(&*promise.text);
            let topic = seen_in.as_ref().map(|(topic, _)| topic.as_str());
            let is_right = match promise.fate {
                Fate::Open => topic == Some(names::ABANDONED_TOPIC),
                Fate::Delivered => topic == Some(&promise.topic),
                Fate::Withdrawn => topic.is_none(),
                Fate::Deleted => topic.is_none_or(|topic| topic == names::ABANDONED_TOPIC),
            };
            assert!(is_right, "{promise:?} is in {topic:?}");
            assert!(
                seen_in.as_ref().is_none_or(|seen_in| seen_in.1 >= promise.earliest),
                "{promise:?} is early: {seen_in:?}"
            );
        }
        for (text, topic) in self.buried.iter().chain(self.redriven.values().flatten()) {
            assert_eq!(found.remove(&**text).map(|seen_in| seen_in.0).as_ref(), Some(topic));
        }
        assert!(found.is_empty(), "no producer was told of {found:?}");
    }

    pub fn fates(&self) -> impl Iterator<Item = Fate> {
        self.sent.values().map(|promise| promise.fate)
    }

    fn promise(&mut self, position: u64) -> &mut Promise {
        self.sent.get_mut(&Position(position)).expect("only a message that was sent is decided")
    }
}
