//! The store host, which is the address inside records and message ids.
//!
//! Clients dial it, and its format holds only an IP address, so a configured host name is resolved in the background.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::RwLock;

const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct StoreHost {
    address: String,
    resolved: RwLock<Option<SocketAddr>>,
}

impl StoreHost {
    pub fn new(address: &str) -> Self {
        Self { address: address.to_owned(), resolved: RwLock::new(address.parse().ok()) }
    }

    /// Until a host name has resolved, this returns `local`, the address at which the client came in.
    pub fn for_client(&self, local: SocketAddr) -> SocketAddr {
        self.resolved.read().unwrap_or(local)
    }

    /// Resolves a host name again and again, since a Kubernetes Service may appear after its pods, and may move.
    pub async fn keep_resolving(&self) -> Infallible {
        while self.address.parse::<SocketAddr>().is_err() {
            match tokio::net::lookup_host(&self.address).await {
                // Every node takes the least address, so that they all agree.
                Ok(addresses) => *self.resolved.write() = addresses.min(),
                Err(cause) => tracing::debug!(address = self.address, %cause, "cannot resolve the store host"),
            }
            let interval = if self.resolved.read().is_some() { RESOLVE_INTERVAL } else { RETRY_INTERVAL };
            tokio::time::sleep(interval).await;
        }
        std::future::pending().await
    }
}
