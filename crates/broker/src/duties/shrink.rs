//! Takes the drained queues from topics that are shrinking. Apply checks again that a queue is drained, so no
//! unconsumed message goes with it.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_state::pb;
use ferrymq_state::pb::command::Kind;
use tokio::time::sleep;

use crate::{Lane, Log, Result};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn keep_retiring_queues(log: &Log) -> Infallible {
    loop {
        sleep(INTERVAL).await;
        if let Err(cause) = retire_queues(log).await {
            tracing::warn!(%cause, "a drained queue could not be taken from its topic, and will be tried again");
        }
    }
}

async fn retire_queues(log: &Log) -> Result<()> {
    let shrinking = {
        let catalog = log.catalog();
        Vec::from_iter(catalog.topics().filter(|(_, it)| it.is_shrinking()).map(|(name, it)| (name.clone(), it)))
    };
    for (name, topic) in shrinking {
        let needed = log.read(Lane::Duty, move |reader| Ok(reader.state.needed_queues(&name, &topic)?));
        let (needed, mut queues) = (needed.await?, topic.config.read_queues);
        // One command retires a bounded number of queues.
        while needed < queues {
            log.propose(Kind::RetireQueues(pb::RetireQueues { topic: topic.id.0 })).await?;
            let left = log.catalog().topic_by_id(topic.id).map(|(_, topic)| topic.config.read_queues);
            queues = left.filter(|&left| left < queues).unwrap_or(0);
        }
    }
    Ok(())
}
