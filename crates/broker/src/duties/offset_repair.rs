//! Repairs consumer offsets after a restore or a recovery, and where an earlier release has stored impossible ones.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, pb};
use futures::future::join_all;

use crate::{Error, Lane, Log, Result};

const MEND_PAUSE: Duration = Duration::from_millis(100);

/// Puts a restore or a recovery into the log, before any consumer is served from what it has left.
pub(crate) async fn note_restoration(log: &Log) -> Result<()> {
    let noted = log.catalog().restorations().last().map(|moment| moment.index);
    match log.replica.local().disk().forced_index(GUARDED_LEVEL).filter(|&index| Some(index) > noted) {
        Some(index) if log.replica.level() >= GUARDED_LEVEL => {
            log.propose(Kind::Restored(pb::Restored { index })).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// Resets the offsets that are past the end of their queue, once in each term. An earlier release has stored such
/// commits, and the consumer group would pass over each message as it arrives.
pub(crate) async fn mend_offsets(log: &Log) -> Infallible {
    let mend = async || {
        // This reads every offset, so it takes the cold lane and does not hold up the timers after an election.
        let found = log.read(Lane::Cold, |reader| Ok(reader.state.offsets_past_the_end(ferrymq_state::ITEMS_MAX)?));
        let resets = found.await?.into_iter().map(|pb::GroupQueue { consumer_group, topic, queue }| {
            let (queue, target) = (Some(queue), Some(pb::reset::Target::TimeMillis(0)));
            log.propose(Kind::Reset(pb::Reset { consumer_group, topic, queue, target, ..Default::default() }))
        });
        let outcomes = join_all(Vec::from_iter(resets)).await;
        Ok::<_, Error>(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Refused(_)))))
    };
    while log.replica.level() < GUARDED_LEVEL || !log.is_ready() || !matches!(mend().await, Ok(true)) {
        tokio::time::sleep(MEND_PAUSE).await;
    }
    std::future::pending().await
}
