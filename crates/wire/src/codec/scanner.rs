//! A JSON tokenizer for headers.
//!
//! serde_json would refuse what Java lets through (raw control characters, half a surrogate pair), and would
//! re-format bare numbers, which a request's signature covers as written.

use std::ops::Range;

use super::DecodeError;

/// `at` only ever stops next to an ASCII byte, so slicing `input` there cannot split a character.
pub struct Scanner<'a> {
    input: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(input: &'a str) -> Self {
        Self { input, at: 0 }
    }

    pub fn error(&self, expected: &'static str) -> DecodeError {
        DecodeError::Json { expected, at: self.at }
    }

    pub fn remaining_bytes(&self) -> usize {
        self.input.len() - self.at
    }

    pub fn at(&self) -> usize {
        self.at
    }

    /// What has been read since it was [`at`](Self::at) `start`.
    pub fn since(&self, start: usize) -> &'a str {
        &self.input[start..self.at]
    }

    /// Consumes a string with no escapes, if that comes next, and returns where its contents are.
    #[inline(always)]
    pub fn plain_string(&mut self) -> Option<Range<usize>> {
        self.peek().filter(|&first| first == b'"')?;
        let (start, rest) = (self.at + 1, &self.rest()[1..]);
        let len = quote_or_backslash(rest).filter(|&found| rest[found] == b'"')?;
        self.at = start + len + 1;
        Some(start..start + len)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                byte if byte > b' ' || !byte.is_ascii_whitespace() => return Some(byte),
                _ => self.at += 1,
            }
        }
    }

    /// Consumes a `null`, if that comes next.
    #[inline(always)]
    pub fn null(&mut self) -> bool {
        let found = self.peek() == Some(b'n') && self.rest().starts_with(b"null");
        if found {
            self.at += 4;
        }
        found
    }

    /// Walks an object. `member` starts at a key, and must consume it, the [`colon`](Self::colon) and the value.
    #[inline(always)]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self) -> Result<(), DecodeError>) -> Result<(), DecodeError> {
        self.expect(b'{', "an object")?;
        if self.eat(b'}') {
            return Ok(());
        }
        loop {
            member(self)?;
            if !self.eat(b',') {
                return self.expect(b'}', "a comma or a closing brace");
            }
        }
    }

    #[inline(always)]
    pub fn colon(&mut self) -> Result<(), DecodeError> {
        self.expect(b':', "a colon")
    }

    /// Consumes any value, and returns it as it was written, less the quotes if it is a string.
    #[inline(always)]
    pub fn raw(&mut self) -> Result<&'a str, DecodeError> {
        match self.plain_string() {
            Some(found) => Ok(&self.input[found]),
            None => self.other_raw(),
        }
    }

    fn other_raw(&mut self) -> Result<&'a str, DecodeError> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'"') => {
                self.skip_string()?;
                return Ok(&self.input[start + 1..self.at - 1]);
            }
            Some(b'{' | b'[') => self.skip_nested()?,
            _ => {
                let is_scalar = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
                self.at += self.rest().iter().take_while(is_scalar).count();
            }
        }
        if self.at == start { Err(self.error("a value")) } else { Ok(&self.input[start..self.at]) }
    }

    /// Appends a string unescaped, or any other value as it was written.
    pub fn text(&mut self, out: &mut String) -> Result<(), DecodeError> {
        if !self.eat(b'"') {
            out.push_str(self.raw()?);
            return Ok(());
        }
        loop {
            let start = self.at;
            let stop = self.next_quote_or_backslash()?;
            out.push_str(&self.input[start..self.at - 1]);
            if stop == b'"' {
                return Ok(());
            }
            out.push(self.escape()?);
        }
    }

    fn byte(&self) -> Option<u8> {
        self.input.as_bytes().get(self.at).copied()
    }

    fn rest(&self) -> &'a [u8] {
        &self.input.as_bytes()[self.at..]
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8, expected: &'static str) -> Result<(), DecodeError> {
        if self.eat(byte) { Ok(()) } else { Err(self.error(expected)) }
    }

    /// Moves past the next quote or backslash, and says which it was.
    fn next_quote_or_backslash(&mut self) -> Result<u8, DecodeError> {
        let rest = self.rest();
        let found = quote_or_backslash(rest).ok_or_else(|| self.error("a closing quote"))?;
        self.at += found + 1;
        Ok(rest[found])
    }

    fn skip_string(&mut self) -> Result<(), DecodeError> {
        self.at += 1;
        while self.next_quote_or_backslash()? == b'\\' {
            self.escape()?;
        }
        Ok(())
    }

    /// Counts brackets instead of recursing, so that no depth of nesting can exhaust the stack.
    fn skip_nested(&mut self) -> Result<(), DecodeError> {
        let mut depth = 0_usize;
        loop {
            match self.byte().ok_or_else(|| self.error("a closing bracket"))? {
                b'"' => {
                    self.skip_string()?;
                    continue;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<char, DecodeError> {
        let character = match self.byte() {
            Some(b'u') => return self.unicode_escape(),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(byte @ (b'"' | b'\\' | b'/' | b'\'')) => byte.into(),
            _ => return Err(self.error("an escape sequence")),
        };
        self.at += 1;
        Ok(character)
    }

    fn unicode_escape(&mut self) -> Result<char, DecodeError> {
        let mut code = code_unit(self.rest(), b"u").ok_or_else(|| self.error("four hex digits"))?;
        self.at += 5;
        if let 0xD800..0xDC00 = code
            && let Some(low @ 0xDC00..0xE000) = code_unit(self.rest(), b"\\u")
        {
            self.at += 6;
            code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        }
        Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

/// Searches eight bytes at a time. Most strings are too short for the set-up of a vector search.
#[inline(always)]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, &word) in words.iter().enumerate() {
        // The lowest bit that this sets lies in the first byte that is equal.
        let equal = |byte: u8| {
            let difference = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        match equal(b'"') | equal(b'\\') {
            0 => {}
            found => return Some(8 * number + found.trailing_zeros() as usize / 8),
        }
    }
    rest.iter().position(|&byte| byte == b'"' || byte == b'\\').map(|found| 8 * words.len() + found)
}

fn code_unit(input: &[u8], prefix: &[u8]) -> Option<u32> {
    let digits = input.strip_prefix(prefix)?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |code, &digit| Some(code << 4 | char::from(digit).to_digit(16)?))
}
