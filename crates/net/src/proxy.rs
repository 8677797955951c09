//! Reads the header in which a proxy names its client: HAProxy's PROXY protocol, versions 1 and 2.
//!
//! No byte beyond the header is read, and both the header's length and the time that it takes are bounded.

use std::io;
use std::time::Duration;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::AddressPair;

const TIMEOUT: Duration = Duration::from_secs(5);
/// This many bytes tell the versions apart, and every client sends more before it waits for an answer.
const START_LEN: usize = 5;
const V1_LEN_MAX: usize = 107;
/// The fixed part of a version 2 header, which ends with the length of the rest.
const V2_FIXED_LEN: usize = 16;
/// This leaves room for what proxies append, such as the details of TLS.
const V2_LEN_MAX: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum BadHeader {
    #[error("nothing was sent")]
    Nothing,
    #[error(
        "it begins with \"{}\"; connect through the proxy, or turn proxy_protocol off for this listener",
        .0.escape_ascii()
    )]
    Missing(Vec<u8>),
    #[error("the header is longer than {0} bytes")]
    TooLong(usize),
    #[error("the header is not complete after {TIMEOUT:?}")]
    TooSlow,
    #[error("the header is cut short: {0}")]
    CutShort(#[from] io::Error),
    #[error("the version 1 header is malformed: {0}")]
    V1(#[from] v1::BinaryParseError),
    #[error("the version 2 header is malformed: {0}")]
    V2(#[from] v2::ParseError),
}

/// Returns `None` if the proxy speaks for itself, or knows no address.
pub async fn read_header(stream: &mut (impl AsyncRead + Unpin)) -> Result<Option<AddressPair>, BadHeader> {
    let read = async {
        let mut header = vec![stream.read_u8().await.map_err(|_| BadHeader::Nothing)?];
        read_up_to(stream, &mut header, START_LEN).await?;
        if header == v1::PROTOCOL_PREFIX.as_bytes() {
            read_v1(stream, header).await
        } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
            read_v2(stream, header).await
        } else {
            Err(BadHeader::Missing(header))
        }
    };
    tokio::time::timeout(TIMEOUT, read).await.map_err(|_| BadHeader::TooSlow)?
}

async fn read_v1(stream: &mut (impl AsyncRead + Unpin), mut header: Vec<u8>) -> Result<Option<AddressPair>, BadHeader> {
    while !header.ends_with(b"\n") {
        if header.len() == V1_LEN_MAX {
            return Err(BadHeader::TooLong(V1_LEN_MAX));
        }
        header.push(stream.read_u8().await?);
    }
    Ok(match v1::Header::try_from(&header[..])?.addresses {
        v1::Addresses::Tcp4(addresses) => Some(v4(addresses)),
        v1::Addresses::Tcp6(addresses) => Some(v6(addresses)),
        v1::Addresses::Unknown => None,
    })
}

async fn read_v2(stream: &mut (impl AsyncRead + Unpin), mut header: Vec<u8>) -> Result<Option<AddressPair>, BadHeader> {
    read_up_to(stream, &mut header, V2_FIXED_LEN).await?;
    let len = V2_FIXED_LEN + usize::from(u16::from_be_bytes([header[V2_FIXED_LEN - 2], header[V2_FIXED_LEN - 1]]));
    if len > V2_LEN_MAX {
        return Err(BadHeader::TooLong(V2_LEN_MAX));
    }
    read_up_to(stream, &mut header, len).await?;
    let header = v2::Header::try_from(&header[..])?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => Some(v4(addresses)),
        (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => Some(v6(addresses)),
        _ => None,
    })
}

async fn read_up_to(stream: &mut (impl AsyncRead + Unpin), header: &mut Vec<u8>, len: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(len, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}

fn v4(v2::IPv4 { source_address, source_port, destination_address, destination_port }: v2::IPv4) -> AddressPair {
    AddressPair::new((source_address, source_port), (destination_address, destination_port))
}

fn v6(v2::IPv6 { source_address, source_port, destination_address, destination_port }: v2::IPv6) -> AddressPair {
    AddressPair::new((source_address, source_port), (destination_address, destination_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    const V4: &[u8] = &[192, 0, 2, 1, 192, 0, 2, 2, 0, 7, 0, 9];

    fn binary(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
        [v2::PROTOCOL_PREFIX, &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
    }

    #[tokio::test]
    async fn a_header_gives_the_addresses_and_leaves_what_follows() {
        let with_extension = [V4, &[4, 0, 2, 0, 0]].concat();
        let v6 = [&[0; 15][..], &[1], &[0; 15], &[2], &[0, 7, 0, 9]].concat();
        for (header, expected) in [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 7 9\r\n".to_vec(), Some("192.0.2.1:7 192.0.2.2:9")),
            (b"PROXY TCP6 ::ffff:192.0.2.1 ::2 7 9\r\n".to_vec(), Some("192.0.2.1:7 [::2]:9")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (binary(0x21, 0x11, &with_extension), Some("192.0.2.1:7 192.0.2.2:9")),
            (binary(0x21, 0x21, &v6), Some("[::1]:7 [::2]:9")),
            (binary(0x20, 0x11, V4), None),
            (binary(0x20, 0, &[]), None),
        ] {
            let mut stream = &[&header[..], b"rest"].concat()[..];
            let pair = read_header(&mut stream).await.unwrap().map(|pair| format!("{} {}", pair.peer, pair.local));
            assert_eq!((pair.as_deref(), stream), (expected, &b"rest"[..]));
        }
    }

    #[tokio::test]
    async fn a_bad_header_is_named() {
        for (header, part) in [
            (Vec::new(), "nothing was sent"),
            (b"PRI * HTTP/2.0".to_vec(), "begins with \"PRI *\""),
            (b"PROXY TCP4 192.0.2.1".to_vec(), "cut short"),
            (b"PROXY TCP4 here there 7 9\r\n".to_vec(), "version 1 header is malformed"),
            (b"PROXY \r\xc3\xa9\n".to_vec(), "version 1 header is malformed"),
            ([&b"PROXY"[..], &[b' '; 200]].concat(), "longer than 107"),
            (binary(0x31, 0x11, V4), "version 2 header is malformed"),
            (binary(0x21, 0x21, V4), "version 2 header is malformed"),
            (binary(0x21, 0x11, &[0; 5000]), "longer than 4096"),
        ] {
            let error = read_header(&mut &header[..]).await.unwrap_err().to_string();
            assert!(error.contains(part), "{error}");
        }
    }
}
