//! The send requests, with the fields that the Java client writes.

use std::hash::{BuildHasher, RandomState};
use std::time::UNIX_EPOCH;

use ferrymq_wire::{Frame, request};

use super::options::Produce;

/// The topic from which RocketMQ's clients let new topics inherit.
pub const DEFAULT_TOPIC: &str = "TBW102";
const PRODUCER_GROUP: &str = "ferrymq-bench";

/// An endless series of sends, to each queue in turn.
pub struct Messages {
    template: Frame,
    queues: u64,
    /// The first half of every `UNIQ_KEY`; random, so that runs and brokers never share a key.
    key_prefix: String,
    count: u64,
}

impl Messages {
    pub fn new(options: &Produce, broker_name: Option<&str>) -> Self {
        // Random, so that no layer gains by compressing it.
        let random = RandomState::new();
        let words = (0_u32..).flat_map(|index| random.hash_one(index).to_le_bytes());
        let body: Vec<u8> = words.take(options.size as usize).collect();

        let mut template = Frame::request(request::SEND_MESSAGE_V2)
            .with_format(options.header.into())
            .with_body(body)
            .with("a", PRODUCER_GROUP)
            .with("b", &options.topic)
            .with("c", DEFAULT_TOPIC)
            .with("d", options.queues);
        // The empty ones hold a place for `next`.
        let rest =
            [("e", ""), ("f", "0"), ("g", ""), ("h", "0"), ("i", ""), ("j", "0"), ("k", "false"), ("m", "false")];
        for (key, value) in rest.into_iter().chain(broker_name.map(|name| ("n", name))) {
            template.fields.set(key, value);
        }
        Self { template, queues: options.queues.into(), key_prefix: format!("{:016X}", random.hash_one(())), count: 0 }
    }

    pub fn next(&mut self) -> Frame {
        let number = self.count;
        self.count += 1;
        let born_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let properties = format_args!("UNIQ_KEY\x01{}{number:016X}\x02WAIT\x01true\x02", self.key_prefix);
        self.template.clone().with("e", number % self.queues).with("g", born_ms).with("i", properties)
    }
}
