//! A network that behaves like TCP: a connection delivers its bytes in order, late or never, until it is reset.

mod socket;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::Duration;

use ferrymq_raft::NodeId;
use futures::channel::mpsc;
use tokio::time::sleep;

pub use self::socket::Socket;
use self::socket::{End, Packet};
use crate::os;

const SYN_PAUSE: Duration = Duration::from_millis(200);

/// From one node to another. The times are those at which each fault ends.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub cut_until: u64,
    pub slow_until: u64,
    pub slow_millis: u64,
    pub narrow_until: u64,
    /// The bytes a second that a narrow link carries, for all of its connections together.
    pub narrow_rate: u64,
    /// When the packets that queue on it will have left.
    busy_until: u64,
}

impl Link {
    /// When a packet leaves that is sent now.
    fn enqueue(&mut self, len: usize) -> u64 {
        let now = os::now();
        if self.narrow_until <= now {
            return now;
        }
        self.busy_until = (self.busy_until.max(now) + 1000 * len as u64 / self.narrow_rate).min(self.narrow_until);
        self.busy_until
    }
}

#[derive(Default)]
pub struct Net {
    /// The most that a packet takes on a sound link.
    pub latency_millis: u64,
    links: BTreeMap<(NodeId, NodeId), Link>,
    /// The two ends of a connection differ in the last bit of their numbers.
    ends: BTreeMap<u64, End>,
    /// The ends that have packets on their way.
    sending: BTreeSet<u64>,
    connections: u64,
    listeners: BTreeMap<NodeId, mpsc::UnboundedSender<Socket>>,
    /// The nodes without power, which neither answer nor refuse.
    powerless: BTreeSet<NodeId>,
}

thread_local!(static NET: RefCell<Net> = RefCell::default());

pub fn with<T>(work: impl FnOnce(&mut Net) -> T) -> T {
    NET.with_borrow_mut(work)
}

pub fn address(node: NodeId) -> String {
    format!("node-{node}:10912")
}

/// The connections that reach the current node, until the result is dropped.
pub fn listen() -> mpsc::UnboundedReceiver<Socket> {
    let (sender, accepted) = mpsc::unbounded();
    with(|net| net.listeners.insert(os::current_node(), sender));
    accepted
}

pub async fn connect(address: String) -> io::Result<Socket> {
    let name = address.split(':').next().and_then(|name| name.strip_prefix("node-"));
    let (from, to) = (os::current_node(), name.and_then(|id| id.parse().ok()).ok_or(ErrorKind::HostUnreachable)?);
    sleep(Duration::from_millis(with(|net| net.trip(from, to) + net.trip(to, from)))).await;
    while !with(|net| net.carries(from, to) && net.carries(to, from)) {
        sleep(SYN_PAUSE).await;
    }
    let listener = with(|net| net.listeners.get(&to).filter(|listener| !listener.is_closed()).cloned());
    let listener = listener.ok_or(ErrorKind::ConnectionRefused)?;
    let number = with(|net| {
        net.connections += 1;
        let number = 2 * net.connections;
        net.ends.extend([(number, End::new(from, to)), (number + 1, End::new(to, from))]);
        number
    });
    listener.unbounded_send(Socket(number + 1)).expect("the listener is open");
    Ok(Socket(number))
}

impl Net {
    pub fn link(&mut self, from: NodeId, to: NodeId) -> &mut Link {
        self.links.entry((from, to)).or_default()
    }

    pub fn heal(&mut self) {
        self.links.clear();
    }

    /// Without power a node's connections end in silence.
    pub fn cut_power(&mut self, node: NodeId) {
        self.powerless.insert(node);
        self.ends.retain(|_, end| end.node != node);
    }

    pub fn restore_power(&mut self, node: NodeId) {
        self.powerless.remove(&node);
    }

    /// Resets some of the node's connections, with what is on its way in them. Returns whether there were any.
    pub fn reset(&mut self, node: NodeId, mut is_hit: impl FnMut() -> bool) -> bool {
        let hit = self.ends.iter().filter(|(_, end)| end.node == node && is_hit());
        let numbers = Vec::from_iter(hit.flat_map(|(&number, _)| [number, number ^ 1]));
        numbers.iter().for_each(|number| self.ends.get_mut(number).into_iter().for_each(End::reset));
        !numbers.is_empty()
    }

    /// Hands over the packets whose time has come.
    pub fn deliver(&mut self) {
        for number in std::mem::take(&mut self.sending) {
            while let Some(packet) = self.next_packet(number) {
                match self.ends.get_mut(&(number ^ 1)).filter(|other| !other.is_closed) {
                    Some(other) => other.receive(packet),
                    None => self.ends.get_mut(&number).into_iter().for_each(End::reset),
                }
            }
            match self.ends.get(&number) {
                Some(end) if !end.outgoing.is_empty() => _ = self.sending.insert(number),
                Some(end) if end.is_closed => _ = self.ends.remove(&number),
                _ => {}
            }
        }
    }

    fn next_packet(&mut self, number: u64) -> Option<Packet> {
        self.ends.get(&number).filter(|end| self.carries(end.node, end.peer))?;
        Some(self.ends.get_mut(&number)?.outgoing.pop_front_if(|(due, _)| *due <= os::now())?.1)
    }

    /// Returns whether the connection is still there.
    fn send(&mut self, number: u64, packet: Packet) -> bool {
        let Some((from, to)) = self.ends.get(&number).map(|end| (end.node, end.peer)) else { return false };
        let due = self.link(from, to).enqueue(packet.len()) + self.trip(from, to);
        self.sending.insert(number);
        self.ends.get_mut(&number).is_some_and(|end| end.send(due, packet))
    }

    fn carries(&self, from: NodeId, to: NodeId) -> bool {
        !self.powerless.contains(&to) && self.links.get(&(from, to)).is_none_or(|link| link.cut_until <= os::now())
    }

    fn trip(&self, from: NodeId, to: NodeId) -> u64 {
        let slow = self.links.get(&(from, to)).filter(|link| link.slow_until > os::now());
        rand::random_range(0..=slow.map_or(self.latency_millis, |link| link.slow_millis))
    }
}
