//! What operators ask of one broker group through the admin API.
//!
//! The node that a caller asks may belong to another group, or to none. So that node applies the [`rights`], and
//! the methods here check nobody.

mod browse;
mod conflicts;
mod dead_letters;
mod members;
mod parked;
mod produce;
mod search;
mod seek;
mod story;
mod topics;

use ferrymq_model::{names, property};
use ferrymq_state::pb::skip::Cause;

pub(crate) use self::browse::read_in_order;
pub use self::browse::{Browse, Cursors, PAGE_LEN, PAGE_MESSAGES_MAX, Page};
pub use self::conflicts::{Conflict, conflicts, filter_text};
pub use self::dead_letters::Redrive;
pub(crate) use self::dead_letters::{GAPS_MAX, Pending, addressed_copy, start_at};
pub use self::members::{Mix, Twins, awaited_topics, mixes, twins};
pub use self::parked::{OpenTransaction, PARKED_MAX, PendingTimer};
pub use self::produce::{Draft, Produced};
pub use self::search::{Sought, Stories};
pub use self::seek::{Move, Place};
pub use self::story::{Fate, Outcome, STORIES_MAX, Stage, Story};
pub use self::topics::{TopicChange, TopicFacts};
use crate::Delivery;
use crate::topics::group_of;

/// The property in which a topic's messages name the topic that they were first sent to, if it holds such copies.
pub fn origin_property(topic: &str) -> Option<&'static str> {
    match group_of(topic) {
        Some(_) => Some(property::RETRY_TOPIC),
        None => (topic == names::ABANDONED_TOPIC).then_some(property::REAL_TOPIC),
    }
}

/// What operators are told of why messages were skipped.
pub fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::Retention => "retention",
        Cause::Seek => "seek",
        Cause::Start => "start",
        Cause::Client => "client",
    }
}

/// The topic that the message was first sent to.
pub fn first_topic(delivery: &Delivery) -> &str {
    origin_property(&delivery.topic).and_then(|name| delivery.message.properties.get(name)).unwrap_or(&delivery.topic)
}

fn id_of(delivery: &Delivery) -> &str {
    delivery.message.properties.get(property::ID).unwrap_or_default()
}
