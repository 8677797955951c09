//! A message, and the form in which the log holds it.
//!
//! That form is a stored format. It has checksums of its own, so a message can be read and checked apart from its
//! entry.

use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut, Bytes};
use bytestring::ByteString;

use crate::limits::{self, BODY_LEN_MAX, OverLimit, PROPERTIES_LEN_MAX};
use crate::{Position, Properties};

/// The length of the fixed fields: two checksums, two flags, birth time, retry count, half, address length, port, and
/// the properties' length.
const FIXED_LEN: usize = 4 + 4 + 4 + 4 + 8 + 4 + 8 + 1 + 2 + 2;
const HEAD_LEN_MAX: usize = FIXED_LEN + 16;

/// What a producer sent. Topic, queue, offset, position and store time are known to the index instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The producer's own number.
    pub flag: i32,
    /// RocketMQ's `sysFlag`, which says how the body is compressed.
    pub sys_flag: i32,
    /// When it was sent, by the producer's clock.
    pub born_millis: i64,
    pub born_host: SocketAddr,
    /// How many times a consumer has sent it back.
    pub retries: u32,
    /// The half message that it commits.
    pub half: Option<Position>,
    pub properties: Properties,
    pub body: Body,
}

/// Bytes with their CRC-32, which is computed once and travels on to consumers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Body {
    bytes: Bytes,
    crc: u32,
}

impl Body {
    pub fn new(bytes: Bytes) -> Self {
        Self { crc: crc32fast::hash(&bytes), bytes }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn crc(&self) -> u32 {
        self.crc
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored message does not match its checksum")]
pub struct DamagedMessage;

impl Message {
    /// The bit of `sys_flag` that a remoting producer sets on a body that it has compressed.
    pub const COMPRESSED: i32 = 0x1;
    /// The bit `COMPRESSED` and the bits that name the format.
    pub const COMPRESSION: i32 = Self::COMPRESSED | 0x700;

    pub fn check_limits(&self) -> Result<(), OverLimit> {
        limits::check("the body's length in bytes", self.body.bytes.len(), BODY_LEN_MAX)?;
        limits::check("the properties' length in bytes", self.properties.text().len(), PROPERTIES_LEN_MAX)
    }

    pub fn stored_len(&self) -> usize {
        let address_len = if self.born_host.is_ipv4() { 4 } else { 16 };
        FIXED_LEN + address_len + self.properties.text().len() + self.body.bytes.len()
    }

    /// Writes the stored form.
    ///
    /// # Panics
    ///
    /// If the properties take more than twice their limit.
    pub fn store(&self, out: &mut impl BufMut) {
        let properties = self.properties.text().as_bytes();
        let mut buffer = [0; HEAD_LEN_MAX];
        let mut head = &mut buffer[..];
        head.put_u32_le(self.body.crc);
        head.put_i32_le(self.flag);
        head.put_i32_le(self.sys_flag);
        head.put_i64_le(self.born_millis);
        head.put_u32_le(self.retries);
        head.put_u64_le(self.half.map_or(0, |position| position.0));
        let mut put_address = |octets: &[u8]| {
            head.put_u8(octets.len() as u8);
            head.put_slice(octets);
        };
        match self.born_host.ip() {
            IpAddr::V4(address) => put_address(&address.octets()),
            IpAddr::V6(address) => put_address(&address.octets()),
        }
        head.put_u16_le(self.born_host.port());
        head.put_u16_le(properties.len().try_into().expect("the limit on properties was checked"));
        let head_len = HEAD_LEN_MAX - head.len();

        let mut crc = crc32fast::Hasher::new();
        crc.update(&buffer[..head_len]);
        crc.update(properties);
        out.put_u32_le(crc.finalize());
        out.put_slice(&buffer[..head_len]);
        out.put_slice(properties);
        out.put_slice(&self.body.bytes);
    }

    /// Reads and checks the stored form. The body and the properties are slices of `stored`, not copies.
    pub fn load(stored: Bytes) -> Result<Self, DamagedMessage> {
        Self::parse(stored).ok_or(DamagedMessage)
    }

    fn parse(stored: Bytes) -> Option<Self> {
        let mut rest = &stored[..];
        let (crc, body_crc) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
        let (flag, sys_flag) = (rest.try_get_i32_le().ok()?, rest.try_get_i32_le().ok()?);
        let (born_millis, retries) = (rest.try_get_i64_le().ok()?, rest.try_get_u32_le().ok()?);
        let half = Some(Position(rest.try_get_u64_le().ok()?)).filter(|position| position.0 != 0);
        let address = match rest.try_get_u8().ok()? {
            4 => IpAddr::V4(rest.try_get_u32().ok()?.into()),
            _ => IpAddr::V6(rest.try_get_u128().ok()?.into()),
        };
        let born_host = SocketAddr::new(address, rest.try_get_u16_le().ok()?);
        let properties_len = rest.try_get_u16_le().ok()?;
        let (properties, body) = rest.split_at_checked(properties_len.into())?;

        let body = Body::new(stored.slice_ref(body));
        let is_whole = body.crc == body_crc && crc32fast::hash(&stored[4..stored.len() - body.bytes.len()]) == crc;
        let properties = Properties::new(ByteString::try_from(stored.slice_ref(properties)).ok()?);
        is_whole.then_some(Self { flag, sys_flag, born_millis, born_host, retries, half, properties, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(born_host: &str) -> Message {
        Message {
            flag: -1,
            sys_flag: 0x301,
            born_millis: 1_800_000_000_000,
            born_host: born_host.parse().unwrap(),
            retries: 2,
            half: Some(Position(7)),
            properties: Properties::from_iter([("TAGS", "é")]),
            body: Body::new("invoice".into()),
        }
    }

    #[test]
    fn a_stored_message_loads_only_if_every_bit_is_right() {
        for message in [sample("10.0.0.1:5000"), sample("[2001:db8::1]:65535")] {
            let mut stored = Vec::new();
            message.store(&mut stored);
            assert_eq!(stored.len(), message.stored_len());
            assert_eq!(Message::load(stored.clone().into()), Ok(message));
            for bit in 0..stored.len() * 8 {
                let mut flipped = stored.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(Message::load(flipped.into()), Err(DamagedMessage), "bit {bit}");
            }
            for len in 0..stored.len() {
                assert_eq!(Message::load(stored[..len].to_vec().into()), Err(DamagedMessage), "{len} bytes");
            }
        }
    }
}
