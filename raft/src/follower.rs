//! A follower's end of replication. It keeps a slow disk from limiting how many entries arrive or from delaying
//! heartbeats, and a backlog from arriving faster than the log is trimmed.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, Peekable};
use futures::{FutureExt, Stream, StreamExt, stream};
use openraft::LogIdOptionExt;
use openraft::errors::Fatal;
use openraft::raft::AppendEntriesRequest;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::consensus::Core;
use crate::trim;
use crate::types::{AppendResult, LogId, Types, data_len};
use crate::volume::STALL_MAX;

/// Requests are joined until they hold this many bytes, or are this many.
const RUN_LEN: usize = 2 << 20;
const RUN_REQUESTS_MAX: usize = 4096;
const ROOM_PAUSE: Duration = Duration::from_millis(5);

type Request = AppendEntriesRequest<Types>;
pub(crate) type Answer = Result<AppendResult, Fatal<Types>>;

/// Gives one answer for each request, up to the first refusal.
///
/// Raft takes no more requests while 64 wait for a sync, and a leader sends one or two for each entry. So those that
/// have arrived meanwhile go in as one.
pub(crate) fn replicate(core: Arc<Core>, requests: BoxStream<'static, Request>) -> BoxStream<'static, Answer> {
    let (raft, unanswered) = (core.raft.clone(), Arc::new(Mutex::new(VecDeque::new())));
    let runs =
        stream::unfold((requests.peekable(), core, unanswered.clone()), |(mut requests, core, unanswered)| async {
            let first = requests.next().await?;
            wait_for_room(&core, &first).await;
            let (run, ends) = join(first, &mut requests);
            unanswered.lock().push_back(ends);
            Some((run, (requests, core, unanswered)))
        });
    let answers = raft.stream_append(runs).flat_map(move |answer| {
        let ends: Vec<Option<LogId>> = unanswered.lock().pop_front().unwrap_or_default();
        stream::iter(match answer {
            Ok(Ok(_)) => ends.into_iter().map(|end| Ok(Ok(end))).collect(),
            refusal => vec![refusal],
        })
    });
    answers.boxed()
}

/// Answers a request that comes alone. It is a heartbeat, unless it brings entries for a follower that Raft would send
/// a snapshot.
///
/// Raft answers a heartbeat without waiting for the disk. While the disk hangs, the answer waits for the log's sync, so
/// that a leader does not count on a follower which cannot acknowledge anything.
pub(crate) async fn heartbeat(core: &Core, request: Request) -> Option<Answer> {
    wait_for_room(core, &request).await;
    let answer = core.raft.stream_append(stream::iter([request])).boxed().next().await;
    if matches!(answer, Some(Ok(Ok(_)))) && core.disk.volume.stall() >= STALL_MAX {
        core.log.wait_until_synced(core.disk.log.range().end).await;
    }
    answer
}

fn end_of(request: &Request) -> Option<LogId> {
    request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id)
}

/// Adds to `run` the requests that continue it and have arrived. Returns it with the last entry of each part.
fn join(
    mut run: Request,
    requests: &mut Peekable<impl Stream<Item = Request> + Unpin>,
) -> (Request, Vec<Option<LogId>>) {
    let (mut ends, mut len) = (vec![end_of(&run)], run.entries.iter().map(data_len).sum::<usize>());
    while len < RUN_LEN && ends.len() < RUN_REQUESTS_MAX {
        let continues = |next: &Request| next.vote == run.vote && next.prev_log_id == end_of(&run);
        let Some(Some(next)) = Pin::new(&mut *requests).next_if(continues).now_or_never() else { break };
        ends.push(end_of(&next));
        len += next.entries.iter().map(data_len).sum::<usize>();
        run.entries.extend(next.entries);
        run.leader_commit = run.leader_commit.max(next.leader_commit);
    }
    (run, ends)
}

/// Holds a backlog back until this node has applied the entries that it has got and has deleted the files, because the
/// backlog itself contains the trims that make room for it. Entries that the group may be waiting for are never held
/// up.
async fn wait_for_room(core: &Core, request: &Request) {
    if request.entries.is_empty() || request.leader_commit <= end_of(request) {
        return;
    }
    // Raft answers this only after it has taken in the earlier requests.
    let committed_end = core.raft.with_raft_state(|state| state.local_committed().next_index()).await;
    let due_end = core.disk.log.previous_segment_start(committed_end.unwrap_or(0));
    core.applier.wait_until_applied(due_end).await;
    while trim::is_overdue(core) {
        core.trim_wanted.notify_one();
        sleep(ROOM_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use openraft::EntryPayload;

    use super::*;
    use crate::ReplicaId;
    use crate::types::{Entry, LeaderId, Vote};

    fn request(term: u64, entries: std::ops::Range<u64>, committed: u64) -> Request {
        let leader_id = LeaderId { term, node_id: ReplicaId(1) };
        let id = |index| LogId::new(LeaderId { term: 1, ..leader_id }, index);
        Request {
            vote: Vote { leader_id, committed: true },
            prev_log_id: Some(id(entries.start - 1)),
            entries: entries.map(|index| Entry { log_id: id(index), payload: EntryPayload::Blank }).collect(),
            leader_commit: Some(id(committed)),
        }
    }

    #[test]
    fn only_requests_that_continue_each_other_under_one_leader_are_joined() {
        let sent = [(1, 5..7, 3), (1, 7..7, 6), (1, 7..8, 6), (1, 9..10, 6), (2, 10..11, 9)];
        let requests = stream::iter(sent.map(|(term, entries, committed)| request(term, entries, committed)));
        let mut requests = requests.chain(stream::pending()).peekable();
        let runs = std::iter::from_fn(|| {
            let (run, ends) = join(requests.next().now_or_never()??, &mut requests);
            let ends = Vec::from_iter(ends.iter().map(|end| end.next_index()));
            Some((run.prev_log_id.next_index(), run.entries.len(), run.leader_commit.index(), ends))
        });
        let expected = [(5, 3, Some(6), vec![7, 7, 8]), (9, 1, Some(6), vec![10]), (10, 1, Some(9), vec![11])];
        assert_eq!(Vec::from_iter(runs), expected);
    }
}
