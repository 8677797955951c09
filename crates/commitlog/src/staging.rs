//! Frames on their way into the active segment, laid out so that they can also be written as whole blocks.

use crate::fs::BLOCK_LEN;

/// After a larger record, the memory goes back.
const KEPT_LEN_MAX: usize = 4 << 20;

pub(crate) struct Staging {
    /// From `start` on: the written part of the segment's last block, and then what is not written yet.
    bytes: Vec<u8>,
    /// Where the memory is aligned like a block.
    start: usize,
    written: usize,
}

impl Staging {
    /// Continues a segment with these contents from byte `written` on.
    pub fn new(contents: &[u8], written: usize) -> Self {
        let mut staging = Self { bytes: Vec::new(), start: 0, written };
        let head = (written - written % BLOCK_LEN..written).map(|at| contents.get(at).copied().unwrap_or(0));
        staging.room_for(BLOCK_LEN).extend(head);
        staging
    }

    /// Where in the segment [`unwritten`](Self::unwritten) belongs.
    pub fn written(&self) -> usize {
        self.written
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.start + self.written % BLOCK_LEN..]
    }

    pub fn end(&self) -> usize {
        self.written + self.unwritten().len()
    }

    /// To which up to `len` bytes may be added.
    pub fn room_for(&mut self, len: usize) -> &mut Vec<u8> {
        if self.bytes.capacity() - self.bytes.len() < len + BLOCK_LEN {
            self.reallocate((self.bytes.len() + len).next_power_of_two());
        }
        &mut self.bytes
    }

    /// Gives `write` the blocks that the unwritten bytes touch, filled up with zeros, and where they belong.
    pub fn as_blocks<T>(&mut self, write: impl FnOnce(&[u8], usize) -> T) -> T {
        let len = self.bytes.len();
        self.bytes.resize(self.start + (len - self.start).next_multiple_of(BLOCK_LEN), 0);
        let result = write(&self.bytes[self.start..], self.written - self.written % BLOCK_LEN);
        self.bytes.truncate(len);
        result
    }

    pub fn note_written(&mut self) {
        self.written = self.end();
        self.bytes.drain(self.start..self.bytes.len() - self.written % BLOCK_LEN);
        if self.bytes.capacity() > KEPT_LEN_MAX {
            self.reallocate(BLOCK_LEN);
        }
    }

    fn reallocate(&mut self, len: usize) {
        let mut bytes = Vec::<u8>::with_capacity(len + 2 * BLOCK_LEN);
        let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK_LEN;
        bytes.resize(start, 0);
        bytes.extend_from_slice(&self.bytes[self.start..]);
        (self.bytes, self.start) = (bytes, start);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::crash_tests::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn blocks_are_aligned_and_repeat_what_was_written(
            first in 0..3 * BLOCK_LEN,
            rounds in prop::collection::vec(prop::collection::vec(0..5 * BLOCK_LEN, 1..4), 1..8),
        ) {
            let byte = |at: usize| (at % 251) as u8 + 1;
            let mut segment = Vec::from_iter((0..first).map(byte));
            let mut staging = Staging::new(&segment, first);
            for lens in rounds {
                let written = segment.len();
                for len in lens {
                    segment.extend((segment.len()..segment.len() + len).map(byte));
                    staging.room_for(len).extend_from_slice(&segment[segment.len() - len..]);
                }
                prop_assert_eq!((staging.written(), staging.unwritten()), (written, &segment[written..]));
                staging.as_blocks(|blocks, at| {
                    assert_eq!([blocks.as_ptr().addr(), blocks.len(), at].map(|it| it % BLOCK_LEN), [0; 3]);
                    let (used, padding) = blocks.split_at(segment.len() - at);
                    assert!(at <= written && used == &segment[at..] && crate::tear::is_zero(padding));
                });
                staging.note_written();
            }
        }
    }
}
