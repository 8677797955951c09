//! Checks of the topics and consumer groups that a request names, or that its answer would.

use ferrymq_model::access::Actions;
use ferrymq_model::names;

use super::{Caller, Deed, Guard, Resource};
use crate::Error;

impl Guard {
    /// Any grant shows a name, with its settings and figures.
    pub fn shows(&self, caller: &Caller, resource: Resource<'_>) -> bool {
        self.allows(caller, Actions::ALL, resource)
    }

    /// Refuses a name that is invalid, or that the caller is not [shown](Self::shows).
    pub(crate) fn check_shown(&self, caller: &Caller, resource: Resource<'_>) -> Result<(), Error> {
        self.check_named(caller, Actions::ALL, resource)
    }

    /// As [`check`](Self::check), for a name that a caller has given.
    pub fn check_named(&self, caller: &Caller, actions: Actions, resource: Resource<'_>) -> Result<(), Error> {
        check_name(resource)?;
        Ok(self.check(caller, actions, resource)?)
    }

    /// As [`begin`](Self::begin), for a name that a caller has given.
    pub fn begin_named(
        &self,
        caller: &Caller,
        actions: Actions,
        resource: Resource<'_>,
        action: String,
    ) -> Result<Deed, Error> {
        check_name(resource)?;
        Ok(self.begin(caller, actions, resource, action)?)
    }
}

fn check_name(resource: Resource<'_>) -> Result<(), Error> {
    match resource {
        Resource::Topic(name) => Ok(names::check_topic(name)?),
        Resource::ConsumerGroup(name) => Ok(names::check_consumer_group(name)?),
        Resource::Cluster | Resource::Users => Ok(()),
    }
}
