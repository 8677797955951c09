//! The body of a batch send, which is entries laid back to back. Decoding bounds their number, and copies nothing.

use bytes::{BufMut, Bytes, BytesMut};
use ferrymq_model::limits::BATCH_MESSAGES_MAX;

use super::{PROPERTIES_BYTES_MAX, TooLong, check_length};
use crate::Malformed;
use crate::cursor::Cursor;

/// The bytes of an entry's size, magic, CRC, flag and two lengths.
const FIXED_BYTES: usize = 22;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch has no entries")]
    Empty,
    #[error("the batch has more entries than the limit of {BATCH_MESSAGES_MAX}")]
    TooMany,
    #[error("entry {index} of the batch is malformed: {cause}")]
    Entry { index: usize, cause: Malformed },
}

/// One message of a batch. Topic, queue and times are in the request's header, shared by all entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchEntry {
    pub flag: i32,
    pub body: Bytes,
    pub properties: Bytes,
}

impl BatchEntry {
    /// Appends the entry to `out`, which is unchanged on an error.
    pub fn encode(&self, out: &mut BytesMut) -> Result<(), TooLong> {
        let bytes = FIXED_BYTES + self.body.len() + self.properties.len();
        check_length("properties", self.properties.len(), PROPERTIES_BYTES_MAX)?;
        check_length("batch entry", bytes, i32::MAX as usize)?;
        out.reserve(bytes);
        out.put_u32(bytes as u32);
        // Clients leave the magic and the CRC at zero.
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(&self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(&self.properties);
        Ok(())
    }

    /// Decodes a whole batch. Bodies and properties are slices of `input`.
    pub fn decode_all(input: Bytes) -> Result<Vec<Self>, BatchError> {
        let mut cursor = Cursor::new(&input);
        let mut entries = Vec::new();
        while !cursor.is_empty() {
            let index = entries.len();
            if index == BATCH_MESSAGES_MAX {
                return Err(BatchError::TooMany);
            }
            entries.push(Self::decode(&mut cursor, &input).map_err(|cause| BatchError::Entry { index, cause })?);
        }
        if entries.is_empty() { Err(BatchError::Empty) } else { Ok(entries) }
    }

    fn decode(cursor: &mut Cursor<'_>, input: &Bytes) -> Result<Self, Malformed> {
        // The lengths further on decide where the entry ends, so a client that miscounts the size still works.
        cursor.array::<12>("entry header")?;
        Ok(Self {
            flag: cursor.i32("flag")?,
            body: input.slice_ref(cursor.i32_prefixed("body")?),
            properties: input.slice_ref(cursor.i16_prefixed("property list")?),
        })
    }
}
