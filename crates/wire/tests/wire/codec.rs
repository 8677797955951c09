//! Frames to bytes and back.

use bytes::BytesMut;
use ferrymq_wire::{DecodeError, FRAME_BYTES_MAX, FieldError, Flags, Frame, FrameTooLarge, HeaderFormat, Language};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::seeded::{bytes, config, damage, damaged, text};

/// Any frame that both header formats can hold.
pub fn frame() -> impl Strategy<Value = Frame> {
    let format = prop_oneof![Just(HeaderFormat::Json), Just(HeaderFormat::Binary)];
    (any::<(i16, i16, i32, i32)>(), 0_u8..14, text(), vec((text(), text()), 0..6), bytes(64), format).prop_map(
        |((code, version, opaque, flags), language, remark, fields, body, format)| {
            let frame = Frame {
                language: Language::from_number(language),
                version: version.into(),
                opaque,
                flags: Flags(flags),
                remark: Some(remark).filter(|remark| !remark.is_empty()),
                body,
                format,
                ..Frame::request(code.into())
            };
            fields.iter().fold(frame, |frame, (key, value)| frame.with(key, value))
        },
    )
}

pub fn encoded<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> BytesMut {
    let mut out = BytesMut::new();
    frames.into_iter().for_each(|frame| frame.encode(&mut out).unwrap());
    out
}

/// Decodes `header` behind a correct prefix.
pub fn decode_header(format: u8, header: &[u8]) -> Result<Frame, DecodeError> {
    let length = header.len() as u32;
    let prefix = [length + 4, u32::from(format) << 24 | length].map(u32::to_be_bytes);
    decode(&[prefix.as_flattened(), header].concat()).map(|frame| frame.expect("the frame is complete"))
}

fn decode(input: &[u8]) -> Result<Option<Frame>, DecodeError> {
    Frame::decode(&mut input.into())
}

/// Whatever is accepted must mean the same when passed on.
fn assert_stable(frame: Frame) {
    assert_eq!(decode(&encoded([&frame])), Ok(Some(frame)));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn frames_survive_any_split(frames in vec(frame(), 1..5), cuts in vec(1_usize..80, 1..8)) {
        let (mut unsent, mut input, mut decoded) = (encoded(&frames), BytesMut::new(), Vec::new());
        for cut in cuts.iter().cycle() {
            input.extend_from_slice(&unsent.split_to(unsent.len().min(*cut)));
            decoded.extend(std::iter::from_fn(|| Frame::decode(&mut input).unwrap()));
            if unsent.is_empty() {
                break;
            }
        }
        prop_assert_eq!(decoded, frames);
        prop_assert!(input.is_empty());
    }

    #[test]
    fn an_incomplete_frame_is_left_alone(frame in frame()) {
        let whole = encoded([&frame]);
        for length in 0..whole.len() {
            let mut input = BytesMut::from(&whole[..length]);
            prop_assert_eq!((Frame::decode(&mut input), input.len()), (Ok(None), length));
        }
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_stable(format in 0_u8..3, noise in bytes(64)) {
        decode(&noise).into_iter().flatten().chain(decode_header(format, &noise)).for_each(assert_stable);
    }

    #[test]
    fn damaged_frames_are_refused_or_stable(frame in frame(), damages in vec(damage(), 8)) {
        let whole = encoded([&frame]);
        let header = &whole[8..whole.len() - frame.body.len()];
        for damage in damages {
            decode(&damaged(&whole, &damage)).into_iter().flatten().for_each(assert_stable);
            decode_header(frame.format as u8, &damaged(header, &damage)).into_iter().for_each(assert_stable);
        }
    }
}

#[test]
fn the_binary_layout_is_rocketmq_s() {
    let frame =
        Frame { language: Language::Go, version: 317, opaque: 7, flags: Flags::ONEWAY, ..Frame::error(310, "no") };
    let expected: [&[u8]; 5] = [
        b"\0\0\0\x28\x01\0\0\x20",
        b"\x01\x36\x09\x01\x3d\0\0\0\x07\0\0\0\x02",
        b"\0\0\0\x02no",
        b"\0\0\0\x09\0\x01b\0\0\0\x02T1",
        b"body",
    ];
    assert_eq!(
        encoded([&frame.with("b", "T1").with_body("body").with_format(HeaderFormat::Binary)]),
        expected.concat()
    );
}

#[test]
fn a_code_too_wide_for_binary_travels_as_json() {
    let pop = Frame::request(200_050);
    assert_eq!(decode(&encoded([&pop.clone().with_format(HeaderFormat::Binary)])), Ok(Some(pop)));
}

#[test]
fn the_size_limit_is_the_same_in_both_directions() {
    let room = FRAME_BYTES_MAX - encoded([&Frame::request(1)]).len();
    let mut out = encoded([&Frame::request(1).with_body(vec![0; room])]);
    let too_large = Frame::request(1).with_body(vec![0; room + 1]);
    assert_eq!(too_large.encode(&mut out), Err(FrameTooLarge { bytes: FRAME_BYTES_MAX + 1 }));
    assert_eq!((Frame::decode(&mut out).unwrap().unwrap().body.len(), out.len()), (room, 0));

    let announced = (FRAME_BYTES_MAX as u32 - 3).to_be_bytes();
    assert_eq!(decode(&announced), Err(DecodeError::TooLarge { bytes: FRAME_BYTES_MAX as u64 + 1 }));
}

#[test]
fn each_bad_prefix_has_its_own_error() {
    assert_eq!(decode(b"\x16"), Err(DecodeError::TlsHello));
    assert_eq!(decode(b"\xff\xff\xff\xff"), Err(DecodeError::TooLarge { bytes: (1 << 32) + 3 }));
    assert_eq!(decode(b"\0\0\0\x03"), Err(DecodeError::TooShort { bytes: 7 }));
    assert_eq!(decode(b"\0\0\0\x06\0\0\0\x03{}"), Err(DecodeError::TooShort { bytes: 10 }));
    assert_eq!(decode_header(2, b"{}"), Err(DecodeError::UnknownFormat(2)));
}

#[test]
fn the_number_of_fields_is_bounded() {
    for format in [HeaderFormat::Json, HeaderFormat::Binary] {
        let full = (0..1024).fold(Frame::request(1).with_format(format), |frame, key| frame.with(&key.to_string(), ""));
        assert_eq!(decode(&encoded([&full.clone().with("more", "")])), Err(DecodeError::TooManyFields));
        assert_stable(full);
    }
}

#[test]
fn fields_are_parsed_replaced_and_named_in_errors() {
    let sent = Frame::request(1).with("n", 1).with("empty", "").with("long", "é".repeat(100));
    let mut fields = decode(&encoded([&sent])).unwrap().unwrap().fields;
    let shared = fields.get_shared("n").unwrap();
    fields.set("n", 2);
    assert_eq!((&*shared, fields.require("n"), fields.iter().len()), ("1", Ok(2), 3));
    assert_eq!((fields.optional::<i32>("empty"), fields.optional::<i32>("absent")), (Ok(None), Ok(None)));
    assert_eq!(fields.require::<i32>("absent"), Err(FieldError::Missing { key: "absent" }));
    let error = fields.require::<i32>("long").unwrap_err().to_string();
    assert!(error.contains(&format!("long has the invalid value \"{}...\"", "é".repeat(64))), "{error}");
}
