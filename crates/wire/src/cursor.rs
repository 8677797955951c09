//! Checked big-endian reads, for input that may end anywhere.

use std::borrow::Cow;

/// A binary structure that breaks its own layout.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the {what} needs {needed} bytes but only {left} remain")]
    Truncated { what: &'static str, needed: usize, left: usize },
    #[error("the {what} has the negative length {length}")]
    NegativeLength { what: &'static str, length: i32 },
    #[error("the {what} has the impossible value {value}")]
    Impossible { what: &'static str, value: i64 },
    #[error("the {what} is not UTF-8")]
    NotText { what: &'static str },
}

/// The unread rest of some input. Each read names what it is after, for the error.
pub(crate) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self(input)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remaining_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn array<const N: usize>(&mut self, what: &'static str) -> Result<[u8; N], Malformed> {
        let left = self.0.len();
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated { what, needed: N, left })?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn i8(&mut self, what: &'static str) -> Result<i8, Malformed> {
        self.array(what).map(i8::from_be_bytes)
    }

    pub fn i16(&mut self, what: &'static str) -> Result<i16, Malformed> {
        self.array(what).map(i16::from_be_bytes)
    }

    pub fn i32(&mut self, what: &'static str) -> Result<i32, Malformed> {
        self.array(what).map(i32::from_be_bytes)
    }

    pub fn i64(&mut self, what: &'static str) -> Result<i64, Malformed> {
        self.array(what).map(i64::from_be_bytes)
    }

    pub fn i8_prefixed(&mut self, what: &'static str) -> Result<&'a [u8], Malformed> {
        let length = self.i8(what)?;
        self.take(length.into(), what)
    }

    pub fn i16_prefixed(&mut self, what: &'static str) -> Result<&'a [u8], Malformed> {
        let length = self.i16(what)?;
        self.take(length.into(), what)
    }

    pub fn i32_prefixed(&mut self, what: &'static str) -> Result<&'a [u8], Malformed> {
        let length = self.i32(what)?;
        self.take(length, what)
    }

    fn take(&mut self, length: i32, what: &'static str) -> Result<&'a [u8], Malformed> {
        let needed = usize::try_from(length).map_err(|_| Malformed::NegativeLength { what, length })?;
        let left = self.0.len();
        let (head, rest) = self.0.split_at_checked(needed).ok_or(Malformed::Truncated { what, needed, left })?;
        self.0 = rest;
        Ok(head)
    }
}

/// Reads text as Java does, replacing what is not UTF-8: a Go string can hold any bytes.
pub(crate) fn lossy_text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster than the lossy one on valid input.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
