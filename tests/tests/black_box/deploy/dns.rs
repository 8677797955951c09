//! Docker's DNS server, as far as HAProxy needs it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

const HEADER_LEN: usize = 12;
/// The end of a name, the type A and the class IN.
const ADDRESS_QUESTION: [u8; 5] = [0, 0, 1, 0, 1];

/// Knows names of one label. Stops on drop.
pub struct Dns {
    pub address: SocketAddr,
    names: Arc<Mutex<BTreeMap<Vec<u8>, Ipv4Addr>>>,
}

impl Dns {
    pub fn start(ip: Ipv4Addr) -> Self {
        let socket = UdpSocket::bind((ip, 0)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let dns = Self { address: socket.local_addr().unwrap(), names: Arc::default() };
        let names = Arc::downgrade(&dns.names);
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Some(names) = names.upgrade() {
                if let Ok((_, client)) = socket.recv_from(&mut query) {
                    let _ = socket.send_to(&answer(&query, &names.lock()), client);
                }
            }
        });
        dns
    }

    pub fn set(&self, name: &str, ip: Ipv4Addr) {
        self.names.lock().insert(name.into(), ip);
    }
}

fn answer(query: &[u8], names: &BTreeMap<Vec<u8>, Ipv4Addr>) -> Vec<u8> {
    let name_end = HEADER_LEN + 1 + usize::from(query[HEADER_LEN]);
    let question = &query[HEADER_LEN..name_end + ADDRESS_QUESTION.len()];
    let ip = names.get(&query[HEADER_LEN + 1..name_end]).filter(|_| question.ends_with(&ADDRESS_QUESTION));
    let header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, ip.is_some().into(), 0, 0, 0, 0];
    // The question again, a time to live of 1 s, and the four bytes.
    let record = ip.map(|ip| [question, &[0, 0, 0, 1, 0, 4], &ip.octets()].concat());
    [&header, question, &record.unwrap_or_default()].concat()
}
