//! What operators ask of one broker group through the admin API.
//!
//! The node that a caller asks may belong to another group, or to none. So that node applies the rights, and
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

use std::sync::Arc;

use ferrymq_broker::GroupAdmin;
use ferrymq_state::pb::skip::Cause;

pub use self::browse::Browse;
pub use self::conflicts::{Conflict, conflicts, filter_text};
pub use self::dead_letters::Redrive;
pub use self::members::{Mix, Twins, awaited_topics, mixes, twins};
pub use self::parked::PARKED_MAX;
pub use self::produce::Draft;
pub use self::search::{Sought, Stories};
pub use self::seek::{Move, Place};
pub use self::story::{Outcome, STORIES_MAX, Stage, Story};
pub use self::topics::TopicChange;

pub struct Operator(pub Arc<GroupAdmin>);

impl std::ops::Deref for Operator {
    type Target = Arc<GroupAdmin>;

    fn deref(&self) -> &Arc<GroupAdmin> {
        &self.0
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
