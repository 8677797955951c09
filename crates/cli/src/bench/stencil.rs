//! An encoded send, in which only what changes from one message to the next is written anew.

use bytes::BytesMut;
use ferrymq_wire::{Frame, HeaderFormat};

use super::pipeline::OPAQUES;
use super::series::HEX_DIGITS;

#[derive(Clone, Copy)]
pub struct Blanks {
    pub opaque: i32,
    /// It has 13 digits from 2001 to 2286.
    pub born_millis: u64,
    pub number: u64,
}

pub struct Stencil {
    /// The frame without its body.
    head: Vec<u8>,
    format: HeaderFormat,
    opaque_at: usize,
    born_at: usize,
    number_at: usize,
}

impl Stencil {
    /// Finds each blank where the frame changes with its first digit.
    pub fn cut(frame: impl Fn(Blanks) -> Frame) -> Self {
        let head = |blanks| {
            let (frame, mut bytes) = (frame(blanks), BytesMut::new());
            frame.encode(&mut bytes).expect("the options keep a send small");
            bytes[..bytes.len() - frame.body.len()].to_vec()
        };
        let first = Blanks { opaque: OPAQUES.start, born_millis: 10_u64.pow(12), number: 0 };
        let (base, format) = (head(first), frame(first).format);
        let place = |other| head(other).iter().zip(&base).position(|(a, b)| a != b).expect("a send has every blank");
        Self {
            opaque_at: place(Blanks { opaque: OPAQUES.end, ..first }),
            born_at: place(Blanks { born_millis: 2 * first.born_millis, ..first }),
            number_at: place(Blanks { number: u64::MAX, ..first }),
            head: base,
            format,
        }
    }

    pub fn write(&self, blanks: Blanks, body: &[u8], out: &mut BytesMut) {
        let start = out.len();
        out.extend_from_slice(&self.head);
        let head = &mut out[start..];
        match self.format {
            HeaderFormat::Json => put_digits::<10>(blanks.opaque as u64, &mut head[self.opaque_at..][..10]),
            HeaderFormat::Binary => head[self.opaque_at..][..4].copy_from_slice(&blanks.opaque.to_be_bytes()),
        }
        put_digits::<10>(blanks.born_millis, &mut head[self.born_at..][..13]);
        put_digits::<16>(blanks.number, &mut head[self.number_at..][..HEX_DIGITS]);
        out.extend_from_slice(body);
    }
}

fn put_digits<const BASE: u64>(mut value: u64, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789ABCDEF"[(value % BASE) as usize];
        value /= BASE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_writes_what_the_codec_would() {
        for format in [HeaderFormat::Json, HeaderFormat::Binary] {
            let frame = |Blanks { opaque, born_millis, number }| {
                let send = Frame { opaque, format, ..Frame::request(310) };
                send.with("g", born_millis).with("i", format!("ID\x01AB{number:016X}\x02")).with_body("body")
            };
            let blanks = Blanks { opaque: 1_234_567_890, born_millis: 1_798_275_600_123, number: 0xC0FFEE };
            let (mut written, mut encoded) = (BytesMut::from("earlier"), BytesMut::from("earlier"));
            Stencil::cut(frame).write(blanks, b"body", &mut written);
            frame(blanks).encode(&mut encoded).unwrap();
            assert_eq!(written, encoded);
        }
    }
}
