//! One instance of a node: the product's [`Member`], on a runtime of its own that runs only when it is given a turn.

use std::sync::{Arc, OnceLock};

use ferrymq_commitlog::Stepper;
use ferrymq_node::Member;
use ferrymq_raft::{Error, LocalMember, peer_server};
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

pub struct Instance {
    pub parts: Arc<Parts>,
    pub mount: Mount,
    pub log: Option<Stepper>,
    ended: JoinHandle<Result<(), Error>>,
    pub runtime: Runtime,
}

impl Instance {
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
    let mut member = Member::open(Arc::new(mount), dir, raft).await?;
    parts.local.get_or_init(|| member.local.clone());
    let incoming = net::listen().map(Ok::<_, std::io::Error>);
    tokio::spawn(peer_server().add_routes(member.local.routes()).serve_with_incoming(incoming));

    let broker = member.start_broker(options).await?;
    parts.client.get_or_init(|| clients.connect(&broker));
    tokio::select! {
        error = member.failure() => Err(error),
        _ = parts.stop.notified().then(|()| broker.replica.retire()) => member.shut_down(&broker).await,
    }
}
