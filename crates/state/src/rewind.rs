//! Repairs the stored times after an operator has brought applied time back, so that nothing waits for a time that only
//! a wrong clock has shown.
//!
//! Store times are too many to rewrite, so reads cap them. All other times are rewritten by `Retime` commands, in
//! steps. A time in the future becomes the present, and a deadline keeps what was left of its duration.

use ferrymq_model::Timestamp;
use prost::Message;

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::memory::roster::ClientEntry;
use crate::outcome::Applied;
use crate::pb::time_record::Rewind;
use crate::pb::timer_record::Cause;
use crate::{Done, Due, Error, Machine, State, Topic, pb};

const REWINDS_MAX: usize = 64;
/// The most time that is left to a lock, to a client's grace, or to a lease that had already ended. It equals a lock's
/// usual lease.
const SHORT_MILLIS: u64 = 60_000;
const RECORD_WORK: usize = 16;
/// The tables that hold times, in the order of their keys.
const TABLES: [Table; 16] = {
    use Table::*;
    [
        Broadcast,
        Catalog,
        Clients,
        OpenRun,
        Topics,
        UnknownReaders,
        DeletedTopics,
        Leases,
        Dedup,
        Halves,
        Locks,
        Offsets,
        Runs,
        Subscribers,
        Timers,
        Skips,
    ]
};
const _: () = {
    let mut at = 1;
    while at < TABLES.len() {
        assert!((TABLES[at - 1] as u8) < TABLES[at] as u8);
        at += 1;
    }
};

impl Machine {
    /// Notes that applied time goes back. It must be called before the entry at `index`, whose time is `now`, is
    /// applied.
    pub fn rewind(&mut self, index: u64, now: Timestamp, by_millis: u64) {
        let state = self.state();
        let mut record = state.times.read().clone();
        record.rewinds.retain(|earlier| earlier.to_millis < now.0);
        record.rewinds.drain(..(record.rewinds.len() + 1).saturating_sub(REWINDS_MAX));
        record.rewinds.push(Rewind { index, to_millis: now.0, by_millis });
        record.next_key = Some(Default::default());
        state.store_times(record);
    }
}

