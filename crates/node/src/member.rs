//! A node's share of its group: the disk, the replica and the broker, with the tasks that they need.
//!
//! It knows no socket and no setting, so the simulation runs the same wiring as a real node. The caller must serve
//! [`LocalMember::routes`] to the peers from [`Member::open`] on, because a start may have to fetch from them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_admin::SiblingCalls;
use ferrymq_broker::Supervisor;
use ferrymq_commitlog::FileSystem;
use ferrymq_raft::{Disk, Error, LocalMember, spawn_blocking};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a stopping node waits for the log to record that its clients are gone.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(500);

/// Dropping a member ends its tasks.
pub struct Member {
    pub local: Arc<LocalMember>,
    /// Each runs until a fault after which the node must not go on.
    tasks: JoinSet<Error>,
}

impl Member {
    pub async fn open(fs: Arc<dyn FileSystem>, dir: PathBuf, options: ferrymq_raft::Options) -> Result<Self, Error> {
        let open = move || Disk::open(fs, &dir, &options).map(|disk| LocalMember::new(disk, options));
        let local = spawn_blocking(open).await.map_err(|cause| Error::Fatal(cause.to_string()))??;
        let (mut tasks, running) = (JoinSet::new(), local.clone());
        tasks.spawn(async move { running.run().await });
        Ok(Self { local, tasks })
    }

    /// Waits for whatever the disk needs from the peers, and then starts Raft and the broker.
    pub async fn start_broker(&mut self, options: ferrymq_broker::Options) -> Result<Arc<Supervisor>, Error> {
        let broker = tokio::select! {
            broker = Supervisor::start(self.local.clone(), options, SiblingCalls::new(self.local.clone())) => broker?,
            error = self.failure() => return Err(error),
        };
        let running = broker.clone();
        self.tasks.spawn(async move { running.run().await });
        Ok(broker)
    }

    /// Returns the first fault after which the node must not go on.
    pub async fn failure(&mut self) -> Error {
        let ended = self.tasks.join_next().await.expect("a member is not used after its failure");
        ended.unwrap_or_else(|panic| Error::Fatal(panic.to_string()))
    }

    /// Flushes the state, so that the next start has nothing to replay.
    pub async fn shut_down(self, broker: &Supervisor) -> Result<(), Error> {
        _ = timeout(SETTLE_TIMEOUT, broker.settle()).await;
        broker.replica.shut_down().await
    }
}
