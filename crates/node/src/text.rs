//! Text as people save it: UTF-8 with or without a byte order mark, UTF-16 with one, and LF or CRLF.
//!
//! [`decode`] is the only place that knows of encodings. Input that is not UTF-16 passes through it byte for byte, so
//! its users decide what to do with bytes that are not UTF-8.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const FILE_LEN_MAX: usize = 1 << 20;

/// Drops a byte order mark, and turns UTF-16 into UTF-8, with U+FFFD for what is broken in it. Nothing comes out until
/// the first three bytes have arrived.
pub fn decode(input: impl Read) -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
}

/// Reads a small file, and ends each of its lines with LF. Bytes that are not UTF-8, such as a comment in GBK, become
/// U+FFFD, so pass every part that is used to [`check`].
pub fn read(path: &Path) -> anyhow::Result<String> {
    let (name, mut saved, mut decoded) = (path.display(), Vec::new(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(FILE_LEN_MAX as u64 + 1).read_to_end(&mut saved))
        .with_context(|| format!("cannot read the file {name}"))?;
    ensure!(saved.len() <= FILE_LEN_MAX, "{name} is larger than 1MiB, too large for a configuration file");
    decode(&saved[..]).read_to_end(&mut decoded)?;
    ensure!(!decoded.contains(&0), "{name} is not text, or is UTF-16 without a byte order mark; save it as UTF-8");
    Ok(String::from_utf8_lossy(&decoded).lines().flat_map(|line| [line, "\n"]).collect())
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

/// The lines of a stream, empty ones included, each without its LF or CRLF and as soon as it has arrived. A line of
/// more than `len_max` bytes is an error, and is not read to its end. No line follows an error.
pub fn lines(mut input: impl BufRead, len_max: usize) -> impl Iterator<Item = anyhow::Result<Vec<u8>>> {
    let mut read_line = move |number: u64| {
        let mut line = Vec::new();
        if input.by_ref().take((len_max + "\r\n".len()) as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        ensure!(line.len() <= len_max, "line {number} is longer than {len_max} bytes");
        Ok(Some(line))
    };
    let mut has_failed = false;
    (1..).map_while(move |number| {
        let line = if has_failed { return None } else { read_line(number) };
        has_failed = line.is_err();
        line.transpose()
    })
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }

    /// Reads as from a pipe that gives one byte at a time.
    fn lines(input: &[u8], len_max: usize) -> Vec<Result<Vec<u8>, String>> {
        let pipe =
            input.chunks(1).fold(Box::new(io::empty()) as Box<dyn Read>, |pipe, byte| Box::new(pipe.chain(byte)));
        super::lines(decode(pipe), len_max).map(|line| line.map_err(|it| it.to_string())).collect()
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
        for typed in [b"ok\n".to_vec(), utf16("ok\n", u16::to_le_bytes)] {
            assert_eq!(super::lines(decode(typed.chain(Silent)), 6).next().unwrap().unwrap(), b"ok");
        }
        assert_eq!(super::lines(BufReader::new(b"\n".chain(Silent)), 6).next().unwrap().unwrap(), b"");
    }

    #[test]
    fn a_long_line_is_named_and_is_the_last_and_a_broken_one_is_marked() {
        let failure = |message: &str| [Ok(b"ok".to_vec()), Err(message.to_owned())];
        for text in ["ok\n1234567\nnext", "ok\n123456\r\r\n", "ok\n上上上"] {
            assert_eq!(lines(text.as_bytes(), 6), failure("line 2 is longer than 6 bytes"));
            assert_eq!(lines(&utf16(text, u16::to_le_bytes), 6), failure("line 2 is longer than 6 bytes"));
        }
        for tail in [&b"a"[..], b"\0\xd8\n\0"] {
            let broken = [&utf16("ok\n", u16::to_le_bytes), tail].concat();
            assert_eq!(lines(&broken, 6), ["ok", "\u{fffd}"].map(|line| Ok(line.into())));
        }
        for start in [&b""[..], b"\xff\xfe"] {
            let endless = super::lines(decode(start.chain(io::repeat(b'a'))), 6).next().unwrap();
            assert_eq!(endless.unwrap_err().to_string(), "line 1 is longer than 6 bytes");
        }
    }
}
