//! Binds a configured port, and names the setting to change when that fails.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use anyhow::anyhow;
use tokio::net::{TcpListener, TcpSocket};

use super::Settings;

/// After a failover every client reconnects at once.
const BACKLOG: u32 = 4096;

impl Settings {
    /// Listens on one of `self.ports`, at `self.listen`.
    pub fn bind(&self, port: u16) -> anyhow::Result<TcpListener> {
        let address = SocketAddr::new(self.listen, port);
        let key = self.ports.all().into_iter().find(|(_, known)| *known == port).map_or("KEY", |(key, _)| key);
        listen(address).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => format!(
                    "port {port} is in use; stop the process that has it, or pass --set {key}=PORT or another --listen"
                ),
                ErrorKind::AddrNotAvailable if cfg!(target_os = "macos") && self.listen.is_loopback() => {
                    format!("this machine lacks that address; run `sudo ifconfig lo0 alias {}`", self.listen)
                }
                ErrorKind::AddrNotAvailable => {
                    "this machine lacks that address; pass one of its own to --listen".into()
                }
                ErrorKind::PermissionDenied => format!("{error}; pass --set {key}=PORT with a port above 1023"),
                _ => error.to_string(),
            };
            anyhow!("cannot listen on {address}: {cause}")
        })
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted node must not wait for its old connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
