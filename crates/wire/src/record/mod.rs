//! Messages as bytes: the record that consumers receive, the batch that producers send, and the id of a stored message.

mod batch;
mod host;
mod message_id;

use std::net::SocketAddr;

use bytes::{BufMut, Bytes, BytesMut};
use bytestring::ByteString;
use ferrymq_model::properties;

pub use batch::{BatchEntry, BatchError};
pub use message_id::{InvalidMessageId, OffsetMessageId};

use crate::Malformed;
use crate::cursor::Cursor;

/// The most that the i16 length of a message's properties can say.
pub const PROPERTIES_BYTES_MAX: usize = i16::MAX as usize;

const MAGIC_V1: u32 = 0xDAA3_20A7;
const MAGIC_V2: u32 = 0xDAA3_20AB;
const TOPIC_V1_BYTES_MAX: usize = i8::MAX as usize;
const BORN_HOST_V6: i32 = 0x10;
const STORE_HOST_V6: i32 = 0x20;
/// The length of a v1 record without its two hosts, body, topic and properties.
const FIXED_BYTES: usize = 75;
const NAME_END: u8 = properties::NAME_END as u8;
const VALUE_END: u8 = properties::VALUE_END as u8;

/// A part of a message that its length prefix cannot describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode {bytes} bytes of {what}: the limit is {bytes_max}")]
pub struct TooLong {
    pub what: &'static str,
    pub bytes: usize,
    pub bytes_max: usize,
}

fn check_length(what: &'static str, bytes: usize, bytes_max: usize) -> Result<(), TooLong> {
    if bytes <= bytes_max { Ok(()) } else { Err(TooLong { what, bytes, bytes_max }) }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("record {index} is malformed: {cause}")]
pub struct RecordError {
    pub index: usize,
    pub cause: Malformed,
}

/// A stored message as a consumer receives it. The body of a pull response is records back to back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub topic: ByteString,
    pub queue_id: i32,
    pub queue_offset: i64,
    /// RocketMQ's commit log offset.
    pub position: i64,
    /// The producer's own number, which means nothing to a broker.
    pub flag: i32,
    /// The two bits that mark IPv6 hosts belong to the codec: encoding sets them and decoding clears them.
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_timestamp: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    /// The position of the half message that this one commits, else 0.
    pub prepared_position: i64,
    /// CRC-32 (IEEE) of `body`. Only the low 31 bits travel.
    pub body_crc: u32,
    pub body: Bytes,
    /// Each property is its name, the byte 1, its value and the byte 2.
    pub properties: Bytes,
}

impl Record {
    pub fn encoded_len(&self) -> usize {
        self.encoded_len_with(&[])
    }

    pub fn encoded_len_with(&self, extra: &[(&str, &str)]) -> usize {
        self.len_given(self.fit(extra).1)
    }

    /// Appends the record to `out`, which is unchanged on an error.
    pub fn encode(&self, out: &mut BytesMut) -> Result<(), TooLong> {
        self.encode_with(out, &[])
    }

