//! The JSON header: `{code, language, version, opaque, flag, remark?, extFields?}`.
//!
//! Every request passes here, so all of a header's fields are decoded into one string, with an index beside it.

use std::ops::Range;

use bytes::BytesMut;

use super::scanner::Scanner;
use super::{DecodeError, FIELDS_MAX};
use crate::cursor::lossy_text;
use crate::fields::Span;
use crate::{Fields, Flags, Frame, Language};

/// As in Java, a number that is absent or null is 0, and unknown keys are ignored.
pub fn decode(header: &[u8]) -> Result<Frame, DecodeError> {
    let header = lossy_text(header);
    let mut scanner = Scanner::new(&header);
    let mut frame = Frame { version: 0, ..Frame::request(0) };
    scanner.object(|scanner| {
        let key = scanner.raw()?;
        scanner.colon()?;
        if scanner.null() {
            return Ok(());
        }
        match key {
            "code" => frame.code = integer(scanner)?,
            "version" => frame.version = integer(scanner)?,
            "opaque" => frame.opaque = integer(scanner)?,
            "flag" => frame.flags = Flags(integer(scanner)?),
            "language" => {
                let language = scanner.raw()?;
                frame.language = language.parse().map_or_else(|_| Language::from_name(language), Language::from_number);
            }
            "remark" => {
                let mut remark = String::new();
                scanner.text(&mut remark)?;
                frame.remark = Some(remark).filter(|remark| !remark.is_empty());
            }
            "extFields" => frame.fields = decode_fields(scanner)?,
            _ => _ = scanner.raw()?,
        }
        Ok(())
    })?;
    match scanner.peek() {
        None => Ok(frame),
        Some(_) => Err(scanner.error("the end of the header")),
    }
}

#[inline(always)]
fn integer(scanner: &mut Scanner<'_>) -> Result<i32, DecodeError> {
    let error = scanner.error("a 32-bit integer");
    scanner.raw()?.parse().map_err(|_| error)
}

fn decode_fields(scanner: &mut Scanner<'_>) -> Result<Fields, DecodeError> {
    let (mut copy, mut spans) = (Transcript::new(scanner), Vec::with_capacity(16));
    scanner.object(|scanner| {
        if spans.len() == FIELDS_MAX {
            return Err(DecodeError::TooManyFields);
        }
        let key = copy.text(scanner)?;
        scanner.colon()?;
        if !scanner.null() {
            let value = copy.text(scanner)?;
            spans.push(Span::new(copy.bytes(key.clone(), scanner), key.start, value));
        }
        Ok(())
    })?;
    copy.catch_up(scanner);
    Ok(Fields::decoded(copy.text, spans))
}

/// The input with its escapes resolved. What lies between them is copied late, and in one piece.
struct Transcript {
    text: String,
    /// Where in the input `text` ends.
    copied_end: usize,
}

impl Transcript {
    fn new(scanner: &Scanner<'_>) -> Self {
        // The capacity is capped, because what remains of the header need not be fields at all.
        Self { text: String::with_capacity(scanner.remaining_bytes().min(1024)), copied_end: scanner.at() }
    }

    /// Reads a value as [`Scanner::text`] does, and returns where it will be.
    #[inline(always)]
    fn text(&mut self, scanner: &mut Scanner<'_>) -> Result<Range<usize>, DecodeError> {
        if let Some(found) = scanner.plain_string() {
            let start = self.text.len() + (found.start - self.copied_end);
            return Ok(start..start + found.len());
        }
        self.catch_up(scanner);
        let start = self.text.len();
        scanner.text(&mut self.text)?;
        self.copied_end = scanner.at();
        Ok(start..self.text.len())
    }

    fn bytes<'a>(&'a self, range: Range<usize>, scanner: &Scanner<'a>) -> &'a [u8] {
        match range.start.checked_sub(self.text.len()) {
            Some(ahead) => &scanner.since(self.copied_end).as_bytes()[ahead..ahead + range.len()],
            None => &self.text.as_bytes()[range],
        }
    }

    fn catch_up(&mut self, scanner: &Scanner<'_>) {
        self.text.push_str(scanner.since(self.copied_end));
        self.copied_end = scanner.at();
    }
}

pub fn encode(frame: &Frame, out: &mut BytesMut) {
    put_integer(out, r#"{"code":"#, frame.code);
    out.extend_from_slice(br#","language":""#);
    out.extend_from_slice(frame.language.name().as_bytes());
    put_integer(out, r#"","version":"#, frame.version);
    put_integer(out, r#","opaque":"#, frame.opaque);
    put_integer(out, r#","flag":"#, frame.flags.0);
    if let Some(remark) = &frame.remark {
        out.extend_from_slice(br#","remark":""#);
        put_escaped(out, remark);
        out.extend_from_slice(b"\"");
    }
    // The map is written even when empty, so that no client has to cope with a missing map.
    out.extend_from_slice(br#","extFields":{"#);
    let is_plain = !frame.fields.text().bytes().fold(false, |found, byte| found | needs_escape(byte));
    let put = |out: &mut BytesMut, text: &str| match is_plain {
        true => out.extend_from_slice(text.as_bytes()),
        false => put_escaped(out, text),
    };
    for (index, (key, value)) in frame.fields.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b",");
        }
        out.extend_from_slice(b"\"");
        put(out, key);
        out.extend_from_slice(br#"":""#);
        put(out, value);
        out.extend_from_slice(b"\"");
    }
    out.extend_from_slice(b"}}");
}

fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

#[inline(always)]
fn put_integer(out: &mut BytesMut, label: &str, value: i32) {
    out.extend_from_slice(label.as_bytes());
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn put_escaped(out: &mut BytesMut, text: &str) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let mut rest = text.as_bytes();
    while let Some(at) = rest.iter().position(|&byte| needs_escape(byte)) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte => {
                let (high, low) = (HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]);
                out.extend_from_slice(&[b'\\', b'u', b'0', b'0', high, low]);
            }
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}
