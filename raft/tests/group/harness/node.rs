//! One replica on a runtime of its own, which stands for its process.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::BufMut;
use ferrymq_raft::{Disk, Error, NoMajority, NodeId, Options, Proposal, ProposeError, Replica, Status};
use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;
use tokio::runtime::{self, Runtime};
use tokio::task::JoinHandle;

use super::drive::Drive;
use super::journal::Journal;
use super::machine::List;
use super::{Item, Link, ListMachine, PATIENCE, wait_for};

pub struct Node {
    pub options: Options,
    pub drive: Drive,
    links: Vec<Arc<Link>>,
    process: Option<Process>,
    /// Holds only the lock. The files are on the drive.
    dir: TempDir,
}

struct Process {
    runtime: Runtime,
    replica: Arc<Replica<usize>>,
    disk: Arc<Disk>,
    list: Arc<Mutex<List>>,
    journal: Arc<Journal>,
    end: Arc<OnceLock<Error>>,
}

impl Node {
    pub fn new(options: Options, links: Vec<Arc<Link>>) -> Self {
        Self { options, drive: Drive::default(), links, process: None, dir: TempDir::new().unwrap() }
    }

    pub fn id(&self) -> NodeId {
        self.options.node_id
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub fn start(&mut self) {
        self.try_start().unwrap();
    }

    pub fn try_start(&mut self) -> Result<(), Error> {
        assert!(!self.is_up());
        let journal = Journal::new();
        let attached = journal.clone();
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name(format!("node-{}", self.id()))
            .on_thread_start(move || attached.attach_thread())
            .enable_all()
            .build()
            .unwrap();
        let disk = Disk::open(Arc::new(self.drive.clone()), self.dir.path(), &self.options)?;
        let machine = ListMachine::open(Arc::new(self.drive.clone()), self.dir.path()).unwrap();
        let list = machine.list.clone();
        let replica = Arc::new(runtime.block_on(Replica::start(disk.clone(), self.options.clone(), machine))?);
        for link in &self.links {
            runtime.spawn(link.clone().serve(replica.routes()));
        }
        let end = Arc::new(OnceLock::new());
        let (running, ended) = (replica.clone(), end.clone());
        runtime.spawn(async move { ended.set(running.run().await) });
        self.process = Some(Process { runtime, replica, disk, list, journal, end });
        Ok(())
    }

    /// Ends the process without warning. What it has written stays in the disk's cache.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn lose_power(&mut self, seed: u64) {
        self.drive.freeze();
        self.kill();
        self.drive.lose_power(seed);
    }

    pub fn shut_down(&mut self) -> Result<(), Error> {
        let result = self.block_on(self.replica().shut_down());
        self.kill();
        result
    }

    /// Puts in an empty disk, and returns the old one.
    pub fn swap_drive(&mut self) -> Drive {
        assert!(!self.is_up());
        std::mem::take(&mut self.drive)
    }

    /// Waits for the replica to stop of its own accord.
    pub fn cause_of_stop(&self) -> Error {
        wait_for("the replica has stopped", || self.process().end.get().cloned())
    }

    pub fn has_stopped(&self) -> bool {
        self.process().end.get().is_some()
    }

    pub fn assert_healthy(&self) {
        assert!(!self.process().journal.has_panicked(), "a task of node {} has panicked", self.id());
        assert!(!self.has_stopped(), "node {} has stopped: {}", self.id(), self.cause_of_stop());
    }

    pub fn has_logged(&self, words: &str) -> bool {
        self.process().journal.contains(words)
    }

    pub fn replica(&self) -> &Arc<Replica<usize>> {
        &self.process().replica
    }

    pub fn disk(&self) -> &Disk {
        &self.process().disk
    }

    pub fn status(&self) -> Status {
        *self.replica().status().borrow()
    }

    pub fn list(&self) -> MutexGuard<'_, List> {
        self.process().list.lock()
    }

    pub fn items(&self) -> Vec<Item> {
        self.list().items.clone()
    }

    pub fn commands(&self) -> Vec<u64> {
        self.list().items.iter().map(|item| item.command).collect()
    }

    pub fn propose(&self, command: u64) -> Proposal<usize> {
        self.replica().propose(size_of::<u64>(), |out| out.put_u64(command))
    }

    pub fn try_write(&self, command: u64) -> Result<usize, ProposeError> {
        self.block_on(self.propose(command))
    }

    #[track_caller]
    pub fn write(&self, command: u64) -> usize {
        self.try_write(command).unwrap()
    }

    pub fn barrier(&self) -> Result<(), NoMajority> {
        self.block_on(self.replica().barrier())
    }

    pub fn hand_over(&self) -> bool {
        self.block_on(self.replica().hand_over())
    }

    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.process().runtime.spawn(task)
    }

    #[track_caller]
    pub fn block_on<T>(&self, task: impl Future<Output = T>) -> T {
        let result = self.process().runtime.block_on(async { tokio::time::timeout(PATIENCE, task).await });
        result.expect("the node has not answered")
    }

    fn process(&self) -> &Process {
        self.process.as_ref().expect("the node is up")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A hanging sync would keep the process from ending.
        self.drive.resume_syncs();
        self.kill();
    }
}
