//! One instance of a node, on a runtime of its own that runs only when it is given a turn.
//!
//! The log's threads and the replica's blocking work run inside the turn. The few calls that go straight to tokio's
//! blocking threads do get a thread, and the turn waits for it.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_commitlog::Stepper;
use ferrymq_node::Node;
use ferrymq_raft::Simulator;
use ferrymq_tests::runtime;
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryFutureExt};
use parking_lot::{Condvar, Mutex};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};

use super::os::{TIME, Time};

thread_local! {
    /// The stepper of the log that the present turn has opened.
    static OPENED: RefCell<Option<Stepper>> = const { RefCell::new(None) };
}

/// Takes over the threads of every replica and log of this process.
pub fn install() {
    ferrymq_raft::simulate(&Host);
    Stepper::take_over(|stepper| OPENED.set(Some(stepper)));
}

/// Dropping it drops every task at once, which closes the node's sockets and files.
pub struct Instance {
    ended: JoinHandle<anyhow::Result<()>>,
    log: Option<Stepper>,
    threads: Arc<Threads>,
    runtime: Runtime,
}

/// The blocking threads of a runtime. Each ends as soon as it is idle.
#[derive(Default)]
struct Threads {
    count: Mutex<usize>,
    has_ended: Condvar,
    /// The time of the present turn.
    time: Mutex<Option<Time>>,
}

impl Instance {
    pub fn start(node: Arc<Node>, stop: CancellationToken) -> Self {
        let threads = Arc::<Threads>::default();
        let [spawned, started, stopped] = [(); 3].map(|()| threads.clone());
        let runtime = runtime::stepped()
            .thread_keep_alive(Duration::ZERO)
            // This is the only hook that runs on the spawning thread, so the count is never too low.
            .thread_name_fn(move || {
                *spawned.count.lock() += 1;
                "blocking".to_owned()
            })
            .on_thread_start(move || TIME.set(*started.time.lock()))
            .on_thread_stop(move || {
                *stopped.count.lock() -= 1;
                stopped.has_ended.notify_one();
            })
            .build()
            .expect("cannot start tokio");
        Self { ended: runtime.spawn(async move { node.run_once(stop).await }), log: None, threads, runtime }
    }

    /// Returns the instance's result if it has ended.
    pub fn take_turn(&mut self) -> Option<anyhow::Result<()>> {
        *self.threads.time.lock() = TIME.get();
        self.log.iter().for_each(Stepper::sync);
        runtime::take_turn(&self.runtime);
        self.log = OPENED.take().or(self.log.take());
        self.threads.has_ended.wait_while(&mut self.threads.count.lock(), |count| *count > 0);
        let ended = self.ended.is_finished().then(|| (&mut self.ended).now_or_never())??;
        Some(ended.unwrap_or_else(|panic| Err(panic.into())))
    }
}

/// Leaves the sockets real, and gives the disk no latency.
struct Host;

impl Simulator for Host {
    fn channel(&self, endpoint: Endpoint) -> Channel {
        endpoint.connect_lazy()
    }

    fn probe_port(&self, address: String) -> BoxFuture<'static, io::Result<()>> {
        TcpStream::connect(address).map_ok(drop).boxed()
    }

    fn disk_wait(&self) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    fn sync_time(&self) -> Duration {
        Duration::ZERO
    }
}
