//! Bounds the work of one entry, since every replica applies it and nothing else is applied meanwhile.
//!
//! Work is counted in units of about a microsecond, and is of two kinds. What a command's own size causes is its
//! weight, and the proposer fills an entry only up to [`ENTRY_WORK`]. What depends on the state is paid from an
//! allowance of the same size, which the commands of an entry share. Past that, a command leaves the rest to a
//! [job](crate::jobs), or to the duty that proposes it again.
//!
//! The allowance and what is paid from it decide outcomes, so a change to either needs a new level. Weights do not.

use crate::pb;
use crate::pb::command::Kind;

/// The most that the commands of one entry may weigh together, and also their shared allowance.
pub const ENTRY_WORK: usize = 16_384;
/// The most receipts, queues, offsets or connections that one command should name. A longer list is split.
pub const ITEMS_MAX: usize = 1024;

pub(crate) fn weight(kind: &Kind) -> usize {
    use Kind::*;
    match kind {
        Append(it) => append_weight(it),
        Redrive(it) => 256 + it.letters.iter().flat_map(|it| &it.copy).map(append_weight).sum::<usize>(),
        Release(it) => 4 + 12 * it.timers.len(),
        Recall(_) | Resolve(_) => 16,
        Check(it) => 4096 + 12 * it.positions.len(),
        Checked(it) => 4 + 8 * it.positions.len(),

        Commit(it) => 4 + 16 * it.offsets.len(),
        Reset(it) => 64 + it.offsets.len(),
        Resume(_) => 32,
        Lock(it) | Unlock(it) => 4 + 6 * it.queues.len(),
        Lease(it) => 16 + 8 * it.due.len() + it.runs.iter().map(|run| 16 + 6 * run.wanted.len()).sum::<usize>(),
        Ack(it) => 4 + 10 * it.receipts.len(),
        Extend(it) => 4 + 8 * it.receipts.len(),
        Bury(_) => 32,
        Subscribe(it) => 1024 + 24 * it.lite_topics.len(),

        Join(it) => it.client.as_ref().map_or(0, |client| 32 * client.consumers.len() + client_work(client)),
        Leave(_) | Unregister(_) => 32,
        Detach(it) => 32 * it.connections.len(),

        PutTopic(it) => 32 + 16 * it.readers.len(),
        DeleteTopic(_) => 4096,
        PutConsumerGroup(_) | DeleteConsumerGroup(_) | SetReadOnly(_) | Restored(_) => 64,
        SetNeighbours(_) => 1024,
        // This command rewrites the list of all topics that the group pops.
        SetConsumeMode(_) => ENTRY_WORK,

        // Each of these gets an entry to itself, and so the whole allowance.
        Step(_) | ExpireClients(_) | Introduce(_) | RetireQueues(_) | ChangeDocument(_) => ENTRY_WORK,
        Trim(_) | Carry(_) | Keep(_) | AbandonBodies(_) | Sweep(_) | NoteBroadcasts(_) | Retime(_) => ENTRY_WORK,
    }
}

fn append_weight(append: &pb::Append) -> usize {
    let message = |it: &pb::Attached| 4 + it.keys.len() / 16 + if it.lite_topic.is_some() { 12 } else { 0 };
    let is_plain = append.create.is_none() && append.half.is_none() && append.reply_to.is_none();
    append.messages.iter().map(message).sum::<usize>() + if is_plain { 4 } else { 16 }
}

/// The work of putting a client on the roster, or of taking it off.
pub(crate) fn client_work(client: &pb::Client) -> usize {
    let subscriptions = client.consumers.values().map(|consumer| 2 + 2 * consumer.subscriptions.len());
    8 + client.producer_groups.len() + subscriptions.sum::<usize>()
}
