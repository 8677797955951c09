//! One life of a node: the product's parts, wired as the binary wires them, on a runtime of their own.

use std::sync::{Arc, OnceLock};

use ferrymq_broker::Broker;
use ferrymq_commitlog::Stepper;
use ferrymq_raft::{Disk, Error, LocalMember, peer_server, spawn_blocking};
use futures::{FutureExt, StreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, yield_now};

use crate::clients::{Client, Clients};
use crate::disk::Mount;
use crate::net;

/// How many polls a node gets at a time, so that a task which spins cannot stop the clock.
const POLLS_MAX: u32 = 2000;

#[derive(Default)]
pub struct Parts {
    pub local: OnceLock<Arc<LocalMember>>,
    pub client: OnceLock<Client>,
    /// Asks for a planned stop.
    pub stop: Notify,
}

pub struct Life {
    pub parts: Arc<Parts>,
    pub mount: Mount,
    pub log: Option<Stepper>,
    ended: JoinHandle<Result<(), Error>>,
    pub runtime: Runtime,
}

impl Life {
    pub fn begin(mount: Mount, raft: ferrymq_raft::Options, broker: ferrymq_broker::Options, clients: Clients) -> Self {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .event_interval(POLLS_MAX)
            .thread_name_fn(|| panic!("a thread cannot be simulated; use ferrymq_raft::spawn_blocking"))
            .build()
            .expect("a runtime without I/O always builds");
        let parts = Arc::<Parts>::default();
        let ended = runtime.spawn(live(parts.clone(), mount.clone(), raft, broker, clients));
        Self { parts, mount, log: None, ended, runtime }
    }

    /// The first yield runs the tasks that are ready and fires the timers. The second runs what those have woken.
    pub fn run(&self) {
        self.runtime.block_on(async {
            yield_now().await;
            yield_now().await;
        });
    }

    pub fn end(&mut self) -> Option<Result<(), Error>> {
        self.ended.is_finished().then(|| (&mut self.ended).now_or_never()?.ok()).flatten()
    }
}

async fn live(
    parts: Arc<Parts>,
    mount: Mount,
    raft: ferrymq_raft::Options,
    options: ferrymq_broker::Options,
    clients: Clients,
) -> Result<(), Error> {
    let dir = mount.dir().to_owned();
    let open = move || Disk::open(Arc::new(mount), &dir, &raft).map(|disk| LocalMember::new(disk, raft));
    let local = spawn_blocking(open).await.expect("a panic ends the run")?;
    parts.local.get_or_init(|| local.clone());
    let incoming = net::listen().map(Ok::<_, std::io::Error>);
    tokio::spawn(peer_server().add_routes(local.routes()).serve_with_incoming(incoming));

    let running = local.clone();
    let running = tokio::spawn(async move { running.run().await });
    let serve = async {
        let broker = Broker::start(local, options).await?;
        let running = broker.clone();
        let running = tokio::spawn(async move { running.run().await });
        parts.client.get_or_init(|| clients.connect(&broker));
        let stop = async {
            parts.stop.notified().await;
            broker.replica().retire().await
        };
        tokio::select! {
            error = running => Err(error.expect("a panic ends the run")),
            _ = stop => broker.replica().shut_down().await,
        }
    };
    tokio::select! {
        error = running => Err(error.expect("a panic ends the run")),
        ended = serve => ended,
    }
}
