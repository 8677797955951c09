//! The words of one line: plain ones in order, and `name=value` anywhere.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::str::FromStr;

use ferrymq_state::pb;

pub struct Args<'a> {
    words: VecDeque<&'a str>,
    options: BTreeMap<&'a str, &'a str>,
}

impl<'a> Args<'a> {
    pub fn new(line: &'a str) -> Self {
        let words = line.split_whitespace().filter(|word| !word.contains('=')).collect();
        Self { words, options: line.split_whitespace().filter_map(|word| word.split_once('=')).collect() }
    }

    pub fn word(&mut self) -> String {
        self.words.pop_front().expect("another word").to_owned()
    }

    pub fn rest(&mut self) -> Vec<String> {
        self.words.drain(..).map(str::to_owned).collect()
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.words.iter().position(|&word| word == name).and_then(|at| self.words.remove(at)).is_some()
    }

    pub fn get<T: FromStr<Err: Debug>>(&mut self, name: &str) -> Option<T> {
        self.options.remove(name).map(|value| value.parse().unwrap())
    }

    pub fn list(&mut self, name: &str) -> Vec<String> {
        self.options.remove(name).into_iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    pub fn millis(&mut self, name: &str) -> Option<u64> {
        self.options.remove(name).map(millis)
    }

    /// Fails if a word is left over, so that a misspelt option does not pass for a default.
    pub fn finish(self) {
        assert!(self.words.is_empty() && self.options.is_empty(), "unused: {:?} {:?}", self.words, self.options);
    }
}

pub fn millis(text: &str) -> u64 {
    humantime::parse_duration(text).unwrap().as_millis() as u64
}

/// Reads `orders/2`, or only `orders`.
pub fn topic_and_queue(text: &str) -> (String, Option<u32>) {
    text.split_once('/').map_or((text.to_owned(), None), |(topic, id)| (topic.to_owned(), Some(id.parse().unwrap())))
}

pub fn group_queue(consumer_group: &str, text: &str) -> pb::GroupQueue {
    let (topic, queue) = topic_and_queue(text);
    pb::GroupQueue { consumer_group: consumer_group.to_owned(), topic, queue: queue.unwrap() }
}

/// `2.7` is the seventh connection to node 2.
pub fn connection(text: &str) -> pb::ConnectionId {
    let (replica, number) = text.split_once('.').unwrap();
    pb::ConnectionId { replica: replica.parse().unwrap(), boot: 1, number: number.parse().unwrap() }
}
