//! Tells a torn write from damage, for frames that no later one vouches for.
//!
//! The mark behind the last sync is not synced itself, so after a power loss such a frame may well have been
//! acknowledged. A tear leaves a whole sector as it was before: zeros, or the mark. Anything else is damage.

use std::ops::Range;

use crate::frame::HEADER_LEN;
use crate::fs::SECTOR_LEN;

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |bits, byte| bits | byte) == 0
}

/// The sectors that the range touches, without what lies before it.
fn sectors(contents: &[u8], bytes: Range<usize>) -> impl Iterator<Item = (usize, &[u8])> {
    (bytes.start / SECTOR_LEN..bytes.end.div_ceil(SECTOR_LEN)).map(move |sector| {
        let (start, end) = (bytes.start.max(sector * SECTOR_LEN), contents.len().min((sector + 1) * SECTOR_LEN));
        (start, contents.get(start..end).unwrap_or_default())
    })
}

/// For a frame with a valid header and a wrong payload.
pub(crate) fn explains_payload(contents: &[u8], frame: Range<usize>) -> bool {
    sectors(contents, frame).any(|(_, found)| is_zero(found))
}

/// For a place where a frame could start, and none does.
pub(crate) fn explains_header(contents: &[u8], at: usize, mark: &[u8; HEADER_LEN]) -> bool {
    let is_old = |(start, found): (usize, &[u8])| {
        let marked = mark[start - at..].iter().chain(std::iter::repeat(&0));
        is_zero(found) || found.iter().eq(marked.take(found.len()))
    };
    // With nothing behind it, it can only have been a mark.
    sectors(contents, at..at + HEADER_LEN).any(is_old) || contents.get(at + HEADER_LEN..).is_none_or(is_zero)
}
