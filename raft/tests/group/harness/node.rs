//! One replica on a runtime of its own, which stands for its process.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::BufMut;
use ferrymq_commitlog::{FileSystem, OsFs};
use ferrymq_raft::{
    Change, ChangeError, Disk, Error, LocalMember, NoMajority, NodeId, Options, Proposal, ProposeError, Replica, Status,
};
use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;
use tokio::runtime::{self, Runtime};
use tokio::task::JoinHandle;

use super::drive::Drive;
use super::journal::Journal;
use super::machine::{List, TRIM};
use super::{Item, Link, ListMachine, PATIENCE, wait_for};

const BODY_LEN: usize = 8 << 10;

fn body(command: u64) -> Vec<u8> {
    [command.to_be_bytes(), (!command).to_be_bytes()].concat().repeat(BODY_LEN / 16)
}

pub struct Node {
    pub options: Options,
    pub drive: Drive,
    /// A command on which its state machine has a bug.
    pub panics_at: Option<u64>,
    has_real_files: bool,
    links: Vec<Arc<Link>>,
    process: Option<Process>,
    /// Holds only the lock. The files are on the drive.
    dir: TempDir,
}

type Running = (Arc<Replica<usize>>, Arc<Mutex<List>>);

struct Process {
    runtime: Runtime,
    local: Arc<LocalMember>,
    /// The replica and its list, once Raft runs.
    running: Arc<OnceLock<Running>>,
    journal: Arc<Journal>,
    end: Arc<OnceLock<Error>>,
}

impl Node {
    pub fn new(options: Options, links: Vec<Arc<Link>>) -> Self {
        let (drive, dir) = (Drive::default(), TempDir::new().unwrap());
        Self { options, drive, panics_at: None, has_real_files: false, links, process: None, dir }
    }

    /// Uses real files in place of the drive.
    pub fn use_real_files(&mut self) {
        self.has_real_files = true;
    }

    pub fn into_links(mut self) -> Vec<Arc<Link>> {
        std::mem::take(&mut self.links)
    }

    /// Serves on these links from the next start on.
    pub fn serve_on(&mut self, links: Vec<Arc<Link>>) {
        self.links = links;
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

    /// Returns once Raft runs, after any repairs.
    pub fn try_start(&mut self) -> Result<(), Error> {
        self.launch()?;
        self.until(|node| node.is_running()).inspect_err(|_| self.kill())
    }

    /// Starts it again whenever it asks for that, as a real node does, until `condition` holds or it stops for good.
    #[track_caller]
    pub fn until(&mut self, mut condition: impl FnMut(&Self) -> bool) -> Result<(), Error> {
        wait_for("the node has got there", || match self.process().end.get().cloned() {
            Some(Error::Restart(_)) => {
                self.kill();
                self.launch().err().map(Err)
            }
            Some(error) => Some(Err(error)),
            None => condition(self).then_some(Ok(())),
        })
    }

    /// Starts it if it is down, and sees it through to being in touch.
    #[track_caller]
    pub fn settle(&mut self) {
        if !self.is_up() {
            self.launch().unwrap();
        }
        self.until(|node| node.status().in_touch).unwrap();
    }

    /// Sees it through to waiting, for a reason that has these words.
    #[track_caller]
    pub fn wait_for_trouble(&mut self, words: &str) {
        self.until(|node| node.local().trouble().is_some_and(|trouble| trouble.contains(words))).unwrap();
    }

    /// Starts the node, and returns without waiting for Raft.
    pub fn launch(&mut self) -> Result<(), Error> {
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
        let fs: Arc<dyn FileSystem> = if self.has_real_files { Arc::new(OsFs) } else { Arc::new(self.drive.clone()) };
        let disk = Disk::open(fs.clone(), self.dir.path(), &self.options)?;
        let local = LocalMember::new(disk, self.options.clone());
        for link in &self.links {
            runtime.spawn(link.clone().serve(local.routes()));
        }
        let (running, end) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::new()));
        let (own, panics_at, started, ended) = (local.clone(), self.panics_at, running.clone(), end.clone());
        runtime.spawn(async move {
            let start = async {
                let mut machine = own.open_state(|dir| ListMachine::open(fs, dir)).await?;
                machine.panics_at = panics_at;
                let list = machine.list.clone();
                Ok((Arc::new(Replica::start(own.clone(), machine).await?), list))
            };
            let works = own.clone();
            let mut works = tokio::spawn(async move { works.run().await });
            let cause = match tokio::select! { parts = start => parts, cause = &mut works => Err(cause.unwrap()) } {
                Ok(parts) => started.get_or_init(|| parts).0.run().await,
                Err(cause) => cause,
            };
            tracing::warn!(target: "ferrymq", %cause, "the node has ended");
            _ = ended.set(cause);
        });
        self.process = Some(Process { runtime, local, running, journal, end });
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.process().running.get().is_some()
    }

    pub fn local(&self) -> &Arc<LocalMember> {
        &self.process().local
    }

    pub fn change(&self, change: Change) -> Result<(), ChangeError> {
        self.block_on(self.replica().change(change))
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
        &self.process().running.get().expect("Raft runs").0
    }

    pub fn disk(&self) -> &Disk {
        self.local().disk()
    }

    pub fn status(&self) -> Status {
        self.process().running.get().map(|(replica, _)| *replica.status().borrow()).unwrap_or_default()
    }

    pub fn list(&self) -> MutexGuard<'_, List> {
        self.process().running.get().expect("Raft runs").1.lock()
    }

    pub fn items(&self) -> Vec<Item> {
        self.list().items.clone()
    }

    pub fn commands(&self) -> Vec<u64> {
        self.list().items.iter().map(|item| item.command).collect()
    }

    pub fn propose(&self, command: u64) -> Proposal<usize> {
        self.replica().propose(size_of::<u64>(), 0.0, |out| out.put_u64(command))
    }

    /// Writes commands that are long enough to fill segments.
    pub fn fill(&self, commands: std::ops::Range<u64>) {
        for command in commands {
            self.block_on(self.replica().propose(BODY_LEN, 0.0, |out| out.put_slice(&body(command)))).unwrap();
        }
    }

    /// Raises the floor to the entry of an earlier command.
    pub fn trim_before(&self, command: u64) {
        self.write(TRIM + self.items().iter().find(|item| item.command == command).unwrap().index);
    }

    pub fn log_start(&self) -> u64 {
        self.block_on(self.local().disk_stats()).log_start
    }

    /// Whether it can read what `fill` has written.
    pub fn holds(&self, commands: std::ops::Range<u64>) -> bool {
        let items = self.items();
        commands.into_iter().all(|command| {
            let Some(item) = items.iter().find(|item| item.command == command) else { return false };
            self.disk().read_data(item.index, item.start..item.start + BODY_LEN).is_ok_and(|data| data == body(command))
        })
    }

    /// Damages the stored body of a command that `fill` has written.
    pub fn rot(&self, command: u64) {
        assert!(self.drive.rot(&self.dir().join("log"), &body(command)[8..24]));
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
