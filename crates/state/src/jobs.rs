//! Jobs: the remaining work of commands that were too large for one entry.
//!
//! Jobs are replicated state, so whichever node leads goes on with them, one `Step` command at a time. A command with a
//! job has taken effect as a whole in its own entry. So apply lets no other command act on what the job has yet to
//! reach, and a node waits for a group's jobs before it reads that group's offsets. The jobs on a topic's [former
//! readers](crate::consumption::former_readers) have rules of their own.

use ferrymq_model::QueueId;

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::memory::jobs::{group_key, queue_key, topic_key};
use crate::outcome::Applied;
use crate::pb::job_record::Work;
use crate::{Done, Effect, Error, Queue, Refusal, State, TopicId, pb};

/// The group name under which a job on all readers of a topic is filed. No real group has this name.
pub const NO_GROUP: &str = "";
/// The work of taking up a job and storing it again.
const JOB_WORK: usize = 16;

impl Apply<'_> {
    /// Leaves `work` to later entries. It replaces a job with the same scope.
    pub fn begin_job(&mut self, of: pb::GroupTopic, work: Work) -> Done {
        let key = match &work {
            Work::Deletion(_) => group_key(&of.consumer_group),
            Work::Move(_) | Work::Introduction(_) | Work::RememberReaders(_) | Work::InheritReaders(_) => {
                topic_key(&of.consumer_group, of.topic)
            }
            Work::Leases(it) => queue_key(&of.consumer_group, of.topic, it.queue),
        };
        self.store_job(key, Some(pb::JobRecord { of: Some(of), index: self.index, work: Some(work) }));
        Done::Begun(self.index)
    }

    /// Ends the job on the leases of the queue, if there is one, and returns it.
    pub fn take_lease_job(&mut self, of: &pb::GroupTopic, queue: QueueId) -> Option<pb::job_record::Leases> {
        let key = queue_key(&of.consumer_group, of.topic, queue);
        let Some(&Work::Leases(job)) = self.state.jobs.read().work(&key) else { return None };
        self.store_job(key, None);
        Some(job)
    }

    /// Goes on with the group's jobs, in the order of their keys, as far as the entry's allowance reaches.
    pub fn step(&mut self, group: &str) -> Applied {
        while !self.is_spent() {
            let first = self.state.jobs.read().under(group_key(group)).next().map(|it| (it.0.clone(), it.1.clone()));
            let Some((key, mut job)) = first else { break };
            let (Some(of), Some(work)) = (&job.of, &mut job.work) else {
                return Err(Error::Damaged("a job is empty").into());
            };
            let topic = self.state.topic(TopicId(of.topic));
            let is_done = match (work, topic) {
                (Work::Deletion(work), _) => self.drop_offsets_of(group, work)?,
                // The topic has been deleted, and with it all that the job had to do.
                (Work::Move(work), None) => self.end_move(of, job.index, work),
                (_, None) => true,
                (Work::Move(work), Some((_, topic))) => {
                    self.move_queues(&topic, job.index, work)? && self.end_move(of, job.index, work)
                }
                (Work::Introduction(work), Some((_, topic))) => self.record_expired(group, &topic, work)?,
                (Work::RememberReaders(work), Some((name, topic))) => self.remember_readers(&name, &topic, work)?,
                (Work::InheritReaders(work), Some((name, topic))) => self.add_placeholders(&name, &topic, work)?,
                (Work::Leases(work), Some(_)) => self.remove_leases(of, work)?,
            };
            self.store_job(key, (!is_done).then_some(job));
            self.spend(JOB_WORK);
            if !is_done {
                break;
            }
        }
        Ok(Done::Nothing)
    }

    fn store_job(&mut self, key: Key, job: Option<pb::JobRecord>) {
        match job {
            Some(job) => {
                self.store.put(key.clone(), &job);
                self.state.jobs.write().0.insert(key, job);
            }
            None => {
                self.state.jobs.write().0.remove(&key);
                self.store.delete(key);
            }
        }
        self.effects.push(Effect::JobsChanged);
    }
}

impl State {
    pub fn has_jobs(&self, consumer_group: &str) -> bool {
        let jobs = self.jobs.read();
        !jobs.0.is_empty() && jobs.under(group_key(consumer_group)).next().is_some()
    }

    /// The index of the oldest entry whose command still has a job, for one group or for any.
    pub fn oldest_job(&self, consumer_group: Option<&str>) -> Option<u64> {
        self.jobs.read().under(consumer_group.map_or(Table::Jobs.key(), group_key)).map(|(_, job)| job.index).min()
    }

    /// The group that gets the next step after the group `last`, so that all groups with jobs take turns.
    pub fn next_to_step(&self, last: &str) -> Option<String> {
        let jobs = self.jobs.read();
        let (_, job) = jobs.0.range(group_key(last).prefix_end()..).next().or(jobs.0.first_key_value())?;
        Some(job.of.as_ref()?.consumer_group.clone())
    }

    /// Whether a job walks the queues or readers of a topic. Such a job relies on the starts of the queues, so a trim
    /// waits for it.
    pub(crate) fn has_jobs_on_whole_topics(&self) -> bool {
        self.jobs
            .read()
            .0
            .values()
            .any(|job| matches!(job.work, Some(Work::Move(_) | Work::Introduction(_) | Work::InheritReaders(_))))
    }

    /// Refuses a command while the group's offsets are being deleted, or while a job of the group walks `topic`.
    pub(crate) fn check_no_job(&self, group: &str, topic: Option<TopicId>) -> Result<(), Refusal> {
        let jobs = &self.jobs.read().0;
        let is_busy = !jobs.is_empty()
            && (jobs.contains_key(&group_key(group))
                || topic.is_some_and(|topic| jobs.contains_key(&topic_key(group, topic.0))));
        if is_busy { Err(Refusal::Unfinished(group.to_owned())) } else { Ok(()) }
    }

    /// Refuses a command while the readers of the topic are being remembered or given placeholders.
    pub(crate) fn check_no_job_on(&self, name: &str, topic: TopicId) -> Result<(), Refusal> {
        let is_busy = self.jobs.read().0.contains_key(&topic_key(NO_GROUP, topic.0));
        if is_busy { Err(Refusal::TopicUnfinished(name.to_owned())) } else { Ok(()) }
    }

    /// Refuses a command about an offset that a job has yet to replace.
    pub(crate) fn check_offset_is_current(&self, group: &str, queue: Queue) -> Result<(), Refusal> {
        let jobs = self.jobs.read();
        let is_outdated = !jobs.0.is_empty() && jobs.will_replace(group, queue);
        if is_outdated { Err(Refusal::Unfinished(group.to_owned())) } else { Ok(()) }
    }

    /// Whether a lease at the offset has ended, and is only still there because a job has yet to remove it.
    pub(crate) fn has_ended(&self, of: &pb::GroupTopic, queue: QueueId, offset: u64) -> bool {
        let (jobs, group) = (self.jobs.read(), &of.consumer_group);
        let is_removed = || {
            matches!(jobs.work(&queue_key(group, of.topic, queue)), Some(Work::Leases(it))
                if it.settled_end.is_none_or(|end| offset < end))
        };
        !jobs.0.is_empty() && (jobs.will_replace(group, Queue { topic: TopicId(of.topic), id: queue }) || is_removed())
    }
}
