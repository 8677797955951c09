//! Text as people save it: UTF-8 with a byte order mark or without, UTF-16 with one, and LF or CRLF.

use std::fs::File;
use std::io::{self, BufRead, Chain, Cursor, Read};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};

const FILE_LEN_MAX: usize = 1 << 20;
const MARKS: [(&[u8], Encoding); 3] = [
    (b"\xef\xbb\xbf", Encoding::Bytes),
    (b"\xff\xfe", Encoding::Utf16(u16::from_le_bytes)),
    (b"\xfe\xff", Encoding::Utf16(u16::from_be_bytes)),
];

/// A small file, with LF after every line. Bytes that are not UTF-8, such as a comment in GBK, become U+FFFD, so
/// pass whatever is used of it to [`check`].
pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LEN_MAX as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the file {}", path.display()))?;
    ensure!(bytes.len() <= FILE_LEN_MAX, "{} is larger than 1MiB, too large for a configuration file", path.display());
    let mut text = String::new();
    for line in Lines::new(&bytes[..], usize::MAX) {
        let line = line.map_err(|error| anyhow!("{}: {error}", path.display()))?;
        ensure!(
            !line.contains(&0),
            "{} is not text, or is UTF-16 without a byte order mark; save it as UTF-8",
            path.display()
        );
        text += &String::from_utf8_lossy(&line);
        text.push('\n');
    }
    Ok(text)
}

/// Refuses a part of a file that [`read`] could not decode. The error does not quote it.
pub fn check(text: &str) -> anyhow::Result<&str> {
    ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "the text is not UTF-8; save the file as UTF-8");
    Ok(text)
}

/// Whether a value holds a template's `${NAME}` or `{{ name }}`, which something was meant to fill in.
pub fn has_placeholder(text: &str) -> bool {
    [("${", "}"), ("{{", "}}")].iter().any(|(open, close)| text.split_once(open).is_some_and(|it| it.1.contains(close)))
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("line {line} is longer than {len_max} bytes")]
    TooLong { line: u64, len_max: usize },
    #[error("line {line} is not valid UTF-16; save the text as UTF-8")]
    NotUtf16 { line: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy)]
enum Encoding {
    /// UTF-8, or anything else in which a byte of 10 ends a line.
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

/// The lines of a stream, empty ones included, each without its LF or CRLF. UTF-16 is turned into UTF-8, and all
/// else passes as it is. It blocks, yields a line as soon as that has arrived, and ends after an error.
pub struct Lines<R> {
    /// What began like a mark and was none, and then the rest.
    input: Chain<Cursor<Vec<u8>>, R>,
    /// Known from the first line on.
    encoding: Option<Encoding>,
    len_max: usize,
    line: u64,
    has_ended: bool,
}

impl<R: BufRead> Lines<R> {
    /// A line of more than `len_max` bytes is an error, and is not read to its end.
    pub fn new(input: R, len_max: usize) -> Self {
        Self { input: Cursor::default().chain(input), encoding: None, len_max, line: 0, has_ended: false }
    }

    /// A byte at a time, since a terminal's first line may be shorter than a mark.
    fn read_mark(&mut self) -> io::Result<Encoding> {
        let (start, rest) = self.input.get_mut();
        let start = start.get_mut();
        while MARKS.iter().any(|(mark, _)| mark.starts_with(start)) && rest.take(1).read_to_end(start)? > 0 {
            if let Some((_, encoding)) = MARKS.iter().find(|(mark, _)| mark == start) {
                start.clear();
                return Ok(*encoding);
            }
        }
        Ok(Encoding::Bytes)
    }

    /// With its line ending. It stops once it has `limit` bytes or more.
    fn read_utf16(&mut self, unit: fn([u8; 2]) -> u16, limit: usize) -> Result<Vec<u8>, LineError> {
        let (mut bytes, mut text, mut failure) = ((&mut self.input).bytes(), String::new(), None);
        let units = std::iter::from_fn(|| {
            failure = Some(match (bytes.next()?, bytes.next()) {
                (Ok(first), Some(Ok(second))) => return Some(unit([first, second])),
                (Err(error), _) | (_, Some(Err(error))) => LineError::Io(error),
                (Ok(_), None) => LineError::NotUtf16 { line: self.line },
            });
            None
        });
        for decoded in char::decode_utf16(units) {
            text.push(decoded.map_err(|_| LineError::NotUtf16 { line: self.line })?);
            if text.ends_with('\n') || text.len() >= limit {
                break;
            }
        }
        failure.map_or(Ok(text.into_bytes()), Err)
    }

