//! The texts that a client is given to name a message by, and later hands back.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

use crate::{Position, QueueId, QueueOffset, Timestamp};

/// What is added to a token, to keep clear of 999, which means something to pop clients.
const FIRST_REVIVE_ID: u32 = 1000;

/// Names one delivery, for a gRPC client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptHandle {
    pub queue: QueueId,
    pub offset: QueueOffset,
    pub token: u32,
}

impl ReceiptHandle {
    pub fn write(self) -> String {
        format!("{} {} {}", self.queue, self.offset, self.token)
    }

    pub fn read(handle: &str) -> Option<Self> {
        let [queue, offset, token] = Vec::from_iter(handle.splitn(3, ' '))[..] else { return None };
        Some(Self { queue: queue.parse().ok()?, offset: QueueOffset(offset.parse().ok()?), token: token.parse().ok()? })
    }
}

/// Encodes a token as the `reviveQid` of a pop. A pop client builds each receipt by itself, and only echoes that field.
pub fn revive_id(token: u32) -> u32 {
    token.wrapping_add(FIRST_REVIVE_ID)
}

pub fn token_of(revive_id: u32) -> Option<u32> {
    revive_id.checked_sub(FIRST_REVIVE_ID)
}

/// The token in the `extraInfo` of a pop client's ack.
pub fn token_in(extra_info: &str) -> Option<u32> {
    token_of(extra_info.split(' ').nth(3)?.parse().ok()?)
}

/// The offsets in a batch of acks: a bit for each, counted from `start`, in Base64.
pub fn offsets_in(bits: &str, start: QueueOffset) -> Option<impl Iterator<Item = QueueOffset> + use<>> {
    let bits = BASE64_STANDARD.decode(bits).ok()?;
    let set = (0..8 * bits.len()).filter(move |bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
    Some(set.map(move |bit| QueueOffset(start.0.saturating_add(bit as u64))))
}

/// Names a delayed message, from the receipt of its send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recall {
    pub topic: String,
    pub due: Timestamp,
    pub position: Position,
    pub id: String,
}

impl Recall {
    /// Writes the handle. Clients read its first five words to find the broker group, and only FerryMQ reads the
    /// position.
    pub fn handle(&self, group: &str) -> String {
        let Self { topic, due, position, id } = self;
        BASE64_URL_SAFE.encode(format!("v1 {topic} {group} {due} {id} {position}"))
    }

    pub fn from_handle(group: &str, handle: &str) -> Option<Self> {
        let text = String::from_utf8(BASE64_URL_SAFE.decode(handle).ok()?).ok()?;
        let (text, position) = text.rsplit_once(' ')?;
        let ["v1", topic, named_group, due, id] = Vec::from_iter(text.splitn(5, ' '))[..] else { return None };
        let (due, position) = (Timestamp(due.parse().ok()?), Position(position.parse().ok()?));
        (named_group == group).then(|| Self { topic: topic.to_owned(), due, position, id: id.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recall_handle_is_good_only_in_its_group() {
        let recall = Recall { topic: "orders".into(), due: Timestamp(9), position: Position(7), id: "any text".into() };
        let handle = recall.handle("a");
        assert_eq!(Recall::from_handle("a", &handle), Some(recall));
        assert_eq!(Recall::from_handle("b", &handle), None);
        assert_eq!(Recall::from_handle("a", &BASE64_URL_SAFE.encode("v1 orders a 9 7")), None);
        assert_eq!(Recall::from_handle("a", "?"), None);
    }
}
