//! Replaces the `:authority` of every request.
//!
//! Given a list of addresses, the Python and Go SDKs send the whole list as the authority, and the `h2` crate resets
//! such a stream before any layer sees it. Header compression is stateful, so one header cannot be changed in place:
//! each block is decoded, and written again as plain literals. All other frames pass through.

use std::io;

use bytes::{BufMut, BytesMut};
use loona_hpack::Decoder;

/// The longest header block, compressed or not.
pub const HEADERS_LEN_MAX: usize = 64 << 10;
const AUTHORITY: &[u8] = b"ferrymq";

const PREFACE_LEN: usize = 24;
const HEAD_LEN: usize = 9;
/// This and the next are the defaults of HTTP/2, which the server does not raise.
const FRAME_LEN_MAX: usize = 16_384;
const TABLE_LEN: usize = 4096;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_LEN: usize = 5;

pub struct Rewriter {
    decoder: Decoder<'static>,
    /// How many of the next bytes go through unread.
    passing: usize,
    /// The start of the current frame: its head, and its payload too if it carries headers.
    frame: Vec<u8>,
    block: Option<Block>,
}

/// Headers that are spread over frames.
struct Block {
    stream: [u8; 4],
    end_stream: u8,
    bytes: Vec<u8>,
}

impl Default for Rewriter {
    fn default() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(TABLE_LEN);
        Self { decoder, passing: PREFACE_LEN, frame: Vec::new(), block: None }
    }
}

impl Rewriter {
    /// Takes a client's bytes, cut anywhere. After an error the connection must close.
    pub fn feed(&mut self, mut input: &[u8], out: &mut BytesMut) -> io::Result<()> {
        while !input.is_empty() {
            let wanted = if self.passing > 0 { self.passing } else { self.frame_len()? - self.frame.len() };
            let taken;
            (taken, input) = input.split_at(wanted.min(input.len()));
            if self.passing > 0 {
                self.passing -= taken.len();
                out.put_slice(taken);
                continue;
            }
            self.frame.extend_from_slice(taken);
            if self.frame.len() == self.frame_len()? {
                self.end_frame(out)?;
                self.frame.clear();
            }
        }
        Ok(())
    }

    /// How much of the current frame is gathered, as far as that is known yet.
    fn frame_len(&self) -> io::Result<usize> {
        match self.frame.first_chunk::<HEAD_LEN>() {
            Some(head @ [_, _, _, HEADERS | CONTINUATION, ..]) if payload_len(head) > FRAME_LEN_MAX => {
                Err(invalid("a frame is too long"))
            }
            Some(head @ [_, _, _, HEADERS | CONTINUATION, ..]) => Ok(HEAD_LEN + payload_len(head)),
            _ => Ok(HEAD_LEN),
        }
    }

    fn end_frame(&mut self, out: &mut BytesMut) -> io::Result<()> {
        let (head, payload) = self.frame.split_first_chunk::<HEAD_LEN>().expect("a whole frame has its head");
        let [_, _, _, kind, flags, stream @ ..] = *head;
        let block = match (kind, self.block.take()) {
            (HEADERS, None) => {
                let bytes = fragment(flags, payload).ok_or_else(|| invalid("a frame is all padding"))?.to_vec();
                Block { stream, end_stream: flags & END_STREAM, bytes }
            }
            (CONTINUATION, Some(mut block)) if block.stream == stream && block.bytes.len() < HEADERS_LEN_MAX => {
                block.bytes.extend_from_slice(payload);
                block
            }
            (CONTINUATION, _) | (_, Some(_)) => return Err(invalid("a header block is too long, or out of order")),
            (_, None) => {
                self.passing = payload_len(head);
                out.put_slice(head);
                return Ok(());
            }
        };
        match flags & END_HEADERS {
            0 => self.block = Some(block),
            _ => self.rewrite(&block, out)?,
        }
        Ok(())
    }

    fn rewrite(&mut self, block: &Block, out: &mut BytesMut) -> io::Result<()> {
        let mut plain = Vec::with_capacity(1024);
        let decoded = self.decoder.decode_with_cb(&block.bytes, |name, value| {
            if plain.len() <= HEADERS_LEN_MAX {
                // The zero begins a literal with a new name, which no table remembers.
                plain.push(0);
                put_string(&name, &mut plain);
                put_string(if *name == *b":authority" { AUTHORITY } else { &value }, &mut plain);
            }
        });
        decoded.map_err(|cause| invalid(&format!("cannot decode a header block: {cause}")))?;
        // A few bytes can stand for a large block, so the output is bounded too.
        if plain.len() > HEADERS_LEN_MAX || out.len() > 256 * HEADERS_LEN_MAX {
            return Err(invalid("the headers are too long"));
        }
        let (mut rest, mut kind, mut flags) = (&plain[..], HEADERS, block.end_stream);
        loop {
            let part;
            (part, rest) = rest.split_at(rest.len().min(FRAME_LEN_MAX));
            out.put_uint(part.len() as u64, 3);
            out.put_slice(&[kind, flags | if rest.is_empty() { END_HEADERS } else { 0 }]);
            out.put_slice(&block.stream);
            out.put_slice(part);
            if rest.is_empty() {
                return Ok(());
            }
            (kind, flags) = (CONTINUATION, 0);
        }
    }
}

