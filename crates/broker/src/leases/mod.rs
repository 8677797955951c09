//! Consumption by lease: gRPC's receive and remoting's pop.
//!
//! Apply reads no message, and filters need them. So a node reads and chooses, and apply grants what is still free.

mod desk;
mod lite;
mod receive;
mod renew;
mod scan;
mod settle;

use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_model::names;
use ferrymq_state::{Done, Topic, pb};

pub(crate) use self::desk::Desks;
pub(crate) use self::lite::IDLE_MAX as SUBSCRIBER_IDLE_MAX;
pub use self::receive::{Leased, Receive, Unsent};
use crate::{Broker, Error};

const INVISIBLE_MAX: Duration = Duration::from_hours(12);

impl Broker {
    /// Leases are kept by consumer group and topic, so a receipt is void with any but its own.
    async fn group_topic(
        &self,
        caller: &Caller,
        consumer_group: &str,
        topic: &str,
    ) -> Result<(pb::GroupTopic, Topic), Error> {
        names::check_consumer_group(consumer_group)?;
        names::check_topic(topic)?;
        self.guard().check_consumer(caller, consumer_group, topic)?;
        let topic = self.confirmed(|| async { Ok(self.catalog().topic(topic)?) }).await?;
        Ok((pb::GroupTopic { consumer_group: consumer_group.to_owned(), topic: topic.id.0 }, topic))
    }
}

fn check_invisible(time: Duration, least: Duration) -> Result<(), Error> {
    match (least..=INVISIBLE_MAX).contains(&time) {
        true => Ok(()),
        false => Err(Error::InvisibleTime { time, least, most: INVISIBLE_MAX }),
    }
}

pub(crate) fn honoured(done: Done) -> Vec<bool> {
    match done {
        Done::Honoured(honoured) => honoured,
        other => unreachable!("a command about receipts or letters ended in {other:?}"),
    }
}
