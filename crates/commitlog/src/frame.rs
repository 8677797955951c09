//! A frame, which is one record as it lies in a segment: a header, the data, the meta bytes, and padding.

use bytes::{Buf, BufMut, Bytes};

pub(crate) const HEADER_LEN: usize = 32;
/// Frames start at multiples of this, so that recovery can find the ones behind a hole.
pub(crate) const ALIGNMENT: usize = 8;
/// The meta length of a mark, which is a frame that holds no record and only says how far the log is synced.
const MARK: u32 = u32::MAX;
const PIECE_LEN: usize = 16 << 10;

/// What the log stores at one index. It has two parts so that a writer can label data without copying it, and so
/// that an offset into the data means the same whatever the label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub meta: Bytes,
    pub data: Bytes,
}

impl Record {
    /// The most that both parts may hold together.
    pub const MAX_LEN: usize = 64 << 20;

    /// The bytes that the record takes in a segment.
    pub fn stored_len(&self) -> usize {
        stored_len(self.meta.len() + self.data.len())
    }

    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.data);
        hasher.update(&self.meta);
        hasher.finalize()
    }
}

fn stored_len(payload_len: usize) -> usize {
    (HEADER_LEN + payload_len).next_multiple_of(ALIGNMENT)
}

/// A segment's random seed for header checksums. Without it, a message body could pose as a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Salt(pub u32);

impl Salt {
    pub fn checksum(self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(bytes);
        hasher.finalize()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    meta_len: u32,
    data_len: u32,
    payload_crc: u32,
    pub index: u64,
    /// Every record below this index was durable before this frame was written.
    pub synced_end: u64,
}

impl Header {
    pub fn mark(synced_end: u64) -> Self {
        Self { meta_len: MARK, data_len: 0, payload_crc: 0, index: synced_end, synced_end }
    }

    pub fn is_mark(&self) -> bool {
        self.meta_len == MARK
    }

    pub fn payload_len(&self) -> usize {
        if self.is_mark() { 0 } else { self.meta_len as usize + self.data_len as usize }
    }

    pub fn stored_len(&self) -> usize {
        stored_len(self.payload_len())
    }

    pub fn encode(&self, salt: Salt) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        let (crc, rest) = bytes.split_at_mut(4);
        let mut fields = &mut *rest;
        fields.put_u32_le(self.meta_len);
        fields.put_u32_le(self.data_len);
        fields.put_u32_le(self.payload_crc);
        fields.put_u64_le(self.index);
        fields.put_u64_le(self.synced_end);
        crc.copy_from_slice(&salt.checksum(rest).to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if a whole and valid one is there.
    pub fn decode(bytes: &[u8], salt: Salt) -> Option<Self> {
        let mut bytes = bytes.get(..HEADER_LEN).filter(|bytes| **bytes != [0; HEADER_LEN])?;
        if bytes.get_u32_le() != salt.checksum(bytes) {
            return None;
        }
        let header = Self {
            meta_len: bytes.get_u32_le(),
            data_len: bytes.get_u32_le(),
            payload_crc: bytes.get_u32_le(),
            index: bytes.get_u64_le(),
            synced_end: bytes.get_u64_le(),
        };
        (header.payload_len() <= Record::MAX_LEN && header.synced_end <= header.index).then_some(header)
    }

    pub fn describes(&self, index: u64, record: &Record) -> bool {
        let own = (self.index, self.meta_len as usize, self.data_len as usize, self.payload_crc);
        own == (index, record.meta.len(), record.data.len(), record.checksum())
    }

    /// The record at `index`, if that is what this header and the bytes after it hold.
    pub fn record(&self, index: u64, following: &Bytes) -> Option<Record> {
        let payload = following.get(..self.payload_len())?;
        if self.is_mark() || self.index != index || crc32fast::hash(payload) != self.payload_crc {
            return None;
        }
        let split = self.data_len as usize;
        Some(Record { data: following.slice(..split), meta: following.slice(split..payload.len()) })
    }
}

/// Writes the record's frame over all of `out`, which must have the record's stored length.
pub(crate) fn encode(record: &Record, index: u64, synced_end: u64, salt: Salt, out: &mut [u8]) {
    let ((head, mut rest), mut hasher) = (out.split_at_mut(HEADER_LEN), crc32fast::Hasher::new());
    // Each piece is summed while the copy has it in the processor's cache.
    for piece in record.data.chunks(PIECE_LEN).chain([&record.meta[..]]) {
        rest.put_slice(piece);
        hasher.update(piece);
    }
    rest.fill(0);
    let (meta_len, data_len) = (record.meta.len() as u32, record.data.len() as u32);
    let header = Header { meta_len, data_len, payload_crc: hasher.finalize(), index, synced_end };
    head.copy_from_slice(&header.encode(salt));
}
