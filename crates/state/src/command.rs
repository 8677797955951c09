//! A command's bytes in the log: its header behind a length, then the attached messages.

use bytes::BufMut;
use prost::Message;

use crate::pb;
use crate::pb::command::Kind;

/// The header of a command, to be followed by its attached messages.
pub struct Framed(pb::Command);

impl Framed {
    pub fn new(kind: Kind) -> Self {
        Self(pb::Command { kind: Some(kind) })
    }

    /// Of the whole command, attached messages included.
    pub fn stored_len(&self) -> usize {
        let len = self.0.encoded_len();
        prost::length_delimiter_len(len) + len + self.0.kind.as_ref().map_or(0, attached_len)
    }

    pub fn store_header(&self, out: &mut impl BufMut) {
        self.0.encode_length_delimited(out).expect("the buffer grows");
    }
}

/// Returns the command, and where its attached messages begin.
pub(crate) fn parse(bytes: &[u8]) -> Option<(Kind, usize)> {
    let mut rest = bytes;
    let kind = pb::Command::decode_length_delimited(&mut rest).ok()?.kind?;
    (attached_len(&kind) == rest.len()).then_some((kind, bytes.len() - rest.len()))
}

fn attached_len(kind: &Kind) -> usize {
    let len = |message: &pb::Attached| message.len as usize;
    match kind {
        Kind::Append(append) => append.messages.iter().map(len).sum(),
        Kind::Release(release) => release.timers.iter().filter_map(|timer| timer.message.as_ref()).map(len).sum(),
        Kind::Bury(bury) => bury.message.as_ref().map_or(0, len),
        _ => 0,
    }
}
