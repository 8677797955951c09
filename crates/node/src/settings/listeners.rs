//! The sides from which clients reach a node. The default listener's keys are at the top level, and those of any
//! other are under `listeners.NAME`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::ensure;
use ferrymq_control::DEFAULT_LISTENER;

use super::Ports;
use super::address::{HOST, IP};
use super::keys::{listener_in, listener_key};
use super::kinds::{Bool, PORT, Time};
use super::reader::Reader;

const LISTENERS_MAX: usize = 16;
/// A load balancer that probes each second needs two probes to notice that a node is stopping.
const BALANCER_DELAY: Duration = Duration::from_secs(2);
/// Stock clients ask for their routes every 30 s.
pub const ROUTE_DELAY: Duration = Duration::from_secs(32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub listen: IpAddr,
    pub advertise: String,
    pub group_address: Option<String>,
    pub ports: BoundPorts,
    pub advertised_ports: RoutedPorts,
    pub group_ports: RoutedPorts,
    pub proxy_protocol: bool,
    pub drain_delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundPorts {
    pub name: u16,
    pub broker: u16,
    pub vip: u16,
    pub grpc: u16,
}

/// The ports that routes name. Clients are given the name port, and work out the VIP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoutedPorts {
    pub broker: u16,
    pub grpc: u16,
}

impl Listener {
    /// The key of one of its settings.
    pub fn key(&self, setting: &str) -> String {
        listener_key(&self.name, setting)
    }

    /// Each port that it binds, with the key that sets it.
    pub fn all_ports(&self) -> [(String, u16); 4] {
        let BoundPorts { name, broker, vip, grpc } = self.ports;
        [("ports.name", name), ("ports.broker", broker), ("ports.vip", vip), ("ports.grpc", grpc)]
            .map(|(setting, port)| (self.key(setting), port))
    }
}

/// A listener's `listen`, `advertise` and `group_address`.
type Hosts = (IpAddr, String, Option<String>);

/// Completes the default listener, whose addresses and ports have been read, and reads each one that a source names.
pub(super) fn read(reader: &mut Reader, hosts: Hosts, ports: Ports) -> anyhow::Result<Vec<Listener>> {
    let Ports { name, broker, vip, grpc, .. } = ports;
    let default = complete(reader, DEFAULT_LISTENER, hosts, BoundPorts { name, broker, vip, grpc })?;
    let names = BTreeSet::from_iter(reader.given.iter().filter_map(|it| listener_in(&it.key, '.')).map(str::to_owned));
    ensure!(names.len() < LISTENERS_MAX, "there are {} listeners; the most is {LISTENERS_MAX}", names.len() + 1);
    let named = names.iter().map(|name| read_named(reader, name, &default));
    [Ok(default.clone())].into_iter().chain(named).collect()
}

pub(super) fn read_named(reader: &mut Reader, name: &str, default: &Listener) -> anyhow::Result<Listener> {
    let key = |setting| listener_key(name, setting);
    let listen = reader.derive(&key("listen"), IP, ("`listen`", default.listen))?.help(
        "The address that a further listener binds. Setting any key under `listeners.NAME` creates that listener; see \
         [networking](networking.md).",
    );
    let advertise = reader
        .derive(&key("advertise"), HOST, ("its `listen`", listen.to_string()))?
        .help("The host at which the clients of this listener reach this node.");
    let group_address = reader
        .optional(&key("group_address"), &HOST)?
        .help("The group address that the clients of this listener are given.");
    let name_port = reader
        .derive(&key("ports.name"), PORT, ("`ports.name`", default.ports.name))?
        .help("The listener's port for name requests.");
    let broker = reader
        .derive(&key("ports.broker"), PORT, ("`ports.broker`", default.ports.broker))?
        .help("The listener's port for broker requests.");
    let vip = reader
        .derive(&key("ports.vip"), PORT, ("its `ports.broker` - 2", broker.saturating_sub(2)))?
        .help("The listener's port for the VIP channel.");
    let grpc = reader
        .derive(&key("ports.grpc"), PORT, ("`ports.grpc`", default.ports.grpc))?
        .help("The listener's port for the gRPC SDKs.");
    let ports = BoundPorts { name: name_port, broker, vip, grpc };
    complete(reader, name, (listen, advertise, group_address), ports)
}

/// Reads the settings that are alike for every listener.
fn complete(reader: &mut Reader, name: &str, hosts: Hosts, ports: BoundPorts) -> anyhow::Result<Listener> {
    let (listen, advertise, group_address) = hosts;
    let key = |setting| listener_key(name, setting);

    let advertised_ports = RoutedPorts {
        broker: reader
            .derive(&key("advertised_ports.broker"), PORT, ("the listener's `ports.broker`", ports.broker))?
            .help("The broker port that routes name, where a port mapper changes it."),
        grpc: reader
            .derive(&key("advertised_ports.grpc"), PORT, ("the listener's `ports.grpc`", ports.grpc))?
            .help("The gRPC port that routes name, where a port mapper changes it."),
    };
    let group_ports = RoutedPorts {
        broker: reader
            .derive(&key("group_ports.broker"), PORT, ("the advertised one", advertised_ports.broker))?
            .help("The broker port of the group address."),
        grpc: reader
            .derive(&key("group_ports.grpc"), PORT, ("the advertised one", advertised_ports.grpc))?
            .help("The gRPC port of the group address."),
    };
    let proxy_protocol = reader.get(&key("proxy_protocol"), Bool, "false")?.help(
        "Require a PROXY header, version 1 or 2, on each of the listener's ports, and take the client's address from it.",
    );
    let delay = if group_address.is_some() { BALANCER_DELAY } else { ROUTE_DELAY };
    let delay_rule = ("`2s` with a group address, else `32s`", delay);
    let drain_delay = reader.derive(&key("drain_delay"), Time("0s", "1h"), delay_rule)?.help(
        "How long a stopping node serves the listener's clients as usual, so that the load balancer or their next \
         route can lead them elsewhere.",
    );
    let name = name.to_owned();
    Ok(Listener {
        name,
        listen,
        advertise,
        group_address,
        ports,
        advertised_ports,
        group_ports,
        proxy_protocol,
        drain_delay,
    })
}