    /// Like [`encode`](Self::encode), with `extra` properties after the record's own, which they override.
    ///
    /// Extras are left out from the first that would pass [`PROPERTIES_BYTES_MAX`]: the message matters more.
    pub fn encode_with(&self, out: &mut BytesMut, extra: &[(&str, &str)]) -> Result<(), TooLong> {
        let (extra, properties_bytes) = self.fit(extra);
        let bytes = self.len_given(properties_bytes);
        check_length("topic", self.topic.len(), i16::MAX as usize)?;
        check_length("properties", properties_bytes, PROPERTIES_BYTES_MAX)?;
        check_length("record", bytes, i32::MAX as usize)?;

        let v6_bit = |address, bit| if host::is_v6(address) { bit } else { 0 };
        let host_bits = v6_bit(self.born_host, BORN_HOST_V6) | v6_bit(self.store_host, STORE_HOST_V6);
        out.reserve(bytes);
        out.put_u32(bytes as u32);
        out.put_u32(if self.needs_v2() { MAGIC_V2 } else { MAGIC_V1 });
        out.put_u32(self.body_crc & 0x7FFF_FFFF);
        out.put_i32(self.queue_id);
        out.put_i32(self.flag);
        out.put_i64(self.queue_offset);
        out.put_i64(self.position);
        out.put_i32(self.sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6) | host_bits);
        out.put_i64(self.born_timestamp);
        host::encode(self.born_host, out);
        out.put_i64(self.store_timestamp);
        host::encode(self.store_host, out);
        out.put_i32(self.reconsume_times);
        out.put_i64(self.prepared_position);
        out.put_u32(self.body.len() as u32);
        out.put_slice(&self.body);
        if self.needs_v2() {
            out.put_u16(self.topic.len() as u16);
        } else {
            out.put_u8(self.topic.len() as u8);
        }
        out.put_slice(self.topic.as_bytes());
        out.put_u16(properties_bytes as u16);
        out.put_slice(&self.properties);
        if !extra.is_empty() && self.lacks_last_separator() {
            out.put_u8(VALUE_END);
        }
        for (name, value) in extra {
            out.put_slice(name.as_bytes());
            out.put_u8(NAME_END);
            out.put_slice(value.as_bytes());
            out.put_u8(VALUE_END);
        }
        Ok(())
    }

    /// Decodes records laid back to back. Bodies, topics and properties are slices of `input`.
    pub fn decode_all(input: Bytes) -> Result<Vec<Self>, RecordError> {
        let mut cursor = Cursor::new(&input);
        let mut records = Vec::new();
        while !cursor.is_empty() {
            let index = records.len();
            records.push(Self::decode(&mut cursor, &input).map_err(|cause| RecordError { index, cause })?);
        }
        Ok(records)
    }

    fn decode(cursor: &mut Cursor<'_>, input: &Bytes) -> Result<Self, Malformed> {
        let size = cursor.i32("total size")?;
        let left_before = cursor.remaining_bytes();
        let magic = cursor.i32("magic")?.cast_unsigned();
        if magic != MAGIC_V1 && magic != MAGIC_V2 {
            return Err(Malformed::Impossible { what: "magic", value: magic.into() });
        }
        let body_crc = cursor.i32("body CRC")?.cast_unsigned();
        let queue_id = cursor.i32("queue id")?;
        let flag = cursor.i32("flag")?;
        let queue_offset = cursor.i64("queue offset")?;
        let position = cursor.i64("commit log offset")?;
        let sys_flag = cursor.i32("sysFlag")?;
        let record = Self {
            body_crc,
            queue_id,
            flag,
            queue_offset,
            position,
            sys_flag: sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6),
            born_timestamp: cursor.i64("born timestamp")?,
            born_host: host::decode(cursor, sys_flag & BORN_HOST_V6 != 0)?,
            store_timestamp: cursor.i64("store timestamp")?,
            store_host: host::decode(cursor, sys_flag & STORE_HOST_V6 != 0)?,
            reconsume_times: cursor.i32("reconsume count")?,
            prepared_position: cursor.i64("prepared transaction offset")?,
            body: input.slice_ref(cursor.i32_prefixed("body")?),
            topic: {
                let topic = if magic == MAGIC_V2 { cursor.i16_prefixed("topic") } else { cursor.i8_prefixed("topic") };
                input.slice_ref(topic?).try_into().map_err(|_| Malformed::NotText { what: "topic" })?
            },
            properties: input.slice_ref(cursor.i16_prefixed("property list")?),
        };
        if usize::try_from(size) != Ok(size_of::<i32>() + left_before - cursor.remaining_bytes()) {
            return Err(Malformed::Impossible { what: "total size", value: size.into() });
        }
        Ok(record)
    }

    /// Only Java 5.1 and later read v2, so it is kept for the topics that need it.
    fn needs_v2(&self) -> bool {
        self.topic.len() > TOPIC_V1_BYTES_MAX
    }

    fn lacks_last_separator(&self) -> bool {
        self.properties.last().is_some_and(|&last| last != VALUE_END)
    }

    /// The extras that fit, and the length of the properties with them.
    fn fit<'a>(&self, extra: &'a [(&'a str, &'a str)]) -> (&'a [(&'a str, &'a str)], usize) {
        let mut bytes = self.properties.len();
        for (index, (name, value)) in extra.iter().enumerate() {
            let separators = 2 + usize::from(index == 0 && self.lacks_last_separator());
            let longer = bytes + name.len() + value.len() + separators;
            if longer > PROPERTIES_BYTES_MAX {
                return (&extra[..index], bytes);
            }
            bytes = longer;
        }
        (extra, bytes)
    }

    fn len_given(&self, properties_bytes: usize) -> usize {
        let hosts = host::encoded_len(self.born_host) + host::encoded_len(self.store_host);
        FIXED_BYTES + usize::from(self.needs_v2()) + hosts + self.body.len() + self.topic.len() + properties_bytes
    }
}
