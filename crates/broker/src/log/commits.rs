//! Proposes the commits of consumer offsets.
//!
//! Nearly every pull carries a commit, and idle consumers repeat theirs for ever. So commits are coalesced, and one
//! that would change nothing is never written. The commits of one queue reach the log in the order in which this node
//! took them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_raft::ProposeError;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, ITEMS_MAX, pb};
use futures::future::{BoxFuture, OptionFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Lane, Log, Reader};
use crate::{Deferred, Error, Result};

const COALESCE_FOR: Duration = Duration::from_millis(50);
/// With this many queues, commits are proposed unchecked, and the offsets of awaited ones are forgotten.
const QUEUES_MAX: usize = 65_536;

type Offsets = BTreeMap<pb::GroupQueue, pb::commit::Offset>;
/// The wait for the outcome of a commit.
type Outcome = BoxFuture<'static, Result<()>>;

#[derive(Default)]
pub(crate) struct Commits {
    /// This lock is held while commits are proposed, so that they keep their order.
    buffer: Mutex<Buffer>,
    added: Notify,
}

#[derive(Default)]
struct Buffer {
    /// The commits that are being compared with the state. They are older than those in `fresh`.
    checking: Offsets,
    fresh: Offsets,
    /// The offset of the last awaited commit of each queue. Only a commit that repeats it is compared with the state.
    awaited: BTreeMap<pb::GroupQueue, u64>,
    /// A future that ends when the last proposal has been applied, or has failed.
    settled: Option<Shared<BoxFuture<'static, ()>>>,
}

impl Log {
    /// Takes a commit that nobody waits for.
    pub fn coalesce_commit(&self, queue: pb::GroupQueue, commit: pb::commit::Offset) {
        let mut buffer = self.commits.buffer.lock();
        if buffer.awaited.get(&queue).is_some_and(|&offset| offset != commit.offset) {
            buffer.awaited.remove(&queue);
        }
        buffer.fresh.insert(queue, commit);
        match buffer.fresh.len() {
            1 => self.commits.added.notify_one(),
            QUEUES_MAX => self.propose_buffered(&mut buffer),
            _ => {}
        }
    }

    /// Takes a commit whose client waits for it. It takes effect even if the result is dropped.
    pub fn await_commit(self: &Arc<Self>, queue: pb::GroupQueue, commit: pb::commit::Offset) -> Outcome {
        let mut buffer = self.commits.buffer.lock();
        if buffer.awaited.get(&queue) != Some(&commit.offset) {
            return self.propose_awaited(&mut buffer, queue, commit);
        }
        let repeated = tokio::spawn(self.clone().repeat_commit(queue, commit));
        repeated.map(|ended| ended.unwrap_or(Err(ProposeError::Unknown.into()))).boxed()
    }

    /// Answers a commit that repeats the last one. If it would change nothing after a barrier, it is not written.
    async fn repeat_commit(self: Arc<Self>, queue: pb::GroupQueue, commit: pb::commit::Offset) -> Result<()> {
        self.await_proposed_commits().await;
        self.barrier().await?;
        if self.changing([(queue.clone(), commit.clone())].into()).await?.is_empty() {
            return Ok(());
        }
        let proposed = {
            let mut buffer = self.commits.buffer.lock();
            if buffer.awaited.get(&queue) != Some(&commit.offset) {
                return Err(Error::Busy("a later commit of this queue has overtaken this one".to_owned()));
            }
            self.propose_awaited(&mut buffer, queue, commit)
        };
        proposed.await
    }

    fn propose_awaited(&self, buffer: &mut Buffer, queue: pb::GroupQueue, commit: pb::commit::Offset) -> Outcome {
        buffer.checking.remove(&queue);
        buffer.fresh.remove(&queue);
        if buffer.awaited.len() >= QUEUES_MAX {
            buffer.awaited.clear();
        }
        buffer.awaited.insert(queue.clone(), commit.offset);
        let outcome = self.propose_commit(vec![(queue, commit)]).map_ok(drop).shared();
        buffer.settled = Some(outcome.clone().map(drop).boxed().shared());
        outcome.boxed()
    }

    /// Returns once the commits that this node has taken so far are applied, or have failed.
    pub async fn flush_commits(&self) {
        self.propose_buffered(&mut self.commits.buffer.lock());
        self.await_proposed_commits().await;
    }

    async fn await_proposed_commits(&self) {
        let settled = self.commits.buffer.lock().settled.clone();
        OptionFuture::from(settled).await;
    }

    /// Proposes a command after the commits that this node has taken, since another consumer may read the offsets next.
    pub fn propose_after_commits(&self, kind: Kind) -> impl Deferred<Done> + use<> {
        self.propose_buffered(&mut self.commits.buffer.lock());
        self.propose(kind)
    }

    pub async fn keep_committing(self: Arc<Self>) -> Infallible {
        loop {
            self.commits.added.notified().await;
            tokio::time::sleep(COALESCE_FOR).await;
            let taken = {
                let mut buffer = self.commits.buffer.lock();
                buffer.checking = std::mem::take(&mut buffer.fresh);
                buffer.checking.clone()
            };
            // The state must show this node's earlier commits, or a step back would pass for no change.
            self.await_proposed_commits().await;
            let changing = self.changing(taken).await;
            let mut buffer = self.commits.buffer.lock();
            let mut checked = std::mem::take(&mut buffer.checking);
            if let Ok(changing) = changing {
                checked.retain(|queue, _| changing.contains_key(queue));
            }
            self.propose_all(&mut buffer, checked);
        }
    }

    /// Returns the commits that would change the state as this node has it.
    async fn changing(&self, offsets: Offsets) -> Result<Offsets> {
        let now = self.now();
        let look = move |reader: &Reader| {
            let mut changing = Offsets::new();
            for (queue, commit) in offsets {
                if !reader.state.is_idle_commit(&queue, &commit, now)? {
                    changing.insert(queue, commit);
                }
            }
            Ok(changing)
        };
        self.read(Lane::Hot, look).await
    }

    fn propose_buffered(&self, buffer: &mut Buffer) {
        let mut all = std::mem::take(&mut buffer.checking);
        all.append(&mut buffer.fresh);
        self.propose_all(buffer, all);
    }

    fn propose_all(&self, buffer: &mut Buffer, offsets: Offsets) {
        let mut rest = offsets.into_iter();
        while rest.len() > 0 {
            let part = rest.by_ref().take(ITEMS_MAX).collect();
            buffer.settled = Some(self.propose_commit(part).map(drop).boxed().shared());
        }
    }

    fn propose_commit(&self, offsets: Vec<(pb::GroupQueue, pb::commit::Offset)>) -> BoxFuture<'static, Result<Done>> {
        let offsets = offsets.into_iter().map(|(queue, commit)| pb::commit::Offset { queue: Some(queue), ..commit });
        let command = pb::Commit { offsets: offsets.collect(), groups: self.group_creation };
        self.propose(Kind::Commit(command)).boxed()
    }
}
