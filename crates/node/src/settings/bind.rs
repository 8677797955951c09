//! Binds a configured port, and names the setting to change when that fails.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use anyhow::anyhow;
use tokio::net::{TcpListener, TcpSocket};

use super::{Listener, Settings};

/// After a failover every client reconnects at once.
const BACKLOG: u32 = 4096;

impl Settings {
    /// Listens on one of `self.ports`, at `self.listen`.
    pub fn bind(&self, port: u16) -> anyhow::Result<TcpListener> {
        let key = self.ports.all().into_iter().find(|(_, known)| *known == port).map_or("KEY", |(key, _)| key);
        bind((self.listen, "--listen"), (port, key))
    }
}

impl Listener {
    /// Listens on one of `self.ports`, at `self.listen`.
    pub fn bind(&self, port: u16) -> anyhow::Result<TcpListener> {
        let key = self.all_ports().into_iter().find(|(_, known)| *known == port).map_or("KEY".into(), |(key, _)| key);
        let ip_key = self.key("listen");
        bind((self.listen, if ip_key == "listen" { "--listen" } else { &ip_key }), (port, &key))
    }
}

fn bind((ip, ip_key): (IpAddr, &str), (port, key): (u16, &str)) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(ip, port);
    listen(address).map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => format!(
                "port {port} is in use; stop the process that has it, or pass --set {key}=PORT or another {ip_key}"
            ),
            ErrorKind::AddrNotAvailable if cfg!(target_os = "macos") && ip.is_loopback() => {
                format!("this machine lacks that address; run `sudo ifconfig lo0 alias {ip}`")
            }
            ErrorKind::AddrNotAvailable => format!("this machine lacks that address; pass one of its own to {ip_key}"),
            ErrorKind::PermissionDenied => format!("{error}; pass --set {key}=PORT with a port above 1023"),
            _ => error.to_string(),
        };
        anyhow!("cannot listen on {address}: {cause}")
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted node must not wait for its old connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
