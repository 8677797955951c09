//! No encoding is read by all SDKs, so bodies are inflated here.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::read::{GzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};

/// A zstd frame says how much memory it wants. This much serves every level up to 19.
const WINDOW_LEN_MAX: u64 = 8 << 20;

/// Tells the format by its first bytes. `None` if the body is damaged, or inflates to more than `len_max`.
pub fn inflate(body: &[u8], len_max: usize) -> Option<Bytes> {
    let reader: Box<dyn Read + '_> = match body {
        [0x1F, 0x8B, ..] => Box::new(GzDecoder::new(body)),
        [0x04, 0x22, 0x4D, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => {
            Box::new(ruzstd::decoding::StreamingDecoder::new_with_max_window_size(body, WINDOW_LEN_MAX).ok()?)
        }
        _ => Box::new(ZlibDecoder::new(body)),
    };
    let mut inflated = Vec::new();
    reader.take(len_max as u64 + 1).read_to_end(&mut inflated).ok()?;
    (inflated.len() <= len_max).then(|| inflated.into())
}

pub fn gzip(body: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).and_then(|()| encoder.finish()).expect("a vector takes any bytes").into()
}

/// The one format that every remoting client reads. The result is as small as that can make it.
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
        assert_eq!(inflate(&packed, 1000), Some(vec![7; 1000].into()));
        assert_eq!(inflate(&packed, 999), None);
        assert_eq!(inflate(b"plain text", 1000), None);
    }
}
