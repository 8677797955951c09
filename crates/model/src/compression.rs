//! Inflates and compresses message bodies.
//!
//! A body's codec is always the one that its flags name, and inflating never goes beyond a limit that the caller sets.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::read::{GzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};
use ruzstd::decoding::StreamingDecoder;

/// A zstd frame says how much memory it wants. This much serves every level up to 19.
const WINDOW_LEN_MAX: u64 = 8 << 20;
/// The length of an LZ4 frame with nothing in it.
const LZ4_FRAME_LEN_MIN: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Zlib,
    Lz4,
    Zstd,
    /// Only gRPC's `body_encoding` names this one.
    Gzip,
}

impl Codec {
    /// Returns the codec that bits 8 to 10 of a compressed message's `sys_flag` name, if they name one. Clients that
    /// know only zlib leave them at 0.
    pub fn of(sys_flag: i32) -> Option<Self> {
        match sys_flag >> 8 & 7 {
            0 | 3 => Some(Self::Zlib),
            1 => Some(Self::Lz4),
            2 => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Returns `None` if the body is damaged, has another codec, or inflates to more than `len_max`.
pub fn inflate(codec: Codec, body: &[u8], len_max: usize) -> Option<Bytes> {
    let reader: Box<dyn Read + '_> = match codec {
        Codec::Zlib => Box::new(ZlibDecoder::new(body)),
        // The decoder takes a stream that ends before its first frame for an empty one.
        Codec::Lz4 if body.len() < LZ4_FRAME_LEN_MIN => return None,
        Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        Codec::Zstd => Box::new(StreamingDecoder::new_with_max_window_size(body, WINDOW_LEN_MAX).ok()?),
        Codec::Gzip => Box::new(GzDecoder::new(body)),
    };
    let mut inflated = Vec::new();
    reader.take(len_max as u64 + 1).read_to_end(&mut inflated).ok()?;
    (inflated.len() <= len_max).then(|| inflated.into())
}

pub fn gzip(body: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).and_then(|()| encoder.finish()).expect("a vector takes any bytes").into()
}

/// Compresses as far as zlib can, which is the one format that every remoting client reads.
pub fn zlib(body: &[u8]) -> Bytes {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(body).and_then(|()| encoder.finish()).expect("a vector takes any bytes").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inflating_is_bounded() {
        let packed = gzip(&[7; 1000]);
        assert_eq!(inflate(Codec::Gzip, &packed, 1000), Some(vec![7; 1000].into()));
        assert_eq!(inflate(Codec::Gzip, &packed, 999), None);
        assert_eq!(inflate(Codec::Gzip, b"plain text", 1000), None);
    }

    #[test]
    fn the_flags_name_the_codec_whatever_the_body_looks_like() {
        let by_flags = |sys_flag, body: &[u8]| inflate(Codec::of(sys_flag)?, body, 1000);
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(b"text").unwrap();
        let zstd = ruzstd::encoding::compress_to_vec(&b"text"[..], ruzstd::encoding::CompressionLevel::Fastest);
        let bodies =
            [zlib(b"text"), lz4.finish().unwrap().into(), zstd.into(), gzip(b"text"), "".into(), "four".into()];
        for (sys_flag, own) in [(0x001, Some(0)), (0x301, Some(0)), (0x101, Some(1)), (0x201, Some(2)), (0x401, None)] {
            for (number, body) in bodies.iter().enumerate() {
                let expected = (own == Some(number)).then(|| Bytes::from("text"));
                assert_eq!(by_flags(sys_flag, body), expected, "flags {sys_flag:#x}, body {number}");
            }
        }
    }
}
