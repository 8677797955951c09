//! The leader's duty to take the drained queues from topics that are shrinking.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_state::pb;
use ferrymq_state::pb::command::Kind;
use tokio::time::sleep;

use crate::reader::Lane;
use crate::{Broker, Error};

const INTERVAL: Duration = Duration::from_secs(1);

impl Broker {
    pub(crate) async fn keep_retiring_queues(&self) -> Infallible {
        loop {
            sleep(INTERVAL).await;
            if let Err(cause) = self.retire_queues().await {
                tracing::warn!(%cause, "a drained queue could not be taken from its topic, and will be tried again");
            }
        }
    }

    async fn retire_queues(&self) -> Result<(), Error> {
        let shrinking = {
            let catalog = self.catalog();
            Vec::from_iter(catalog.topics().filter(|(_, it)| it.is_shrinking()).map(|(name, it)| (name.clone(), it)))
        };
        for (name, topic) in shrinking {
            let needed = self.reader.run(Lane::Duty, move |reader| Ok(reader.state.needed_queues(&name, &topic)?));
            let (needed, mut queues) = (needed.await?, topic.config.read_queues);
            // One command takes only so many.
            while needed < queues {
                self.propose(Kind::RetireQueues(pb::RetireQueues { topic: topic.id.0 })).await?;
                let left = self.catalog().topic_by_id(topic.id).map(|(_, topic)| topic.config.read_queues);
                queues = left.filter(|&left| left < queues).unwrap_or(0);
            }
        }
        Ok(())
    }
}