fn payload_len(head: &[u8; HEAD_LEN]) -> usize {
    u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize
}

/// A HEADERS payload without its padding and its priority.
fn fragment(flags: u8, payload: &[u8]) -> Option<&[u8]> {
    let (&padding, rest) = if flags & PADDED != 0 { payload.split_first()? } else { (&0, payload) };
    let start = if flags & PRIORITY != 0 { PRIORITY_LEN } else { 0 };
    rest.get(start..rest.len().checked_sub(padding.into())?)
}

fn put_string(text: &[u8], out: &mut Vec<u8>) {
    loona_hpack::encoder::encode_integer_into(text.len(), 7, 0, out).expect("a vector takes any bytes");
    out.extend_from_slice(text);
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use loona_hpack::Encoder;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn headers(authority: &[u8]) -> [(&[u8], &[u8]); 2] {
        [(b":authority", authority), (b"x-mq-client-id", &[b'c'; 200])]
    }

    /// Two requests, of which the second refers to the table, and a frame of data after each.
    fn conversation() -> Vec<u8> {
        let (mut encoder, list) = (Encoder::new(), b"127.0.0.2:8081,127.0.0.3:8081");
        let (first, second) = (encoder.encode(headers(list)), encoder.encode(headers(list)));
        let padded = [&[2][..], &[0; PRIORITY_LEN], &first[..10], &[0, 0]].concat();
        let frames = [
            vec![b'P'; PREFACE_LEN],
            frame(HEADERS, PADDED | PRIORITY, &padded),
            frame(CONTINUATION, END_HEADERS, &first[10..]),
            frame(0, 0, b"data"),
            frame(HEADERS, END_HEADERS | END_STREAM, &second),
            frame(0, 0, b""),
        ];
        frames.concat()
    }

    fn rewritten(input: &[u8], step: usize) -> io::Result<BytesMut> {
        let (mut rewriter, mut out) = (Rewriter::default(), BytesMut::new());
        input.chunks(step).try_for_each(|chunk| rewriter.feed(chunk, &mut out)).map(|()| out)
    }

    #[test]
    fn only_the_authority_changes_however_the_bytes_are_cut() {
        let whole = rewritten(&conversation(), usize::MAX).unwrap();
        let plain = &whole[PREFACE_LEN + HEAD_LEN..][..payload_len(whole[PREFACE_LEN..].first_chunk().unwrap())];
        let decoded = Decoder::new().decode(plain).unwrap();
        assert_eq!(decoded, headers(AUTHORITY).map(|(name, value)| (name.to_vec(), value.to_vec())));
        let expected = [
            vec![b'P'; PREFACE_LEN],
            frame(HEADERS, END_HEADERS, plain),
            frame(0, 0, b"data"),
            frame(HEADERS, END_HEADERS | END_STREAM, plain),
            frame(0, 0, b""),
        ];
        for step in 1..40 {
            assert_eq!(rewritten(&conversation(), step).unwrap(), expected.concat());
        }
    }

    #[test]
    fn headers_that_expand_without_bound_are_refused() {
        // The block is a literal that the table remembers, and then references to it.
        let block = [&[0x40, 1, b'a', 126][..], &[b'v'; 126], &[0xBE; 10_000]].concat();
        let input = [vec![0; PREFACE_LEN], frame(HEADERS, END_HEADERS, &block)].concat();
        assert_eq!(rewritten(&input, 100).unwrap_err().to_string(), "the headers are too long");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damage_has_the_same_result_however_the_bytes_are_cut(damage in vec(any::<(usize, u8)>(), 1..6), step in 1..50usize) {
            let mut input = conversation();
            let len = input.len();
            damage.into_iter().for_each(|(at, byte)| input[at % len] = byte);
            if let (Ok(cut), Ok(whole)) = (rewritten(&input, step), rewritten(&input, usize::MAX)) {
                prop_assert_eq!(cut, whole);
            }
        }
    }
}
