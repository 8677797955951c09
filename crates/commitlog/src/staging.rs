//! Frames on their way into the active segment, laid out so that they can also be written as whole blocks.

use std::alloc::{Layout, handle_alloc_error};

use memmap2::MmapMut;

use crate::fs::BLOCK_LEN;

const SMALL_LEN: usize = 64 << 10;
/// A write from a huge page reaches the device in one piece, rather than in one for each 4 KiB. A virtual disk then
/// takes up to half as much again.
const HUGE_PAGE_LEN: usize = 2 << 20;
/// The most memory that is kept after a write. What a larger record has needed is given back.
const KEPT_LEN_MAX: usize = 4 << 20;

/// Memory that is aligned like a block, and like a huge page unless it is small.
struct Pages {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Pages {
    fn new(len_min: usize) -> Self {
        let is_small = len_min <= SMALL_LEN;
        let (len, alignment) =
            if is_small { (SMALL_LEN, BLOCK_LEN) } else { (len_min.next_multiple_of(HUGE_PAGE_LEN), HUGE_PAGE_LEN) };
        let layout = Layout::from_size_align(len, alignment).expect("a record's length is bounded");
        let map = MmapMut::map_anon(len + alignment).unwrap_or_else(|_| handle_alloc_error(layout));
        let start = map.as_ptr().addr().wrapping_neg() % alignment;
        #[cfg(target_os = "linux")]
        if !is_small {
            // The advice may fail, since small pages work too.
            _ = map.advise_range(memmap2::Advice::HugePage, start, len);
        }
        Self { map, start, len }
    }

    fn get(&self) -> &[u8] {
        &self.map[self.start..][..self.len]
    }

    fn get_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.len]
    }
}

pub(crate) struct Staging {
    /// The written part of the segment's last block, and then what is not written yet.
    pages: Pages,
    len: usize,
    written: usize,
}

impl Staging {
    /// Continues a segment with these contents from byte `written` on.
    pub fn new(contents: &[u8], written: usize) -> Self {
        let mut staging = Self { pages: Pages::new(0), len: 0, written };
        staging.restart(contents, written);
        staging
    }

    /// Like [`new`](Self::new), in the same memory.
    pub fn restart(&mut self, contents: &[u8], written: usize) {
        (self.len, self.written) = (0, written);
        let head_len = written % BLOCK_LEN;
        for (byte, at) in self.add(head_len).iter_mut().zip(written - head_len..) {
            *byte = contents.get(at).copied().unwrap_or(0);
        }
    }

    /// Where in the segment [`unwritten`](Self::unwritten) belongs.
    pub fn written(&self) -> usize {
        self.written
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.pages.get()[self.written % BLOCK_LEN..self.len]
    }

    pub fn end(&self) -> usize {
        self.written + self.unwritten().len()
    }

    /// Adds `len` bytes at the end, all of which the caller must set.
    pub fn add(&mut self, len: usize) -> &mut [u8] {
        let added = self.len..self.len + len;
        if added.end > self.pages.len {
            self.reallocate(added.end);
        }
        self.len = added.end;
        &mut self.pages.get_mut()[added]
    }

    /// The blocks that the unwritten bytes touch, filled up with zeros, and where they belong.
    pub fn as_blocks(&mut self) -> (&[u8], usize) {
        let blocks = &mut self.pages.get_mut()[..self.len.next_multiple_of(BLOCK_LEN)];
        blocks[self.len..].fill(0);
        (blocks, self.written - self.written % BLOCK_LEN)
    }

    pub fn note_written(&mut self) {
        self.written = self.end();
        let head = self.len - self.written % BLOCK_LEN..self.len;
        self.len = head.len();
        self.pages.get_mut().copy_within(head, 0);
        if self.pages.len > KEPT_LEN_MAX {
            self.reallocate(self.len);
        }
    }

    fn reallocate(&mut self, len_min: usize) {
        let mut pages = Pages::new(len_min);
        pages.get_mut()[..self.len].copy_from_slice(&self.pages.get()[..self.len]);
        self.pages = pages;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    /// Each round adds runs of bytes with these lengths, and writes them.
    fn check(staging: &mut Staging, first: usize, rounds: Vec<Vec<usize>>) {
        let byte = |at: usize| (at % 251) as u8 + 1;
        let mut segment = Vec::from_iter((0..first).map(byte));
        staging.restart(&segment, first);
        for lens in rounds {
            let written = segment.len();
            for len in lens {
                segment.extend((segment.len()..segment.len() + len).map(byte));
                staging.add(len).copy_from_slice(&segment[segment.len() - len..]);
            }
            assert!((staging.written(), staging.unwritten()) == (written, &segment[written..]));
            let (blocks, at) = staging.as_blocks();
            assert_eq!([blocks.as_ptr().addr(), blocks.len(), at].map(|it| it % BLOCK_LEN), [0; 3]);
            let (used, padding) = blocks.split_at(segment.len() - at);
            assert!(at <= written && used == &segment[at..] && crate::tear::is_zero(padding));
            staging.note_written();
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn blocks_are_aligned_and_repeat_what_was_written(
            firsts in [0..3 * BLOCK_LEN, 0..3 * BLOCK_LEN],
            rounds in prop::collection::vec(prop::collection::vec(0..5 * BLOCK_LEN, 1..4), 1..8),
        ) {
            let mut staging = Staging::new(&[], 0);
            firsts.into_iter().for_each(|first| check(&mut staging, first, rounds.clone()));
        }
    }

    #[test]
    fn it_grows_into_huge_pages_and_gives_back_all_but_a_few() {
        let mut staging = Staging::new(&[], 0);
        check(&mut staging, 7, vec![vec![SMALL_LEN - 7], vec![9, SMALL_LEN], vec![3]]);
        assert_eq!((staging.pages.len, staging.pages.get().as_ptr().addr() % HUGE_PAGE_LEN), (HUGE_PAGE_LEN, 0));
        check(&mut staging, 7, vec![vec![9, KEPT_LEN_MAX], vec![3]]);
        assert_eq!(staging.pages.len, SMALL_LEN);
    }
}
