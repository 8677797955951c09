//! Pulls, leases, consumer offsets and the bounds of queues.

use std::ops::Range;
use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_broker::{Delivery, Error, Pull, PullFilter, Receive, pb};
use ferrymq_model::{FilterKind, QueueId, QueueOffset};
use tokio::time::sleep;

use super::{Client, RETRY_PAUSE, TOPIC, outcome, produce};
use crate::history::{Bounds, OffsetCall, Outcome, Sighting, Slot};
use crate::os;
use crate::setup::Sabotage;

const LONG_POLL: Duration = Duration::from_secs(15);
const INVISIBLE: Duration = Duration::from_millis(300);

fn group_queue(consumer_group: &str, queue: QueueId) -> pb::GroupQueue {
    pb::GroupQueue { consumer_group: consumer_group.to_owned(), topic: TOPIC.to_owned(), queue }
}

impl Client {
    /// Reads all that this node has, and all that it gets.
    pub(super) async fn follow(self, queue: QueueId) {
        let mut offset = QueueOffset(0);
        loop {
            match self.pull(queue, offset, LONG_POLL).await {
                Ok(next) => offset = next,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Reads the queue from its start to its present end.
    pub async fn drain(&self, queue: QueueId) -> Result<(), Error> {
        let Range { mut start, end } = self.bounds(queue).await?;
        while start < end {
            start = self.pull(queue, start, Duration::ZERO).await?;
        }
        Ok(())
    }

    async fn pull(&self, queue: QueueId, offset: QueueOffset, wait: Duration) -> Result<QueueOffset, Error> {
        let (from, filter) = (group_queue("pullers", queue), PullFilter::Expression(FilterKind::Tag, "*".into()));
        let pull =
            Pull { from, offset, filter, messages_max: 32, len_max: 1 << 20, wait, commit: None, is_guess: false };
        let pulled = self.broker.pulls.pull(Caller::NODE, self.session.clone(), pull)?.await?;
        for (delivery, offset) in pulled.messages.iter().zip(offset.0..) {
            assert_eq!(self.see(delivery), (queue, offset), "a pull returns consecutive messages");
        }
        Ok(pulled.next)
    }

    fn see(&self, Delivery { placement, message, .. }: &Delivery) -> Slot {
        let slot = (placement.queue.id, placement.offset.expect("a delivered message is in a queue").0);
        let (id, position, stored) = (produce::id_of(message), placement.position.0, placement.stored.0);
        self.record(|history| {
            history.sightings.push(Sighting { id, slot, position, stored, at: history.moment, millis: os::now() });
        });
        slot
    }

    pub(super) async fn bounds(&self, queue: QueueId) -> Result<Range<QueueOffset>, Error> {
        let began = self.record(|history| history.moment);
        let bounds = match self.all.sabotage {
            Some(Sabotage::NoBarrier) => self
                .supervisor
                .admin
                .state()
                .bounds(self.supervisor.admin.state().catalog().topic(TOPIC)?.queue(queue))?,
            _ => self.broker.lookup.bounds(&Caller::NODE, TOPIC, queue).await?,
        };
        let (start, end) = (bounds.start.0, bounds.end.0);
        self.record(|history| {
            history.bounds.push(Bounds { queue, start, end, began, ended: history.moment, millis: os::now() });
        });
        Ok(bounds)
    }

    /// Commits the end of the queue as far as it is known, unless that has been committed before.
    pub(super) async fn commit(&self) {
        let begun = self.record(|history| {
            let value = history.sends.iter().filter(|it| it.queue == 0).filter_map(|it| it.offset).max()? + 1;
            let call = OffsetCall { is_commit: true, value, began: history.moment, outcome: Outcome::Unknown };
            history.offset_calls.iter().all(|known| known.value != value).then(|| {
                history.offset_calls.push(call);
                (history.offset_calls.len() - 1, value)
            })
        });
        let Some((place, value)) = begun else { return };
        let queue = group_queue("committers", 0);
        let result =
            async { self.broker.offsets.commit(&Caller::NODE, &self.session, queue, QueueOffset(value))?.await }.await;
        self.record(|history| history.offset_calls[place].outcome = outcome(&result, history));
    }

    pub async fn committed(&self) {
        let began = self.record(|history| history.moment);
        let queue = group_queue("committers", 0);
        let Ok(offset) = self.broker.offsets.committed(&Caller::NODE, &self.session, queue, false).await else {
            return;
        };
        // Retention moves an offset to the start of its queue, which says nothing of the commits.
        let topic = self.supervisor.admin.state().catalog().find_topic(TOPIC);
        let bounds = topic.and_then(|topic| self.supervisor.admin.state().bounds(topic.queue(0)).ok());
        if offset.is_some_and(|offset| bounds.is_none_or(|bounds| offset <= bounds.start)) {
            return;
        }
        self.record(|history| {
            let (value, outcome) = (offset.map_or(0, |offset| offset.0), Outcome::Done(history.moment));
            history.offset_calls.push(OffsetCall { is_commit: false, value, began, outcome });
        });
    }

    /// Acknowledges some of what it gets, and lets the other leases run out.
    pub(super) async fn receive(&self) -> Result<(), Error> {
        let request = Receive {
            consumer_group: "receivers".to_owned(),
            topic: TOPIC.into(),
            client_id: None,
            filter: (FilterKind::Tag, "*".to_owned()),
            messages_max: 8,
            invisible: Some(INVISIBLE),
            pushed: false,
            ordered: false,
            from_oldest: true,
            attempt_id: None,
            wait: Duration::ZERO,
        };
        let began = self.record(|history| history.moment);
        let (leased, unsent) = self.broker.leases.receive(Caller::NODE, self.session.clone(), request).await?;
        unsent.sent();
        let mut receipts = Vec::new();
        for lease in leased {
            let slot = self.see(&lease.delivery);
            self.record(|history| history.leases.push((slot, began)));
            receipts.extend(rand::random_bool(0.8).then_some(lease.receipt));
        }
        let honoured = self.broker.leases.ack(&Caller::NODE, ("receivers", TOPIC), receipts.clone()).await?;
        for (receipt, _) in receipts.iter().zip(honoured).filter(|&(_, is_honoured)| is_honoured) {
            self.record(|history| _ = history.acks.entry((receipt.queue, receipt.offset)).or_insert(history.moment));
        }
        Ok(())
    }
}
