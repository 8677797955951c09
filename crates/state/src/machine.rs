//! The writer of the state, which takes each entry apart and hands its commands to their features.
//!
//! A refusal is an outcome, and apply goes on with the next command. An [`Error`] is a fault of this replica, after
//! which the machine must not be used again.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_model::Timestamp;

use crate::apply::Apply;
use crate::outcome::{Applied, Stop};
use crate::pb::command::Kind;
use crate::{Done, Effect, Error, Outcome, State, command};

/// The one writer of a [`State`].
pub struct Machine(Arc<State>);

impl Machine {
    /// Opens the state as it was at the last flush.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        Ok(Self(Arc::new(State::open(dir)?)))
    }

    pub fn state(&self) -> &Arc<State> {
        &self.0
    }

    /// Applies the entry at `index`, and returns an outcome for each command. Each command comes with its offset in the
    /// entry's data. `now` may go back only after [`rewind`](Self::rewind).
    pub fn apply<'a>(
        &mut self,
        index: u64,
        now: Timestamp,
        commands: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<(Vec<Outcome>, Vec<Effect>), Error> {
        let state = &*self.0;
        state.time_millis.store(now.0, Ordering::Release);
        let mut apply = Apply::new(state, index, now);
        let (mut outcomes, mut parser) = (Vec::new(), command::Parser::default());
        for (start, bytes) in commands {
            let (kind, level, header_len) = parser.parse(bytes).ok_or(Error::UnknownCommand(index))?;
            (apply.level, apply.start) = (level, (start + header_len) as u32);
            // Sends and releases never read a queue's stored bounds or slots, so their new slots can wait. Every other
            // command must see them.
            if !matches!(kind, Some(Kind::Append(_) | Kind::Release(_))) {
                apply.store_slots()?;
            }
            let applied = match kind {
                Some(Kind::Append(command)) => apply.append(command),
                other => apply.command(other.take().ok_or(Error::UnknownCommand(index))?),
            };
            outcomes.push(match applied {
                Ok(done) => Ok(done),
                Err(Stop::Refused(refusal)) => Err(refusal),
                Err(Stop::Failed(error)) => return Err(error),
            });
        }
        apply.store_slots()?;
        apply.store_placements();
        apply.store_tallies();
        apply.store_postings()?;
        apply.effects.extend(apply.changed_groups.into_iter().map(Effect::MembersChanged));
        Ok((outcomes, apply.effects))
    }

    /// The mark that was given to the last flush.
    pub fn mark(&self) -> Result<Option<Vec<u8>>, Error> {
        self.0.store.mark()
    }

    /// The estimated memory that the changes since the last flush take.
    pub fn dirty_len(&self) -> usize {
        self.0.store.dirty_len()
    }

    /// Returns a task that makes the present state durable together with `mark`. The task may run beside later applies,
    /// and must end before the next flush starts.
    pub fn flush(&mut self, mark: Vec<u8>) -> impl FnOnce() -> Result<(), Error> + Send + use<> {
        let (state, frozen) = (self.0.clone(), self.0.store.freeze());
        move || frozen.and_then(|()| state.store.flush(&mark))
    }

    /// Replaces the whole state with a checkpoint.
    pub fn restore(&mut self, checkpoint: &Path) -> Result<(), Error> {
        self.0.store.restore(checkpoint, || self.0.load())
    }
}

impl Apply<'_> {
    fn command(&mut self, kind: Kind) -> Applied {
        match kind {
            Kind::Append(command) => self.append(&command),
            Kind::PutTopic(command) => self.put_topic(command),
            Kind::DeleteTopic(command) => self.delete_topic(&command.name),
            Kind::PutConsumerGroup(command) => self.put_consumer_group(command),
            Kind::DeleteConsumerGroup(command) => self.delete_consumer_group(&command),
            Kind::ChangeDocument(command) => self.change_document(command),
            Kind::SetReadOnly(command) => self.set_read_only(command.read_only),
            Kind::SetNeighbours(command) => self.set_neighbours(&command.names),
            Kind::Commit(command) => self.commit(command),
            Kind::Reset(command) => self.reset(command),
            Kind::Resume(command) => self.resume(command),
            Kind::Introduce(command) => self.introduce(&command),
            Kind::RetireQueues(command) => self.retire_queues(command),
            Kind::Restored(command) => self.note_restoration(command.index),
            Kind::Lock(command) => self.lock(command),
            Kind::Unlock(command) => self.unlock(&command),
            Kind::Release(command) => self.release(&command),
            Kind::Recall(command) => self.recall(&command),
            Kind::Resolve(command) => self.resolve(&command),
            Kind::Check(command) => self.check(&command),
            Kind::Checked(command) => self.checked(&command),
            Kind::Join(command) => self.join(command),
            Kind::Leave(command) => self.leave(command),
            Kind::Unregister(command) => self.unregister(&command),
            Kind::Detach(command) => self.detach(&command),
            Kind::ExpireClients(_) => self.expire_clients(),
            Kind::Lease(command) => self.lease(&command),
            Kind::Ack(command) => self.ack(&command),
            Kind::Extend(command) => self.extend(&command),
            Kind::Bury(command) => self.bury(&command),
            Kind::Redrive(command) => self.redrive(&command),
            Kind::Subscribe(command) => self.subscribe(command),
            Kind::SetConsumeMode(command) => self.set_consume_mode(command),
            Kind::Step(command) => self.step(&command.consumer_group),
            Kind::Trim(_) if self.state.has_jobs_on_whole_topics() => Ok(Done::Trimmed(Vec::new())),
            Kind::Trim(command) => self.trim(command),
            Kind::Carry(command) => self.carry(&command),
            Kind::Keep(command) => self.keep(command),
            Kind::AbandonBodies(command) => self.abandon_bodies(&command),
            Kind::NoteBroadcasts(command) => self.note_broadcasts(&command),
            Kind::Retime(_) => self.retime(),
            Kind::Sweep(command) => self.sweep(&command),
        }
    }
}
