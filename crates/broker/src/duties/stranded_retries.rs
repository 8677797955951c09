//! The leader's duty to pass on the retries that a consumer group is left with when it moves to the gRPC SDKs.
//!
//! Members that lease never read the retry topic. So while a group has only those, each retry goes back into its first
//! topic as a redriven dead letter does: addressed to the group, and marked so that it is copied once.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::{QueueId, QueueOffset, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer::Mode;
use ferrymq_state::{GUARDED_LEVEL, State, Topic, TopicId, pb};
use tokio::time::sleep;

use crate::redrive::{addressed_copy, redrive_page};
use crate::{
    Cursors, Delivery, GAPS_MAX, Lane, LetterRanges, Log, PAGE_MESSAGES_MAX, Page, Reader, Result, first_topic,
    read_in_order, start_at,
};

const INTERVAL: Duration = Duration::from_secs(1);

/// A consumer group whose retry topic no member reads.
struct Stranded {
    group: String,
    retries: Topic,
    subscribed: BTreeSet<String>,
}

/// How far a group's retries have been scanned, so that retries which have nowhere to go hold up no others.
#[derive(Clone)]
struct Progress {
    retries: TopicId,
    /// The topics that took copies during the scan. If those change, the scan starts over.
    targets: BTreeSet<String>,
    cursors: Cursors,
}

pub(crate) async fn keep_passing_on_retries(log: &Log) -> Infallible {
    let mut progress = HashMap::new();
    loop {
        sleep(INTERVAL).await;
        // Whatever stays behind shows in its group's lag.
        if let Err(cause) = pass_on_all(log, &mut progress).await {
            tracing::debug!(%cause, "retries could not be passed on, and will be tried again");
        }
    }
}

/// Passes on a page of each stranded group's retries. One group's failure holds up no other.
async fn pass_on_all(log: &Log, progress: &mut HashMap<String, Progress>) -> Result<()> {
    let (mut groups, mut earlier) = (stranded(log), std::mem::take(progress));
    if groups.is_empty() {
        return Ok(());
    }
    // Few of the groups have any retry, so one read sorts out the rest.
    let behind = log.read(Lane::Cold, move |reader| {
        groups.retain(|group| group.is_behind(&reader.state).unwrap_or(true));
        Ok(groups)
    });
    let mut outcome = Ok(());
    for stranded in behind.await? {
        let group = stranded.group.clone();
        match pass_on(log, Arc::new(stranded), earlier.remove(&group)).await {
            Ok(now) => _ = progress.insert(group, now),
            Err(cause) => outcome = Err(cause),
        }
    }
    outcome
}

fn stranded(log: &Log) -> Vec<Stranded> {
    if log.replica.level() < GUARDED_LEVEL || log.replica.space().room > ferrymq_raft::Room::Ample {
        return Vec::new();
    }
    let leasing = {
        let roster = log.state.roster();
        let consumers = |group| roster.members(group).map(|member| member.consumer);
        let groups = roster.consumer_groups().filter(|&group| consumers(group).all(|it| it.mode() == Mode::Pop));
        let topics = |group| BTreeSet::from_iter(consumers(group).flat_map(|it| it.subscriptions.keys().cloned()));
        Vec::from_iter(groups.map(|group| (group.to_owned(), topics(group))))
    };
    let stranded = leasing.into_iter().filter_map(|(group, subscribed)| {
        let name = names::retry_topic(&group);
        let retries = log.catalog().find_topic(&name).filter(|_| !subscribed.contains(&name))?;
        Some(Stranded { group, retries, subscribed })
    });
    stranded.collect()
}

/// Passes on at most one page of the group's retries, and commits past them.
async fn pass_on(log: &Log, stranded: Arc<Stranded>, earlier: Option<Progress>) -> Result<Progress> {
    let of = stranded.clone();
    let copy_page = move |reader: &Reader| {
        let (retries, progress) = of.next_page(reader, earlier.clone())?;
        Ok((retries.iter().filter_map(|retry| addressed_copy(&of.group, retry)).unzip(), progress))
    };
    let (_, progress) = redrive_page(log, Lane::Cold, stranded.retries.id, copy_page).await?;
    for command in log.read(Lane::Cold, move |reader| stranded.commits(&reader.state)).await? {
        log.propose(command).await?;
    }
    Ok(progress)
}

