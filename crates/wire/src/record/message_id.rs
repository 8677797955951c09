//! RocketMQ's `offsetMsgId`, which is a store host and a position in hex.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use bytes::BufMut;

use super::host;
use crate::cursor::Cursor;

const V4_BYTES: usize = 16;
const V6_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message id is 32 or 56 hex digits that hold an address, a port and a commit log offset")]
pub struct InvalidMessageId;

/// Where a message is stored. It displays as, and parses from, the hex form that clients know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetMessageId {
    pub store_host: SocketAddr,
    pub position: i64,
}

impl fmt::Display for OffsetMessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEX: &[u8; 16] = b"0123456789ABCDEF";
        let mut raw = [0; V6_BYTES];
        let mut unwritten = &mut raw[..];
        host::encode(self.store_host, &mut unwritten);
        unwritten.put_i64(self.position);
        let bytes = V6_BYTES - unwritten.len();

        // Every send's response has one, so this avoids a trip through the formatter per byte.
        let digits = raw.map(|byte| [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
        formatter.write_str(str::from_utf8(digits[..bytes].as_flattened()).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for OffsetMessageId {
    type Err = InvalidMessageId;

    fn from_str(text: &str) -> Result<Self, InvalidMessageId> {
        if text.len() != 2 * V4_BYTES && text.len() != 2 * V6_BYTES {
            return Err(InvalidMessageId);
        }
        let mut raw = [0; V6_BYTES];
        for (index, digit) in text.bytes().enumerate() {
            let digit = char::from(digit).to_digit(16).ok_or(InvalidMessageId)?;
            raw[index / 2] = raw[index / 2] << 4 | digit as u8;
        }
        let mut cursor = Cursor::new(&raw);
        let store_host = host::decode(&mut cursor, text.len() == 2 * V6_BYTES).map_err(|_| InvalidMessageId)?;
        let position = cursor.i64("commit log offset").map_err(|_| InvalidMessageId)?;
        Ok(Self { store_host, position })
    }
}
