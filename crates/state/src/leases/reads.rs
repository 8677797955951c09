//! What a node needs to know to choose the next messages to lease.

use std::ops::Range;

use bytes::Buf;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};

use super::{attempt_key, lease_key, prefix, tail_key};
use crate::keys::Table;
use crate::{Error, Queue, State, pb};

const CUT_SHORT: Error = Error::Damaged("a lease's key is cut short");

/// When an unsettled message can be leased.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub time: Timestamp,
    pub queue: QueueId,
    pub offset: QueueOffset,
}

impl State {
    pub fn lease(&self, of: &pb::GroupTopic, queue: QueueId, offset: u64) -> Result<Option<pb::LeaseRecord>, Error> {
        self.store.get(&lease_key(of, queue, offset))
    }

    /// `None` unless the receipt is from the message's latest delivery.
    pub fn held(&self, of: &pb::GroupTopic, receipt: &pb::Receipt) -> Result<Option<pb::LeaseRecord>, Error> {
        let record = self.lease(of, receipt.queue, receipt.offset)?;
        Ok(record.filter(|record| record.attempts > 0 && record.token == receipt.token))
    }

    /// In order of time, from `start` on.
    pub fn expiries(
        &self,
        of: &pb::GroupTopic,
        start: Timestamp,
    ) -> impl Iterator<Item = Result<Expiry, Error>> + use<'_> {
        let prefix = prefix(Table::Expiries, of);
        self.store.scan(prefix.clone().u64(start.0), prefix.prefix_end()).map(|item| {
            let (key, _) = item?;
            let mut parts = &key.tail::<20>().ok_or(CUT_SHORT)?[..];
            Ok(Expiry {
                time: Timestamp(parts.get_u64()),
                queue: parts.get_u32(),
                offset: QueueOffset(parts.get_u64()),
            })
        })
    }

    /// `None` if no message of the key is unsettled.
    pub fn last_of_key(&self, of: &pb::GroupTopic, queue: QueueId, key: u64) -> Result<Option<QueueOffset>, Error> {
        Ok(self.store.get(&tail_key(of, queue, key))?.map(QueueOffset))
    }

    /// What a receive was given, until its client shows that it has heard of that.
    pub fn attempt(&self, of: &pb::GroupTopic, attempt: u64) -> Result<Option<Vec<pb::Receipt>>, Error> {
        Ok(self.store.get::<pb::AttemptRecord>(&attempt_key(of, attempt))?.map(|record| record.receipts))
    }

    pub fn first_unsettled(&self, consumer_group: &str, queue: Queue) -> Result<Option<QueueOffset>, Error> {
        let of = pb::GroupTopic { consumer_group: consumer_group.to_owned(), topic: queue.topic.0 };
        self.unsettled(&of, queue.id, QueueOffset(0)..QueueOffset(u64::MAX)).next().transpose()
    }

    pub(crate) fn unsettled(
        &self,
        of: &pb::GroupTopic,
        queue: QueueId,
        offsets: Range<QueueOffset>,
    ) -> impl Iterator<Item = Result<QueueOffset, Error>> + use<'_> {
        let leases = self.store.scan(lease_key(of, queue, offsets.start.0), lease_key(of, queue, offsets.end.0));
        leases.map(|item| Ok(QueueOffset(u64::from_be_bytes(*item?.0.tail().ok_or(CUT_SHORT)?))))
    }

    /// For apply, which sees every record that another one points to.
    pub(super) fn listed_lease(
        &self,
        of: &pb::GroupTopic,
        queue: QueueId,
        offset: u64,
    ) -> Result<pb::LeaseRecord, Error> {
        self.lease(of, queue, offset)?.ok_or(Error::Damaged("a lease is missing"))
    }
}
