//! Ends many leases at once, because their group is moved, commits past them, or is deleted.
//!
//! The leases that the entry's allowance does not reach have ended all the same, and a job removes their records.

use ferrymq_model::{QueueId, QueueOffset};
use prost::Message;

use super::reads::offset_of;
use super::{TABLES, lease_key, prefix, tail_key};
use crate::apply::Apply;
use crate::consumption::offsets::FEW_KEYS;
use crate::keys::Table;
use crate::pb::job_record::{Leases, Work};
use crate::{Effect, Error, pb};

/// The work of removing a void lease.
const VOID_WORK: usize = 3;
/// The work of settling a lease.
const SETTLE_WORK: usize = 10;

impl Apply<'_> {
    /// Voids all leases in the queue.
    pub fn drop_leases(&mut self, of: &pb::GroupTopic, queue: QueueId) -> Result<(), Error> {
        self.take_lease_job(of, queue);
        self.end_leases(of, Leases { queue, next_offset: 0, settled_end: None })
    }

    /// Settles the messages of the queue that are before `end`.
    pub fn settle_before(&mut self, of: &pb::GroupTopic, queue: QueueId, end: QueueOffset) -> Result<(), Error> {
        let earlier = self.take_lease_job(of, queue).unwrap_or_default();
        self.end_leases(of, Leases { queue, settled_end: earlier.settled_end.max(Some(end.0)), ..earlier })
    }

    pub fn drop_all_leases(&self, of: &pb::GroupTopic) -> Result<(), Error> {
        TABLES.into_iter().try_for_each(|table| self.drop_all(prefix(table, of)).map(drop))
    }

    fn end_leases(&mut self, of: &pb::GroupTopic, mut job: Leases) -> Result<(), Error> {
        if !self.remove_leases(of, &mut job)? {
            self.begin_job(of.clone(), Work::Leases(job));
        }
        Ok(())
    }

    /// Removes leases as far as the entry's allowance reaches, and returns whether all are gone.
    pub fn remove_leases(&mut self, of: &pb::GroupTopic, job: &mut Leases) -> Result<bool, Error> {
        let first_left = match job.settled_end {
            Some(end) => self.settle_some(of, job.queue, QueueOffset(job.next_offset), QueueOffset(end))?,
            None => self.remove_void(of, job.queue, job.next_offset)?,
        };
        job.next_offset = first_left.unwrap_or_default();
        Ok(first_left.is_none())
    }

    fn settle_some(
        &mut self,
        of: &pb::GroupTopic,
        queue: QueueId,
        start: QueueOffset,
        end: QueueOffset,
    ) -> Result<Option<u64>, Error> {
        let first_left = self.state.unsettled(of, queue, start..end).nth(self.allowance() / SETTLE_WORK).transpose()?;
        let count = self.settle_all(of, queue, start..first_left.unwrap_or(end))?;
        self.spend(count as usize * SETTLE_WORK);
        Ok(first_left.map(|offset| offset.0))
    }

    fn remove_void(&mut self, of: &pb::GroupTopic, queue: QueueId, start: u64) -> Result<Option<u64>, Error> {
        let (first, mut end) = (lease_key(of, queue, start), prefix(Table::Leases, of).u32(queue).prefix_end());
        let (mut keys, mut first_left) = (Vec::new(), None);
        for item in self.store.scan(first.clone(), end.clone()) {
            let (key, value) = item?;
            let (QueueOffset(offset), mut record) = (offset_of(&key)?, pb::LeaseRecord::decode(&value[..])?);
            if self.is_spent() {
                (end, first_left) = (key, Some(offset));
                break;
            }
            self.spend(VOID_WORK);
            self.unschedule(of, queue, offset, &mut record);
            self.forget_attempt(of, &record);
            if let Some(key) = record.key.filter(|_| record.next.is_none()) {
                self.store.delete(tail_key(of, queue, key));
            }
            keys.push(key);
        }
        match keys.len() {
            ..=FEW_KEYS => keys.into_iter().for_each(|key| self.store.delete(key)),
            _ => self.store.clear_range(first..end),
        }
        self.effects.push(Effect::LeasesChanged(of.clone()));
        Ok(first_left)
    }
}
