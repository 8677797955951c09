//! Checks what a remoting port reads: a PROXY header, and then frames.

use std::sync::LazyLock;

use bytes::BytesMut;
use ferrymq_model::signature::Secret;
use ferrymq_net::read_proxy_header;
use ferrymq_wire::{DecodeError, Frame, HeaderFormat};
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

use crate::{Part, assert_short, check_part, pieces, seeds_of, texts};

const PARTS: &[Part] = &[Part(stream, stream_seeds), Part(proxy_header, proxy_seeds)];

static SECRET: LazyLock<Secret> = LazyLock::new(|| Secret::new("open sesame"));
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

pub fn check(data: &[u8]) {
    check_part(PARTS, data);
}

pub fn seeds() -> Vec<Vec<u8>> {
    seeds_of(PARTS)
}

fn stream(data: &[u8]) {
    let whole = decode([data]);
    assert_eq!(decode(pieces(data)), whole);
    for frame in whole.0 {
        assert_round_trip(&frame);
        if frame.signer().is_some_and(|signer| signer.proves(&SECRET)) {
            assert!(!frame.signer().unwrap().proves(&Secret::new("open barley")));
        }
        let signed = frame.signed("shop", &SECRET);
        assert!(signed.signer().unwrap().proves(&SECRET));
        let longer = [&signed.body[..], b"!"].concat();
        assert!(!signed.with_body(longer).signer().unwrap().proves(&SECRET));
    }
}

/// Returns the frames, and then either the length of what is left or the error.
fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Frame>, Result<usize, DecodeError>) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        while let Some(result) = Frame::decode(&mut buffer).transpose() {
            match result {
                Ok(frame) => frames.push(frame),
                Err(error) => return (frames, Err(error)),
            }
        }
    }
    (frames, Ok(buffer.len()))
}

pub(crate) fn assert_round_trip(frame: &Frame) {
    for format in [HeaderFormat::Json, HeaderFormat::Binary] {
        let mut buffer = encoded(frame, format);
        let again = Frame::decode(&mut buffer).unwrap().unwrap();
        // What the binary format cannot hold is written as JSON.
        assert_eq!(&again.with_format(frame.format), frame);
        assert!(buffer.is_empty());
    }
}

pub(crate) fn encoded(frame: &Frame, format: HeaderFormat) -> BytesMut {
    let mut out = BytesMut::new();
    frame.clone().with_format(format).encode(&mut out).unwrap();
    out
}

pub(crate) fn samples() -> [Frame; 3] {
    let send = Frame::request(310).with("b", "orders").with("i", "TAGS\u{1}é\u{2}").with("SecurityToken", "t");
    [send.with_body("invoice").signed("shop", &SECRET), Frame::error(17, "no \"route\"\n"), Frame::success()]
}

fn stream_seeds() -> Vec<Vec<u8>> {
    let each = |format| samples().map(|frame| encoded(&frame, format).to_vec());
    let mut seeds = [each(HeaderFormat::Json), each(HeaderFormat::Binary)].concat();
    seeds.push(seeds.concat());
    seeds
}

fn proxy_header(data: &[u8]) {
    let read = |first: &[u8], second: &[u8]| {
        let mut stream = first.chain(second);
        let pair = RUNTIME.block_on(read_proxy_header(&mut stream)).map_err(assert_short);
        let (first, second) = stream.into_inner();
        (pair, data.len() - first.len() - second.len())
    };
    let (pair, taken) = read(data, &[]);
    assert!(taken <= 4096);
    let (first, second) = data.split_at(crc32fast::hash(data) as usize % (taken + 1));
    assert_eq!(read(first, second), (pair, taken));
    if pair.is_ok() {
        // What follows the header belongs to the client.
        assert_eq!(read(&data[..taken], &vec![b'\n'; data.len() - taken]), (pair, taken));
        assert!(read(&data[..taken - 1], &[]).0.is_err());
    }
}

fn proxy_seeds() -> Vec<Vec<u8>> {
    let binary = |command, family, len: u8| {
        [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family, 0, len], &Vec::from_iter(0..len), b"rest"].concat()
    };
    let lines = ["PROXY TCP4 192.0.2.1 192.0.2.2 7 9\r\nrest", "PROXY TCP6 ::1 ::2 7 9\r\n", "PROXY UNKNOWN\r\n"];
    [texts(&lines), vec![binary(0x21, 0x11, 12), binary(0x21, 0x21, 40), binary(0x20, 0, 0)]].concat()
}
