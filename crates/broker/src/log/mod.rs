//! The replicated log as the broker's parts use it: proposals, read barriers, the group's time and the applied state.
//!
//! Every command passes through [`Log::propose_with`], which checks the room on the disks and the group's command
//! level. A proposal is queued when the call returns, so commands keep the order of the calls, and take effect even if
//! their futures are dropped. Nothing here checks a caller.

mod clock;
mod commits;
mod jobs;
mod pages;
mod reader;
mod room;

use std::ops::Deref;
use std::sync::Arc;

use ferrymq_model::{Message, Timestamp};
use ferrymq_raft::{NodeId, Replica};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Catalog, Done, ENTRY_WORK, Framed, Outcome, Sent, State, pb};
use futures::{FutureExt, future};
use tokio::sync::watch;

pub use self::clock::Grace;
use self::commits::Commits;
pub(crate) use self::jobs::JobNews;
pub use self::pages::{Cursors, PAGE_LEN, PAGE_MESSAGES_MAX, Page, read_in_order};
pub use self::reader::{Delivery, Lane, Reader, again, unless_gone};
use self::room::RoomCheck;
use crate::{Deferred, Error, Options, Policy, Result};

pub(crate) struct Log {
    pub replica: Arc<Replica<Outcome>>,
    /// The state as far as this node has applied the log.
    pub state: Arc<State>,
    pub room: RoomCheck,
    /// Whether the node is in touch with a majority, is up to date, and has its built-in topics and consumer groups.
    pub ready: watch::Sender<bool>,
    /// The terms on which a command may create its consumer group, if groups create themselves.
    pub group_creation: Option<pb::Creation>,
    reader: Arc<Reader>,
    commits: Commits,
    jobs: JobNews,
}

impl Log {
    pub fn new(replica: Arc<Replica<Outcome>>, state: Arc<State>, jobs: JobNews, options: &Options) -> Self {
        let reader = Arc::new(Reader::new(state.clone(), replica.local().clone()));
        let (room, ready, commits) = Default::default();
        Self { replica, state, room, ready, reader, commits, jobs, group_creation: options.group_creation() }
    }

    pub fn raft_options(&self) -> &ferrymq_raft::Options {
        self.replica.local().options()
    }

    /// Runs a read that may block on the disk, on a thread of the lane.
    pub fn read<T: Send + 'static>(
        &self,
        lane: Lane,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.reader.run(lane, read)
    }

    pub fn cluster(&self) -> &str {
        &self.raft_options().cluster
    }

    /// The broker group's name.
    pub fn name(&self) -> &str {
        &self.raft_options().group
    }

    /// The catalog as far as this node has applied. Apply waits while it is held.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> + '_ {
        self.state.catalog()
    }

    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    /// Returns once this node is ready and has applied everything that was committed before the call.
    pub async fn catch_up(&self) -> Result<()> {
        let mut ready = self.readiness();
        let waited = tokio::time::timeout(self.raft_options().hold, ready.wait_for(|&ready| ready).map(drop)).await;
        waited.map_err(|_| ferrymq_raft::NoMajority)?;
        self.barrier().await
    }

    /// The time that the next entry will have.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.replica.time_millis()).max(self.state.time())
    }

    pub async fn barrier(&self) -> Result<()> {
        Ok(self.replica.barrier().await?)
    }

    /// Runs a lookup in the applied state. This node may lag, so a failure counts only if it is still there after a
    /// barrier.
    pub async fn confirmed<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if let Ok(found) = attempt().await {
            return Ok(found);
        }
        self.barrier().await?;
        attempt().await
    }

    pub fn propose(&self, kind: Kind) -> impl Deferred<Done> + Unpin + use<> {
        self.propose_with(kind, &[])
    }

    pub fn propose_with(&self, mut kind: Kind, attached: &[Message]) -> impl Deferred<Done> + Unpin + use<> {
        if let Err(full) = self.check_room(&kind, attached) {
            return future::ready(Err(full)).left_future();
        }
        self.translate_due_time(&mut kind);
        let level = self.replica.level();
        let command = Framed::for_level(kind, level);
        let needed = command.level();
        if needed > level {
            return future::ready(Err(Error::Level { needed, level })).left_future();
        }
        let weight = command.weight() as f64 / ENTRY_WORK as f64;
        let proposal = self.replica.propose(command.stored_len(), weight, |out| {
            command.store_header(out);
            attached.iter().for_each(|message| message.store(out));
        });
        proposal.map(|outcome| Ok(outcome??)).right_future()
    }

    pub fn append(&self, append: pb::Append, messages: &[Message]) -> impl Deferred<Sent> + use<> {
        self.propose_with(Kind::Append(append), messages).map(|done| match done? {
            Done::Sent(sent) => Ok(sent),
            other => unreachable!("an append ended in {other:?}"),
        })
    }

    /// Returns once all that this node has taken on so far is applied.
    pub async fn settle(&self) -> Result<()> {
        self.propose_after_commits(Kind::Commit(pb::Commit::default())).await.map(drop)
    }

    /// Returns the policy that the voters agree on, or else a voter whose settings are unknown. Nothing is given up
    /// meanwhile.
    pub fn policy(&self) -> Result<Policy, NodeId> {
        crate::policy::agreed(&self.replica.announcements())
    }
}

pub(crate) fn honoured(done: Done) -> Vec<bool> {
    match done {
        Done::Honoured(honoured) => honoured,
        other => unreachable!("a command about receipts or letters ended in {other:?}"),
    }
}
