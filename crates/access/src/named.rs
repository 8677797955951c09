//! Checks of the topics and consumer groups that a request names, and of what its answer may show.
//!
//! A name is validated before any rule is applied to it, so a refusal never quotes an invalid one.

use ferrymq_model::access::Actions;
use ferrymq_model::names;

use crate::caller::{AccessError, Caller, Resource};
use crate::guard::Guard;

/// The actions of which any one shows that a message exists, and where it is.
const SEE_ENVELOPES: Actions = Actions(Actions::OBSERVE.0 | Actions::SUBSCRIBE.0);

/// How much of a message the admin API shows to a caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    Nothing,
    /// The message's ids, queue, offset, length and times.
    Envelope,
    Contents,
}

impl Guard {
    pub fn visibility(&self, caller: &Caller, topic: &str) -> Visibility {
        match [Actions::SUBSCRIBE, SEE_ENVELOPES].map(|actions| self.allows(caller, actions, Resource::Topic(topic))) {
            [true, _] => Visibility::Contents,
            [_, true] => Visibility::Envelope,
            _ => Visibility::Nothing,
        }
    }

    /// Refuses a caller that may not see the envelopes of a topic's messages, or of a consumer group's dead letters.
    pub fn check_envelopes(&self, caller: &Caller, resource: Resource<'_>) -> Result<(), AccessError> {
        self.check_named(caller, SEE_ENVELOPES, resource)
    }

    /// Whether the caller may see a name with its settings and figures, which any grant on it allows.
    pub fn shows(&self, caller: &Caller, resource: Resource<'_>) -> bool {
        self.allows(caller, Actions::ALL, resource)
    }

    /// Refuses a name that is invalid, or that the caller is not [shown](Self::shows).
    pub fn check_shown(&self, caller: &Caller, resource: Resource<'_>) -> Result<(), AccessError> {
        self.check_named(caller, Actions::ALL, resource)
    }

    /// Validates a name that the caller has given, and then does as [`check`](Self::check).
    pub fn check_named(&self, caller: &Caller, actions: Actions, resource: Resource<'_>) -> Result<(), AccessError> {
        match resource {
            Resource::Topic(name) => names::check_topic(name)?,
            Resource::ConsumerGroup(name) => names::check_consumer_group(name)?,
            Resource::Cluster | Resource::Users => {}
        }
        Ok(self.check(caller, actions, resource)?)
    }
}
