//! Connects the state machine to the replicated log, and performs the effects of apply.
//!
//! All of this runs on the apply thread, which holds up the whole group, so it never waits for a client or a task.

mod notices;
mod polls;
mod signals;

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_model::Timestamp;
use ferrymq_raft::{CommittedBatch, Durable, Flush, StateMachine, Stored};
use ferrymq_state::{Outcome, State};

pub(crate) use self::polls::{Polls, WAIT_MAX};
pub(crate) use self::signals::Signals;

pub(crate) struct Machine {
    pub inner: ferrymq_state::Machine,
    pub signals: Arc<Signals>,
}

impl StateMachine for Machine {
    type Outcome = Outcome;

    fn apply(&mut self, batch: CommittedBatch<'_>) -> io::Result<Vec<Outcome>> {
        if batch.rewound_millis > 0 {
            self.inner.rewind(batch.index, Timestamp(batch.time_millis), batch.rewound_millis);
        }
        let commands = batch.commands().map(|command| (command.start, command.bytes));
        let (outcomes, effects) = self.inner.apply(batch.index, Timestamp(batch.time_millis), commands)?;
        self.signals.perform(self.inner.state(), effects);
        Ok(outcomes)
    }
}

impl Durable for Machine {
    fn mark(&self) -> io::Result<Option<Bytes>> {
        Ok(self.inner.mark()?.map(Bytes::from))
    }

    fn dirty_len(&self) -> usize {
        self.inner.dirty_len()
    }

    fn flush(&mut self, mark: Bytes) -> Flush {
        let flush = self.inner.flush(mark.into());
        Box::new(|| Ok(flush()?))
    }

    fn floor(&self) -> u64 {
        self.inner.state().floor()
    }

    fn restore(&mut self, dir: &Path) -> io::Result<()> {
        self.inner.restore(dir)?;
        self.signals.restored(self.inner.state());
        Ok(())
    }

    fn stored(&self) -> Arc<dyn Stored> {
        Arc::new(Index(self.inner.state().clone()))
    }
}

struct Index(Arc<State>);

impl Stored for Index {
    fn checkpoint(&self, dir: &Path) -> io::Result<()> {
        Ok(self.0.checkpoint(dir)?)
    }

    fn verify(&self, from: &[u8], len: usize) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.verify(from, len)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb;
    use ferrymq_access::Guard;

    #[tokio::test(flavor = "multi_thread")]
    async fn the_stores_pass_the_storage_suite_of_openraft() {
        let root = tempfile::tempdir().unwrap();
        let open = |dir: &Path| {
            let signals = Arc::new(Signals::new(pb::ConnectionId::default(), Guard::new(Default::default())));
            Ok(Machine { inner: ferrymq_state::Machine::open(&dir.join("index"))?, signals })
        };
        ferrymq_raft::testing::storage_suite(root.path(), open).await.unwrap();
    }
}
