//! An encoded send, in which only what changes from one message to the next is written anew.
//!
//! Each variable has a fixed width, so the result is byte for byte what the codec would write.

use bytes::BytesMut;
use ferrymq_wire::{Frame, HeaderFormat};

use super::pipeline::OPAQUES;
use super::series::HEX_DIGITS;

/// The values that differ between two sends to one queue.
#[derive(Clone, Copy)]
pub struct Variables {
    pub opaque: i32,
    /// The time of birth, which has 13 digits in the years 2001 to 2286.
    pub born_millis: u64,
    pub number: u64,
}

pub struct Template {
    /// The frame without its body.
    head: Vec<u8>,
    format: HeaderFormat,
    opaque_at: usize,
    born_at: usize,
    number_at: usize,
}

impl Template {
    /// Finds each variable by encoding the frame twice, with values that differ in the variable's first digit.
    pub fn new(frame: impl Fn(Variables) -> Frame) -> Self {
        let head = |variables| {
            let (frame, mut bytes) = (frame(variables), BytesMut::new());
            frame.encode(&mut bytes).expect("the options keep a send small");
            bytes[..bytes.len() - frame.body.len()].to_vec()
        };
        let first = Variables { opaque: OPAQUES.start, born_millis: 10_u64.pow(12), number: 0 };
        let (base, format) = (head(first), frame(first).format);
        let find = |other| head(other).iter().zip(&base).position(|(a, b)| a != b).expect("a send has every variable");
        Self {
            opaque_at: find(Variables { opaque: OPAQUES.end, ..first }),
            born_at: find(Variables { born_millis: 2 * first.born_millis, ..first }),
            number_at: find(Variables { number: u64::MAX, ..first }),
            head: base,
            format,
        }
    }

    pub fn write(&self, variables: Variables, body: &[u8], out: &mut BytesMut) {
        let start = out.len();
        out.extend_from_slice(&self.head);
        let head = &mut out[start..];
        match self.format {
            HeaderFormat::Json => put_digits::<10>(variables.opaque as u64, &mut head[self.opaque_at..][..10]),
            HeaderFormat::Binary => head[self.opaque_at..][..4].copy_from_slice(&variables.opaque.to_be_bytes()),
        }
        put_digits::<10>(variables.born_millis, &mut head[self.born_at..][..13]);
        put_digits::<16>(variables.number, &mut head[self.number_at..][..HEX_DIGITS]);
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
            let frame = |Variables { opaque, born_millis, number }| {
                let send = Frame { opaque, format, ..Frame::request(310) };
                send.with("g", born_millis).with("i", format!("ID\x01AB{number:016X}\x02")).with_body("body")
            };
            let variables = Variables { opaque: 1_234_567_890, born_millis: 1_798_275_600_123, number: 0xC0FFEE };
            let (mut written, mut encoded) = (BytesMut::from("earlier"), BytesMut::from("earlier"));
            Template::new(frame).write(variables, b"body", &mut written);
            frame(variables).encode(&mut encoded).unwrap();
            assert_eq!(written, encoded);
        }
    }
}
