//! Checks the headers of a frame, of a message and of a gRPC call.

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};
use ferrymq_grpc::{HEADERS_LEN_MAX, Rewriter};
use ferrymq_model::Properties;
use ferrymq_model::signature::{Authorization, Secret};
use ferrymq_wire::{Frame, HeaderFormat};
use serde_json::Value;

use crate::frames::{assert_round_trip, encoded, samples};
use crate::{Part, assert_short, check_part, pieces, seeds_of, texts};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const TIME: &str = "20270101T000000Z";
const LENIENT: &str = r#" {"code":"10","language":9,"x":[{"a":"]"}],"flag":null,"remark":"\ud83d\ude00\n\/",
    "extFields":{"a":1.50,"b":true,"c":null,"\u0061":"\u00e9"}}"#;

const PARTS: &[Part] = &[
    Part(json, || [frame_seeds(HeaderFormat::Json), texts(&[LENIENT])].concat()),
    Part(|header| _ = decode(HeaderFormat::Binary, header), || frame_seeds(HeaderFormat::Binary)),
    Part(properties, || texts(&["TAGS\u{1}é\u{2}junk\u{2}KEYS\u{1}\u{2}TAGS\u{1}b\u{2}a\u{1}1"])),
    Part(http2, http2_seeds),
    Part(authorization, || texts(&[&Authorization::new("shop", &Secret::new("open sesame"), TIME).to_string()])),
];

pub fn check(data: &[u8]) {
    check_part(PARTS, data);
}

pub fn seeds() -> Vec<Vec<u8>> {
    seeds_of(PARTS)
}

/// Decodes the header behind a correct prefix, so that no mutation is wasted on the lengths.
fn decode(format: HeaderFormat, header: &[u8]) -> Option<Frame> {
    let mut buffer = BytesMut::new();
    buffer.put_u32(4 + header.len() as u32);
    buffer.put_u32((format as u32) << 24 | header.len() as u32);
    buffer.put_slice(header);
    let frame = Frame::decode(&mut buffer).map_err(assert_short).ok()?.expect("the frame is whole");
    assert_round_trip(&frame);
    for (key, value) in BTreeMap::from_iter(frame.fields.iter()) {
        assert_eq!(frame.fields.get(key), Some(value));
    }
    Some(frame)
}

fn json(header: &[u8]) {
    let Some(frame) = decode(HeaderFormat::Json, header) else { return };
    // Borrowed keys rule out escapes in them, which our parser resolves only among the fields.
    let Ok(strict) = serde_json::from_slice::<BTreeMap<&str, Value>>(header) else { return };
    let numbers = [("code", frame.code), ("version", frame.version), ("opaque", frame.opaque), ("flag", frame.flags.0)];
    for (key, number) in numbers {
        assert!(strict.get(key).and_then(Value::as_i64).is_none_or(|expected| expected == i64::from(number)), "{key}");
    }
    if let Some(Value::String(remark)) = strict.get("remark") {
        assert_eq!(frame.remark.as_deref().unwrap_or_default(), remark);
    }
    for (key, value) in strict.get("extFields").and_then(Value::as_object).into_iter().flatten() {
        assert!(value.as_str().is_none_or(|value| frame.fields.get(key) == Some(value)), "{key}");
    }
}

fn frame_seeds(format: HeaderFormat) -> Vec<Vec<u8>> {
    samples().map(|frame| encoded(&frame.with_body(""), format)[8..].to_vec()).into()
}

fn properties(data: &[u8]) {
    fn map(properties: &Properties) -> BTreeMap<&str, &str> {
        properties.iter().collect()
    }
    let original = Properties::new(String::from_utf8_lossy(data).into_owned());
    let mut expected = map(&original);
    assert!(Properties::from_iter(original.iter()).iter().eq(original.iter()));
    let name = original.iter().next().map_or("absent", |(name, _)| name);
    assert_eq!(original.get(name), expected.get(name).copied());
    assert_eq!(original.get_each([name]), [original.get(name)]);

    let mut changed = Properties::default();
    changed.inherit(&original);
    assert_eq!(map(&changed), expected);
    changed.set(name, "new");
    changed.inherit(&original);
    expected.insert(name, "new");
    assert_eq!(map(&changed), expected);
    changed.remove(name);
    expected.remove(name);
    assert_eq!(map(&changed), expected);
}

fn http2(frames: &[u8]) {
    let input = [PREFACE, frames].concat();
    let (out, is_accepted) = rewrite([&input[..]]);
    assert!(out.len() <= 258 * HEADERS_LEN_MAX + input.len());
    assert_eq!(rewrite(pieces(&input)), (out.clone(), is_accepted));
    // Even before an error, it has written only what it would leave as it is.
    assert_eq!(rewrite([&out[..]]), (out, true));
}

fn rewrite<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (BytesMut, bool) {
    let (mut rewriter, mut out) = (Rewriter::default(), BytesMut::new());
    let result = pieces.into_iter().try_for_each(|piece| rewriter.feed(piece, &mut out));
    (out, result.map_err(assert_short).is_ok())
}

fn http2_seeds() -> Vec<Vec<u8>> {
    let frame = |kind, flags, payload: &[u8]| [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat();
    // The block has a table size, two static entries, and two literals for the table, of which one is Huffman-coded.
    let block = b"\x3f\xe1\x1f\x83\x86\x41\x03a,b\x40\x01x\x81\x1f";
    let padded = [&[2, 0, 0, 0, 0, 0], &block[..6], &[0, 0]].concat();
    vec![
        [frame(4, 0, &[]), frame(1, 0x04, block), frame(0, 0, b"data"), frame(1, 0x05, b"\xbe\xbf")].concat(),
        [frame(1, 0x28, &padded), frame(9, 0x04, &block[6..])].concat(),
    ]
}

fn authorization(data: &[u8]) {
    let header = String::from_utf8_lossy(data);
    let Some(parsed) = Authorization::parse(&header) else { return };
    assert!(!parsed.proves(&Secret::new("open barley"), TIME));
    // White space before a slash stays in the key, and before a comma it does not.
    if parsed.access_key == parsed.access_key.trim_end() {
        assert_eq!(Authorization::parse(&parsed.to_string()), Some(parsed));
    }
}