impl Stranded {
    /// The offsets of a retry queue that the group has yet to pass.
    fn ahead(&self, state: &State, id: QueueId) -> Result<Range<QueueOffset>> {
        let queue = self.retries.queue(id);
        let bounds = state.bounds(queue)?;
        Ok(state.resume_offset(&self.group, queue)?.unwrap_or(bounds.start)..bounds.end)
    }

    fn is_behind(&self, state: &State) -> Result<bool> {
        (0..self.retries.queues()).try_fold(false, |found, id| Ok(found || !self.ahead(state, id)?.is_empty()))
    }

    /// The retries at `from` and later that have not been copied.
    fn remaining(&self, state: &State, id: QueueId, from: QueueOffset) -> Result<Vec<Range<QueueOffset>>> {
        let ranges = state.dead_letters(self.retries.queue(id))?.into_iter().filter(|range| range.end > from);
        Ok(ranges.map(|range| range.start.max(from)..range.end).collect())
    }

    /// Returns the topics that take copies. A consumer can write any name into a retry, so a copy goes only to a topic
    /// that the group reads.
    fn targets(&self, state: &State) -> Result<BTreeSet<String>> {
        let mut targets = BTreeSet::new();
        for name in &self.subscribed {
            let Some(topic) = state.catalog().find_topic(name) else { continue };
            targets.extend(state.is_leasing(&self.group, topic.id)?.map(|_| name.clone()));
        }
        Ok(targets)
    }

    /// Returns the retries of the next page that have somewhere to go, and the progress once they are there.
    fn next_page(&self, reader: &Reader, earlier: Option<Progress>) -> Result<(Vec<Delivery>, Progress)> {
        let (state, retries) = (&reader.state, self.retries.id);
        let remaining =
            (0..self.retries.queues()).map(|id| Ok((id, self.remaining(state, id, self.ahead(state, id)?.start)?)));
        let (mut remaining, targets) = (remaining.collect::<Result<LetterRanges>>()?, self.targets(state)?);
        // Each retry that is passed over may add a gap to a record, which must not grow without end.
        let has_room = remaining.values().all(|gaps| gaps.len() < GAPS_MAX);
        let earlier = earlier.filter(|it| has_room && it.retries == retries && it.targets == targets);
        let cursors = earlier.map(|it| it.cursors).unwrap_or_default();
        start_at(&mut remaining, &cursors);
        let read = read_in_order(reader, &self.retries, remaining, PAGE_MESSAGES_MAX, |retry| retry)?;
        let Page { mut messages, cursors } = Page::after(cursors, read);
        messages.retain(|retry| targets.contains(first_topic(retry)));
        Ok((messages, Progress { retries, targets, cursors }))
    }

    /// Returns the commands that move the group past the retries that have been copied, as a consumer of the retry
    /// topic would.
    fn commits(&self, state: &State) -> Result<Vec<Kind>> {
        let (topic, mut commands) = (self.retries.id.0, Vec::new());
        for id in 0..self.retries.queues() {
            // The end is read first, so that a retry which comes meanwhile is not passed.
            let Range { start, end } = self.ahead(state, id)?;
            let (from, offset) =
                (start.0, self.remaining(state, id, start)?.first().map_or(end, |it| it.start.min(end)).0);
            if offset <= from {
                continue;
            }
            let (consumer_group, name) = (self.group.clone(), names::retry_topic(&self.group));
            let queue = Some(pb::GroupQueue { consumer_group, topic: name, queue: id });
            let committed = state.committed(&self.group, self.retries.queue(id))?;
            if committed.is_some_and(|it| it.fenced) {
                let resume = pb::Resume { queue: queue.clone(), offset: from, topic, groups: None, was_running: true };
                commands.push(Kind::Resume(resume));
            }
            let reset_index = committed.map_or(0, |it| it.reset_index);
            let served = Some(pb::commit::Served { topic, start: from, end: offset, gaps: Vec::new(), reset_index });
            let offsets = vec![pb::commit::Offset { queue, offset, served, is_outsider: false }];
            commands.push(Kind::Commit(pb::Commit { offsets, groups: None }));
        }
        Ok(commands)
    }
}
