//! What the product gets in place of sockets and threads.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::Duration;

use ferrymq_commitlog::Stepper;
use ferrymq_raft::{NodeId, Simulator};
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, TryFutureExt};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::{net, os};

thread_local! {
    /// How many milliseconds the disk of the node whose turn it is may take.
    static DISK_MILLIS: Cell<u64> = const { Cell::new(0) };
    static OPENED: RefCell<Option<Stepper>> = const { RefCell::new(None) };
}

pub fn install() {
    ferrymq_raft::simulate(&Host);
    Stepper::take_over(|stepper| OPENED.set(Some(stepper)));
}

/// Does `work` as that node. Returns the stepper of the log that `work` has opened, if it has.
pub fn turn(node: NodeId, disk_millis: u64, work: impl FnOnce()) -> Option<Stepper> {
    DISK_MILLIS.set(disk_millis);
    os::run_as(node, work);
    OPENED.take()
}

struct Host;

impl Simulator for Host {
    fn channel(&self, endpoint: Endpoint) -> Channel {
        let connect = |uri: Uri| net::connect(uri.host().unwrap_or_default().to_owned()).map_ok(TokioIo::new);
        endpoint.connect_with_connector_lazy(tower::service_fn(connect))
    }

    fn probe_port(&self, address: String) -> BoxFuture<'static, io::Result<()>> {
        net::connect(address).map_ok(drop).boxed()
    }

    fn disk_wait(&self) -> BoxFuture<'static, ()> {
        let wait = rand::random_bool(0.3).then(|| Duration::from_millis(rand::random_range(0..=DISK_MILLIS.get())));
        OptionFuture::from(wait.map(tokio::time::sleep)).map(drop).boxed()
    }

    /// The mean of the waits between its syncs.
    fn sync_time(&self) -> Duration {
        Duration::from_millis(DISK_MILLIS.get() / 2)
    }
}