    fn read_line(&mut self) -> Result<Option<Vec<u8>>, LineError> {
        let encoding = self.encoding.map_or_else(|| self.read_mark(), Ok)?;
        self.encoding = Some(encoding);
        self.line += 1;
        let limit = self.len_max.saturating_add("\r\n".len());
        let mut line = Vec::new();
        match encoding {
            Encoding::Bytes => _ = (&mut self.input).take(limit as u64).read_until(b'\n', &mut line)?,
            Encoding::Utf16(unit) => line = self.read_utf16(unit, limit)?,
        }
        if line.is_empty() {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        if line.len() > self.len_max {
            return Err(LineError::TooLong { line: self.line, len_max: self.len_max });
        }
        Ok(Some(line))
    }
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = Result<Vec<u8>, LineError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.has_ended { None } else { self.read_line().transpose() };
        self.has_ended = !matches!(next, Some(Ok(_)));
        next
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }

    /// As from a pipe that gives one byte at a time.
    fn lines(input: &[u8], len_max: usize) -> Vec<Result<Vec<u8>, String>> {
        Lines::new(BufReader::with_capacity(1, input), len_max).map(|line| line.map_err(|it| it.to_string())).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_lines() {
        // In UTF-16, 上 has a byte of 10 and 不 one of 13.
        let expected = ["上不", "", " a\rb ", "🚢"];
        for text in [expected.join("\n"), expected.join("\n") + "\n", expected.join("\r\n") + "\r\n"] {
            let marked = format!("\u{feff}{text}").into_bytes();
            for saved in [utf16(&text, u16::to_le_bytes), utf16(&text, u16::to_be_bytes), marked, text.into_bytes()] {
                assert_eq!(lines(&saved, 6), expected.map(|line| Ok(line.into())), "{saved:?}");
            }
        }
        assert_eq!((lines(b"", 6), lines(b"\xef\xbb\xbf", 6), lines(b"\xff\xfe", 6)), (vec![], vec![], vec![]));
    }

    #[test]
    fn bytes_without_a_mark_pass_as_they_are() {
        for line in [&b"\xef"[..], b"\xef\xbb", b"\xef\xbbx", b"\xff\0", b"\xb6\xa9\xb5\xa5"] {
            assert_eq!(lines(line, 6), [Ok(line.to_vec())]);
            assert_eq!(lines(&[line, b"\n\xff\xfe"].concat(), 6), [Ok(line.to_vec()), Ok(b"\xff\xfe".to_vec())]);
        }
    }

    #[test]
    fn a_line_does_not_wait_for_the_next() {
        struct Silent;
        impl Read for Silent {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                panic!("it would block here");
            }
        }
        for typed in [b"\n".to_vec(), utf16("\n", u16::to_le_bytes)] {
            assert_eq!(Lines::new(BufReader::new(typed.chain(Silent)), 6).next().unwrap().unwrap(), b"");
        }
    }

    #[test]
    fn a_long_or_broken_line_is_named_and_is_the_last() {
        let failure = |message: &str| [Ok(b"ok".to_vec()), Err(message.to_owned())];
        for text in ["ok\n1234567\nnext", "ok\n123456\r\r\n", "ok\n上上上"] {
            assert_eq!(lines(text.as_bytes(), 6), failure("line 2 is longer than 6 bytes"));
            assert_eq!(lines(&utf16(text, u16::to_le_bytes), 6), failure("line 2 is longer than 6 bytes"));
        }
        for tail in [&b"a"[..], b"\0\xd8\n\0"] {
            let broken = [&utf16("ok\n", u16::to_le_bytes), tail].concat();
            assert_eq!(lines(&broken, 6), failure("line 2 is not valid UTF-16; save the text as UTF-8"));
        }
        for start in [&b""[..], b"\xff\xfe"] {
            let endless = BufReader::new(start.chain(io::repeat(b'a')));
            assert!(matches!(Lines::new(endless, 6).next(), Some(Err(LineError::TooLong { line: 1, .. }))));
        }
    }
}
