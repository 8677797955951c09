//! Encodes and decodes frames.
//!
//! A frame is an i32 count of all that follows, a format byte, a u24 header length, the header and the body. Decoding
//! gives the same frames however the input is split, and never copies a body.

mod binary;
mod json;
mod scanner;

use bytes::{Buf, BufMut, BytesMut};

use crate::{Frame, HeaderFormat, Malformed};

/// The largest frame that Java accepts, its length prefix included.
pub const FRAME_BYTES_MAX: usize = 16 << 20;

/// Real headers have a few dozen fields. The limit keeps look-ups short and the index smaller than the text.
const FIELDS_MAX: usize = 1024;
const LENGTH_BYTES: usize = 4;
const PREFIX_BYTES: usize = 8;

/// Bytes that are not a frame. Nothing after them can be trusted either.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the peer sent a TLS hello, on a connection that speaks plain text")]
    TlsHello,
    #[error("a frame announces {bytes} bytes, over the limit of {FRAME_BYTES_MAX}")]
    TooLarge { bytes: u64 },
    #[error("a frame announces {bytes} bytes, too few to hold its header")]
    TooShort { bytes: usize },
    #[error("header format {0} is neither JSON (0) nor binary (1)")]
    UnknownFormat(u8),
    #[error("a header has more than {FIELDS_MAX} fields")]
    TooManyFields,
    #[error("bad JSON header: expected {expected} at byte {at}")]
    Json { expected: &'static str, at: usize },
    #[error("bad binary header: {0}")]
    Binary(#[from] Malformed),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame of {bytes} bytes is over the limit of {FRAME_BYTES_MAX}")]
pub struct FrameTooLarge {
    pub bytes: usize,
}

/// The size of the frame that `input` starts with, once enough has arrived to tell.
pub(crate) fn announced_bytes(input: &[u8]) -> Result<Option<usize>, DecodeError> {
    if input.first() == Some(&ferrymq_net::tls::HANDSHAKE_BYTE) {
        return Err(DecodeError::TlsHello);
    }
    let Some(length) = input.first_chunk() else { return Ok(None) };
    let bytes = u64::from(u32::from_be_bytes(*length)) + LENGTH_BYTES as u64;
    match usize::try_from(bytes) {
        Ok(bytes @ ..PREFIX_BYTES) => Err(DecodeError::TooShort { bytes }),
        Ok(bytes @ ..=FRAME_BYTES_MAX) => Ok(Some(bytes)),
        _ => Err(DecodeError::TooLarge { bytes }),
    }
}

/// Where the header of the frame that `input` starts with ends, once enough has arrived to tell.
pub(crate) fn header_end(input: &[u8]) -> Option<usize> {
    let &[.., high, middle, low] = input.first_chunk::<PREFIX_BYTES>()?;
    Some(PREFIX_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize)
}

/// The frame that `input` starts with, less its body, and where that begins. `None` if the header is incomplete.
pub(crate) fn decode_head(input: &[u8]) -> Result<Option<(Frame, usize)>, DecodeError> {
    let Some(header) = header_end(input).and_then(|end| input.get(PREFIX_BYTES..end)) else { return Ok(None) };
    let frame = match input[LENGTH_BYTES] {
        0 => json::decode(header)?,
        1 => binary::decode(header)?,
        other => return Err(DecodeError::UnknownFormat(other)),
    };
    Ok(Some((frame, PREFIX_BYTES + header.len())))
}

impl Frame {
    /// Takes the first frame out of `input`, or nothing if it is incomplete. The body is not copied.
    pub fn decode(input: &mut BytesMut) -> Result<Option<Self>, DecodeError> {
        let Some(bytes) = announced_bytes(input)?.filter(|&bytes| bytes <= input.len()) else { return Ok(None) };
        let (mut frame, header_end) = decode_head(&input[..bytes])?.ok_or(DecodeError::TooShort { bytes })?;
        input.advance(header_end);
        // Even an empty slice would keep the buffer alive.
        if header_end < bytes {
            frame.body = input.split_to(bytes - header_end).freeze();
        }
        Ok(Some(frame))
    }

    /// Appends the frame to `out`, which is unchanged on an error.
    ///
    /// A header that the binary format cannot hold (a code over 16 bits, say) is written as JSON.
    pub fn encode(&self, out: &mut BytesMut) -> Result<(), FrameTooLarge> {
        self.encode_head(out)?;
        out.extend_from_slice(&self.body);
        Ok(())
    }

    /// Appends all that precedes the body.
    pub(crate) fn encode_head(&self, out: &mut BytesMut) -> Result<(), FrameTooLarge> {
        let start = out.len();
        out.put_u64(0);
        let format = if self.format == HeaderFormat::Binary && binary::can_hold(self) {
            binary::encode(self, out);
            HeaderFormat::Binary
        } else {
            json::encode(self, out);
            HeaderFormat::Json
        };
        let header_bytes = out.len() - start - PREFIX_BYTES;
        let bytes = PREFIX_BYTES + header_bytes + self.body.len();
        if bytes > FRAME_BYTES_MAX {
            out.truncate(start);
            return Err(FrameTooLarge { bytes });
        }
        let mut prefix = &mut out[start..];
        prefix.put_u32((bytes - LENGTH_BYTES) as u32);
        prefix.put_u32((format as u32) << 24 | header_bytes as u32);
        Ok(())
    }
}
