//! A host as records and message ids hold it: 4 or 16 bytes of address, then an i32 port.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use crate::Malformed;
use crate::cursor::Cursor;

/// An IPv4 peer of a dual-stack listener counts as IPv4, which every client can read.
pub fn is_v6(host: SocketAddr) -> bool {
    host.ip().to_canonical().is_ipv6()
}

pub fn encoded_len(host: SocketAddr) -> usize {
    if is_v6(host) { 20 } else { 8 }
}

pub fn encode(host: SocketAddr, out: &mut impl BufMut) {
    match host.ip().to_canonical() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_i32(host.port().into());
}

pub fn decode(cursor: &mut Cursor<'_>, is_v6: bool) -> Result<SocketAddr, Malformed> {
    let ip: IpAddr = if is_v6 { cursor.array::<16>("address")?.into() } else { cursor.array::<4>("address")?.into() };
    let port = cursor.i32("port")?;
    let port = port.try_into().map_err(|_| Malformed::Impossible { what: "port", value: port.into() })?;
    Ok(SocketAddr::new(ip, port))
}
