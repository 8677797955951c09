//! The reads of leases, by which a node chooses the next messages to lease and reports on them.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Buf;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};
use prost::Message;

use super::{attempt_key, lease_key, prefix, tail_key};
use crate::consumption::offsets::group_topic;
use crate::keys::{Key, Table};
use crate::{Error, Queue, State, pb};

const CUT_SHORT: Error = Error::Damaged("a lease's key is cut short");

/// When an unsettled message can be leased.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub time: Timestamp,
    pub queue: QueueId,
    pub offset: QueueOffset,
}

pub(super) fn offset_of(lease_key: &Key) -> Result<QueueOffset, Error> {
    Ok(QueueOffset(u64::from_be_bytes(*lease_key.tail().ok_or(CUT_SHORT)?)))
}

impl State {
    pub fn lease(&self, of: &pb::GroupTopic, queue: QueueId, offset: u64) -> Result<Option<pb::LeaseRecord>, Error> {
        self.store.get(&lease_key(of, queue, offset))
    }

    /// Finds the receipt's lease, if the receipt is from the message's latest delivery.
    pub fn held(&self, of: &pb::GroupTopic, receipt: &pb::Receipt) -> Result<Option<pb::LeaseRecord>, Error> {
        let record = self.live_lease(of, receipt.queue, receipt.offset)?;
        Ok(record.filter(|record| record.attempts > 0 && record.token == receipt.token))
    }

    /// Like [`lease`](Self::lease), but it ignores a record whose message is settled or whose lease is void.
    pub(crate) fn live_lease(
        &self,
        of: &pb::GroupTopic,
        queue: QueueId,
        offset: u64,
    ) -> Result<Option<pb::LeaseRecord>, Error> {
        Ok(self.lease(of, queue, offset)?.filter(|record| !record.is_settled && !self.has_ended(of, queue, offset)))
    }

    /// Lists the heads of the group's lists in the order in which they can be leased, from `start` on.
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

    /// The offset of the key's last unsettled message, if it has one.
    pub fn last_of_key(&self, of: &pb::GroupTopic, queue: QueueId, key: u64) -> Result<Option<QueueOffset>, Error> {
        Ok(self.store.get(&tail_key(of, queue, key))?.map(QueueOffset))
    }

    /// The receipts that a receive was granted, until its client shows that it has got them.
    pub fn attempt(&self, of: &pb::GroupTopic, attempt: u64) -> Result<Option<Vec<pb::Receipt>>, Error> {
        Ok(self.store.get::<pb::AttemptRecord>(&attempt_key(of, attempt))?.map(|record| record.receipts))
    }

    pub fn first_unsettled(&self, consumer_group: &str, queue: Queue) -> Result<Option<QueueOffset>, Error> {
        let of = group_topic(consumer_group, queue.topic);
        self.unsettled(&of, queue.id, QueueOffset(0)..QueueOffset(u64::MAX)).next().transpose()
    }

    pub(crate) fn unsettled(
        &self,
        of: &pb::GroupTopic,
        queue: QueueId,
        offsets: Range<QueueOffset>,
    ) -> impl Iterator<Item = Result<QueueOffset, Error>> + use<'_> {
        let leases = self.store.scan(lease_key(of, queue, offsets.start.0), lease_key(of, queue, offsets.end.0));
        let unsettled = leases.map(|item| {
            let (key, record) = item?;
            let offset = offset_of(&key)?;
            Ok((!pb::LeaseRecord::decode(&record[..])?.is_settled).then_some(offset))
        });
        unsettled.filter_map(Result::transpose)
    }

    pub(crate) fn count_unsettled(&self, group: &str, queue: Queue, count_max: usize) -> Result<u64, Error> {
        let all = self.unsettled(&group_topic(group, queue.topic), queue.id, QueueOffset(0)..QueueOffset(u64::MAX));
        all.take(count_max).try_fold(0, |count, offset| offset.map(|_| count + 1))
    }

    /// The next unsettled message of the record's key.
    pub fn follower(
        &self,
        of: &pb::GroupTopic,
        queue: QueueId,
        record: &pb::LeaseRecord,
    ) -> Result<Option<(QueueOffset, pb::LeaseRecord)>, Error> {
        let mut next = record.next;
        while let Some(offset) = next {
            // Beside apply, a reader may find that the list has moved on.
            match self.lease(of, queue, offset)?.ok_or(Error::Overtaken)? {
                record if record.is_settled => next = record.next,
                record => return Ok(Some((QueueOffset(offset), record))),
            }
        }
        Ok(None)
    }

    /// Counts, for each queue, the messages that are with a consumer or wait for their retry. It stops at `count_max`.
    pub(crate) fn in_flight(
        &self,
        of: &pb::GroupTopic,
        now: Timestamp,
        count_max: usize,
    ) -> Result<BTreeMap<QueueId, u64>, Error> {
        let (mut counts, mut left) = (BTreeMap::new(), count_max);
        for expiry in self.expiries(of, now.plus_millis(1)) {
            let Expiry { queue, offset, .. } = expiry?;
            let mut live = self.lease(of, queue, offset.0)?.filter(|head| head.attempts > 0);
            while let Some(record) = live.filter(|_| left > 0) {
                *counts.entry(queue).or_default() += u64::from(!record.is_settled);
                let next = record.next.map(|next| self.lease(of, queue, next)).transpose()?.flatten();
                (live, left) = (next.filter(|it| it.is_settled || it.follows_until_millis > now.0), left - 1);
            }
            if left == 0 {
                break;
            }
        }
        Ok(counts)
    }

    /// Reads a record that another one points to. Only apply may rely on it being there.
    pub(super) fn listed_lease(
        &self,
        of: &pb::GroupTopic,
        queue: QueueId,
        offset: u64,
    ) -> Result<pb::LeaseRecord, Error> {
        self.lease(of, queue, offset)?.ok_or(Error::Damaged("a lease is missing"))
    }
}
