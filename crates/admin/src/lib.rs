//! The HTTP port: health and status.

mod health;

use std::io;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use crate::health::Status;

/// A client that never finishes its request must not keep the node from stopping.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Answers HTTP requests until `stop` is cancelled. `status` is called once per request.
pub async fn serve(
    listener: TcpListener,
    status: impl Fn() -> Status + Send + Sync + 'static,
    stop: CancellationToken,
) -> io::Result<()> {
    let server = axum::serve(listener, health::routes(status)).with_graceful_shutdown(stop.clone().cancelled_owned());
    let drain_timeout = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        result = server => result,
        () = drain_timeout => Ok(()),
    }
}
