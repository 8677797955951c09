//! Tells a torn write from damage, for frames that no later one vouches for.
//!
//! The mark behind the last sync is not synced itself, so after a power loss such a frame may well have been
//! acknowledged. A tear leaves a whole sector as it was before: zeros, or the mark. Anything else is damage.

use std::ops::Range;

use crate::frame::HEADER_LEN;
use crate::fs::SECTOR_LEN;

/// Cuts the range where sectors meet.
fn pieces(bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let sectors = bytes.start / SECTOR_LEN..bytes.end.div_ceil(SECTOR_LEN);
    sectors.map(move |sector| bytes.start.max(sector * SECTOR_LEN)..bytes.end.min((sector + 1) * SECTOR_LEN))
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |bits, byte| bits | byte) == 0
}

/// For a frame with a valid header and a wrong payload.
pub(crate) fn explains_payload(contents: &[u8], frame: Range<usize>) -> bool {
    pieces(frame).any(|piece| contents.get(piece).is_none_or(is_zero))
}

/// For a place where a frame could start, and none does.
pub(crate) fn explains_header(contents: &[u8], at: usize, mark: &[u8; HEADER_LEN]) -> bool {
    let is_old = |piece: Range<usize>| {
        contents
            .get(piece.clone())
            .is_none_or(|found| is_zero(found) || *found == mark[piece.start - at..piece.end - at])
    };
    // With nothing behind it, it can only have been a mark.
    pieces(at..at + HEADER_LEN).any(is_old) || is_zero(&contents[at + HEADER_LEN..])
}