impl Apply<'_> {
    pub fn retime(&mut self) -> Applied {
        let record = self.state.times.read().clone();
        let Some((next, &rewind)) = record.next_key.as_ref().zip(record.rewinds.last()) else {
            return Ok(Done::Nothing);
        };
        let mut next_key = None;
        'tables: for table in TABLES {
            for item in self.store.scan(table.key().max(Key::from(&next[..])), table.key().prefix_end()) {
                let (key, value) = item?;
                if self.is_spent() {
                    next_key = Some(key.to_vec().into());
                    break 'tables;
                }
                self.spend(RECORD_WORK);
                self.retime_record(table, key, &value, rewind)?;
            }
        }
        self.state.store_times(pb::TimeRecord { next_key, ..record });
        Ok(Done::Nothing)
    }

    fn retime_record(&mut self, table: Table, key: Key, value: &[u8], rewind: Rewind) -> Result<(), Error> {
        let now = self.now.0;
        let past = |millis: &mut u64| *millis = if *millis > now { rewind.to_millis } else { *millis };
        let short = |millis: &mut u64| *millis = (now + SHORT_MILLIS).min(*millis);
        let deadline = |millis: u64| match millis >= rewind.to_millis + rewind.by_millis {
            true => millis - rewind.by_millis,
            false => millis.min(now + SHORT_MILLIS),
        };
        match table {
            Table::Broadcast | Table::UnknownReaders => self.edit(key, value, past)?,
            Table::Catalog => self.edit_restorations(|moment| past(&mut moment.millis)),
            Table::Clients => {
                let mut record = pb::ClientRecord::decode(value)?;
                past(&mut record.since_millis);
                record.expires_millis.iter_mut().for_each(short);
                self.set_client(record.connection.unwrap_or_default(), Some(ClientEntry::of_record(record)));
            }
            Table::OpenRun | Table::Runs => {
                self.edit(key, value, |run: &mut pb::RunRecord| past(&mut run.first_millis))?
            }
            Table::Topics => {
                let name = key.name_at(0).ok_or(Error::Damaged("a name is not text"))?;
                let Some(old) = self.state.catalog().find_topic(name) else { return Ok(()) };
                let mut topic: Topic = old;
                topic.creation.iter_mut().for_each(|creation| past(&mut creation.millis));
                topic.config.shrink.iter_mut().for_each(|shrink| past(&mut shrink.time_millis));
                if topic != old {
                    self.write_topic(name, topic);
                }
            }
            Table::DeletedTopics => {
                self.edit(key, value, |it: &mut pb::DeletedTopicRecord| past(&mut it.deleted_millis))?
            }
            Table::Leases => {
                let record = pb::LeaseRecord::decode(value)?;
                // A lease that was granted after the rewind has the right times already.
                if !(rewind.to_millis..=now).contains(&record.leased_millis) {
                    let follows_until_millis = deadline(record.follows_until_millis);
                    let (leased_millis, visible) = (record.leased_millis.min(now), record.visible_millis.map(deadline));
                    self.move_lease(&key, pb::LeaseRecord { leased_millis, follows_until_millis, ..record }, visible)?;
                }
            }
            Table::Dedup if key.u64_at(1).is_none() => {
                self.edit(key, value, |it: &mut pb::DedupRecord| past(&mut it.started_millis))?;
            }
            Table::Dedup => self.edit(key, value, |it: &mut pb::SentRecord| past(&mut it.stored_millis))?,
            Table::Halves if key.position()?.index() < rewind.index => {
                let mut half = pb::HalfRecord::decode(value)?;
                past(&mut half.stored_millis);
                let left_millis = deadline(half.check_millis).saturating_sub(now);
                self.postpone_check(key.position()?, half, left_millis);
            }
            Table::Locks => self.edit(key, value, |it: &mut pb::LockRecord| short(&mut it.expires_millis))?,
            // One millisecond earlier makes the group older than the messages whose store times are capped, so it still
            // gets them.
            Table::Offsets => self.edit(key, value, |it: &mut pb::OffsetRecord| {
                it.since_millis =
                    if it.since_millis > now { rewind.to_millis.saturating_sub(1) } else { it.since_millis };
            })?,
            Table::Subscribers => {
                self.edit(key, value, |it: &mut pb::SubscriberRecord| past(&mut it.subscribed_millis))?
            }
            Table::Timers => self.retime_timer(Due::of_key(&key, 0)?, pb::TimerRecord::decode(value)?, rewind)?,
            Table::Skips => self.edit(key, value, |it: &mut pb::SkipsRecord| {
                it.skips.iter_mut().for_each(|skip| past(&mut skip.time_millis));
            })?,
            _ => {}
        }
        Ok(())
    }

    fn edit<M: Message + Default + Clone + PartialEq>(
        &self,
        key: Key,
        value: &[u8],
        change: impl FnOnce(&mut M),
    ) -> Result<(), Error> {
        let old = M::decode(value)?;
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            self.store.put(key, &new);
        }
        Ok(())
    }

    /// Moves a timer whose delay was counted from a time in the future. A due time that the sender has named stands.
    fn retime_timer(&mut self, due: Due, timer: pb::TimerRecord, rewind: Rewind) -> Result<(), Error> {
        let index = due.position.index();
        if timer.is_absolute || index >= rewind.index || due.time <= self.now || timer.cause() == Cause::Recalled {
            return Ok(());
        }
        let is_wrong = match timer.cause() {
            Cause::Delayed => self.state.stamp_of(due.position)?.is_some_and(|stamp| {
                let rewinds = &self.state.times.read().rewinds;
                capped(&rewinds[..rewinds.len() - 1], index, stamp) > rewind.to_millis
            }),
            // The time of a transaction's decision is not stored, so a commit with a delay is judged by the time of its
            // half.
            _ => {
                timer.schedule() == pb::timer_record::Schedule::Commits
                    || timer.cause() == Cause::Abandoned
                    || self.state.stamp_of(due.position)?.is_some_and(|stamp| stamp > rewind.to_millis)
            }
        };
        if is_wrong {
            self.move_timer(due, timer, Timestamp(due.time.0.saturating_sub(rewind.by_millis)).max(self.now));
        }
        Ok(())
    }
}

/// Caps the stamp of the entry at `index` by the first rewind after it, since the entry was stored no later than that.
fn capped(rewinds: &[Rewind], index: u64, stamp_millis: u64) -> u64 {
    rewinds.iter().find(|rewind| rewind.index > index).map_or(stamp_millis, |rewind| stamp_millis.min(rewind.to_millis))
}

impl State {
    /// The store time of the entry at `index`, given its stamp. Along the log, this time never goes back.
    pub fn stored_time(&self, index: u64, stamp_millis: u64) -> Timestamp {
        Timestamp(capped(&self.times.read().rewinds, index, stamp_millis))
    }

    pub fn last_rewind(&self) -> Option<Rewind> {
        self.times.read().rewinds.last().copied()
    }

    /// Whether there is more for `Retime` to do.
    pub fn is_retiming(&self) -> bool {
        self.times.read().next_key.is_some()
    }

    /// Finds a timer's present due time. Placements and recall handles name the time that it was first set for, and
    /// `Retime` may have moved it since.
    pub(crate) fn present_due(&self, first: Due) -> Result<Due, Error> {
        Ok(if self.last_rewind().is_some() { self.decided(first.position)?.unwrap_or(first) } else { first })
    }

    fn store_times(&self, record: pb::TimeRecord) {
        self.store.put(Table::Times.key(), &record);
        *self.times.write() = record;
    }
}
