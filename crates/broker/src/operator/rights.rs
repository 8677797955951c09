//! How much of a message the admin API shows to whom. This needs only the guard, which a node of the name role has too.

use ferrymq_model::access::Actions;

use crate::{Caller, Error, Guard, Resource};

/// Either shows that a message exists, and where it is.
const LOOK: Actions = Actions(Actions::OBSERVE.0 | Actions::SUBSCRIBE.0);

/// How much of a message a caller is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    Nothing,
    /// Its ids, its place, its length and its times.
    Envelope,
    Contents,
}

impl Guard {
    pub fn sight(&self, caller: &Caller, topic: &str) -> Sight {
        match [Actions::SUBSCRIBE, LOOK].map(|actions| self.allows(caller, actions, Resource::Topic(topic))) {
            [true, _] => Sight::Contents,
            [_, true] => Sight::Envelope,
            _ => Sight::Nothing,
        }
    }

    /// For the envelopes of a topic's messages, or of a consumer group's dead letters.
    pub fn check_look(&self, caller: &Caller, resource: Resource<'_>) -> Result<(), Error> {
        self.check_named(caller, LOOK, resource)
    }
}
