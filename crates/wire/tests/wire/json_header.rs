//! The hand-written JSON header codec, against serde_json and against what clients send.

use std::collections::BTreeMap;

use ferrymq_wire::{DecodeError, Flags, Frame, HeaderFormat, Language};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::codec::{decode_header, encoded, frame};
use crate::seeded::{config, damage, damaged, text};

fn decode(header: impl AsRef<[u8]>) -> Result<Frame, DecodeError> {
    decode_header(0, header.as_ref())
}

fn as_value(frame: &Frame) -> Value {
    let mut value = json!({
        "code": frame.code,
        "language": frame.language.name(),
        "version": frame.version,
        "opaque": frame.opaque,
        "flag": frame.flags.0,
        "extFields": frame.fields.iter().collect::<BTreeMap<_, _>>(),
    });
    if let Some(remark) = &frame.remark {
        value["remark"] = json!(remark);
    }
    value
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(text(), inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn serde_json_reads_what_we_write(frame in frame()) {
        let frame = frame.with_format(HeaderFormat::Json).with_body("");
        prop_assert_eq!(serde_json::from_slice::<Value>(&encoded([&frame])[8..]).unwrap(), as_value(&frame));
    }

    #[test]
    fn we_read_what_serde_json_writes(frame in frame(), unknown in any_value()) {
        let mut header = as_value(&frame);
        header["extra"] = unknown;
        for written in [format!("{header}"), format!("{header:#}")] {
            prop_assert_eq!(as_value(&decode(written).unwrap()), as_value(&frame));
        }
    }

    #[test]
    fn any_character_may_be_escaped(remark in text()) {
        let escaped: String = remark.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
        prop_assert_eq!(decode(format!(r#"{{"remark":"{escaped}"}}"#)).unwrap().remark.unwrap_or_default(), remark);
    }

    #[test]
    fn damaged_fields_that_serde_json_accepts_mean_the_same(
        fields in btree_map(text(), text(), 1..4),
        damages in vec(damage(), 8),
    ) {
        for damage in damages {
            let map = damaged(json!(fields).to_string().as_bytes(), &damage);
            if let Ok(expected) = serde_json::from_slice::<BTreeMap<String, String>>(&map) {
                let frame = decode([br#"{"extFields":"#, &map[..], b"}"].concat()).unwrap();
                prop_assert_eq!(&as_value(&frame)["extFields"], &json!(expected));
            }
        }
    }
}

#[test]
fn a_java_header_is_read() {
    let header = r#"{"code":310,"extFields":{"b":"T","i":"TAGS\u0001a\u0002"},"flag":2,"language":"JAVA","opaque":9,
        "serializeTypeCurrentRPC":"JSON","version":409}"#;
    let expected = Frame { version: 409, opaque: 9, flags: Flags::ONEWAY, ..Frame::request(310) };
    assert_eq!(decode(header), Ok(expected.with("b", "T").with("i", "TAGS\x01a\x02")));
}

#[test]
fn loose_values_are_kept_as_written() {
    let header =
        r#"{"code":"10","language":9,"remark":null,"extFields":{"n":-1.50,"b":true,"gone":null,"k":"1","k":"2"}}"#;
    let frame = decode(header).unwrap();
    assert_eq!((frame.code, frame.language, frame.version, frame.remark), (10, Language::Go, 0, None));
    assert_eq!(
        ["n", "b", "gone", "k"].map(|key| frame.fields.get(key)),
        [Some("-1.50"), Some("true"), None, Some("2")]
    );
    assert_eq!(decode(r#"{"language":"ZIG","extFields":null}"#).unwrap().language, Language::Other);
}

#[test]
fn text_that_is_not_strict_json_is_read_as_java_would() {
    let frame = decode(b"{\"remark\":\"\x01 \xff \\ud83d \\'\"}").unwrap();
    assert_eq!(frame.remark.as_deref(), Some("\x01 \u{fffd} \u{fffd} '"));
}

#[test]
fn deep_nesting_cannot_exhaust_the_stack() {
    let header = format!(r#"{{"x":{}{},"code":7}}"#, "[".repeat(500_000), "]".repeat(500_000));
    assert_eq!(decode(header).unwrap().code, 7);
}

#[test]
fn an_error_says_what_was_expected_and_where() {
    for (header, expected, at) in [
        ("", "an object", 0),
        (r#"{"code":2147483648}"#, "a 32-bit integer", 8),
        (r#"{"code" 1}"#, "a colon", 8),
        (r#"{"remark":"\q"}"#, "an escape sequence", 12),
        (r#"{"remark":"\u00é"}"#, "four hex digits", 12),
        (r#"{"x":[[]"#, "a closing bracket", 8),
        ("{} {}", "the end of the header", 3),
    ] {
        assert_eq!(decode(header), Err(DecodeError::Json { expected, at }), "{header}");
    }
}
