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

/// Whether a sector of the frame is, from the frame's start on, as it was when `mark` ended the log there. A header
/// may be valid even so, since it ends in the same bytes as the mark.
pub(crate) fn explains_frame(contents: &[u8], frame: Range<usize>, mark: &[u8; HEADER_LEN]) -> bool {
    (frame.start / SECTOR_LEN..frame.end.div_ceil(SECTOR_LEN)).any(|sector| {
        let (start, end) = (frame.start.max(sector * SECTOR_LEN), contents.len().min((sector + 1) * SECTOR_LEN));
        let found = contents.get(start..end).unwrap_or_default();
        let marked = mark.iter().skip(start - frame.start).chain(std::iter::repeat(&0));
        is_zero(found) || found.iter().eq(marked.take(found.len()))
    })
}

/// Whether a tear explains the bytes at `at`, where a frame could start and none does.
pub(crate) fn explains_header(contents: &[u8], at: usize, mark: &[u8; HEADER_LEN]) -> bool {
    // With nothing behind it, it can only have been a mark.
    explains_frame(contents, at..at + HEADER_LEN, mark) || contents.get(at + HEADER_LEN..).is_none_or(is_zero)
}
