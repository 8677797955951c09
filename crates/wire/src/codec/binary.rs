//! The binary header, which RocketMQ calls ROCKETMQ.
//!
//! It holds an i16 code, a u8 language, an i16 version, an i32 opaque and an i32 flag, and then the remark and the
//! fields, each behind an i32 length. A field is an i16 length, the key, an i32 length and the value.

use bytes::{BufMut, Bytes, BytesMut};

use super::{DecodeError, FIELDS_MAX};
use crate::cursor::{Cursor, lossy_text};
use crate::fields::Span;
use crate::{Fields, Flags, Frame, HeaderFormat, Language};

pub fn decode(header: &[u8]) -> Result<Frame, DecodeError> {
    let mut cursor = Cursor::new(header);
    Ok(Frame {
        code: cursor.i16("code")?.into(),
        language: Language::from_number(cursor.i8("language")?.cast_unsigned()),
        version: cursor.i16("version")?.into(),
        opaque: cursor.i32("opaque")?,
        flags: Flags(cursor.i32("flag")?),
        remark: Some(lossy_text(cursor.i32_prefixed("remark")?).into_owned()).filter(|remark| !remark.is_empty()),
        fields: decode_fields(cursor.i32_prefixed("field map")?)?,
        body: Bytes::new(),
        format: HeaderFormat::Binary,
    })
}

fn decode_fields(map: &[u8]) -> Result<Fields, DecodeError> {
    if map.is_empty() {
        return Ok(Fields::default());
    }
    let mut cursor = Cursor::new(map);
    let mut text = String::with_capacity(map.len());
    let mut spans = Vec::with_capacity(16);
    while !cursor.is_empty() {
        if spans.len() == FIELDS_MAX {
            return Err(DecodeError::TooManyFields);
        }
        let start = text.len();
        text.push_str(&lossy_text(cursor.i16_prefixed("field key")?));
        let value_start = text.len();
        text.push_str(&lossy_text(cursor.i32_prefixed("field value")?));
        spans.push(Span::new(&text.as_bytes()[start..value_start], start, value_start..text.len()));
    }
    Ok(Fields::decoded(text, spans))
}

pub fn can_hold(frame: &Frame) -> bool {
    i16::try_from(frame.code).is_ok()
        && i16::try_from(frame.version).is_ok()
        && frame.fields.iter().all(|(key, _)| i16::try_from(key.len()).is_ok())
}

/// The caller has checked [`can_hold`], and discards a header whose lengths overflow as too large.
pub fn encode(frame: &Frame, out: &mut BytesMut) {
    out.put_i16(frame.code as i16);
    out.put_u8(frame.language as u8);
    out.put_i16(frame.version as i16);
    out.put_i32(frame.opaque);
    out.put_i32(frame.flags.0);
    let remark = frame.remark.as_deref().unwrap_or_default();
    out.put_u32(remark.len() as u32);
    out.extend_from_slice(remark.as_bytes());

    let length_at = out.len();
    out.put_u32(0);
    let map_start = out.len();
    for (key, value) in frame.fields.iter() {
        out.put_u16(key.len() as u16);
        out.extend_from_slice(key.as_bytes());
        out.put_u32(value.len() as u32);
        out.extend_from_slice(value.as_bytes());
    }
    let map_bytes = (out.len() - map_start) as u32;
    out[length_at..map_start].copy_from_slice(&map_bytes.to_be_bytes());
}
