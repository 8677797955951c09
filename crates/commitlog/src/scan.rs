//! Finds the frames in a segment, those behind a hole included.

use std::ops::Range;

use bytes::Bytes;

use crate::Error;
use crate::frame::{self, Header};
use crate::segment::{self, HOLE, Segment};
use crate::tear::{self, is_zero};

/// The zeros at the end of a segment are passed over in steps of this length.
const STEP_LEN: usize = 4096;

pub(crate) struct Scan {
    pub contents: Bytes,
    /// The start of each frame. It ends before the first record that is torn, or whose header is lost and not known to
    /// have been synced.
    pub table: Vec<u32>,
    /// Where the last frame of `table` ends in `contents`.
    pub end: usize,
    /// The bytes of the frames that no later frame says were synced.
    pub unvouched: Range<usize>,
    /// The first record in `table` that is no longer whole.
    pub hole: Option<u64>,
    /// Whether there is more behind `end` than a mark and zeros.
    pub is_torn: bool,
    /// Whether no torn write can have left what is behind `end`.
    pub has_damaged_end: bool,
}

impl Scan {
    pub fn of(segment: &Segment) -> Result<Self, Error> {
        let contents = Bytes::from(segment.file.read_all().map_err(Error::reading(&segment.path))?);
        let (first, salt) = (segment.header.id.first, segment.header.salt);
        // This bound on an index rules out a chance match of a checksum.
        let indexes = first..=first + (contents.len() / frame::HEADER_LEN) as u64;
        let used = contents.chunks(STEP_LEN).rposition(|block| !is_zero(block)).map_or(0, |last| (last + 1) * STEP_LEN);

        // For each index, the frame's bytes and whether they are whole.
        let mut frames: Vec<(Range<usize>, bool)> = Vec::new();
        let (mut at, mut synced_end) = (segment::HEADER_LEN, first);
        while at < used.min(contents.len()) {
            let next = first + frames.len() as u64;
            let header = Header::decode(&contents[at..], salt);
            let Some(header) = header.filter(|header| header.index >= next && indexes.contains(&header.index)) else {
                at += frame::ALIGNMENT;
                continue;
            };
            synced_end = synced_end.max(header.synced_end);
            if !header.is_mark() {
                let is_whole = header.record(header.index, &contents.slice(at + frame::HEADER_LEN..)).is_some();
                frames.resize((header.index - first) as usize, (HOLE as usize..0, false));
                frames.push((at..at + header.stored_len(), is_whole));
            }
            at += header.stored_len();
        }

        let synced = (synced_end - first) as usize;
        frames.resize(frames.len().max(synced), (HOLE as usize..0, false));
        let mark = |nth: usize| Header::mark(first + nth as u64).encode(salt);
        let is_torn = |&nth: &usize| {
            let (bytes, is_whole) = frames[nth].clone();
            !is_whole && (bytes.is_empty() || tear::explains_frame(&contents, bytes, &mark(nth)))
        };
        frames.truncate((synced..frames.len()).find(is_torn).unwrap_or(frames.len()));
        let end = frames.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0).max(segment::HEADER_LEN);
        let mut rest = contents.get(end..used.min(contents.len())).unwrap_or_default();
        let has_damaged_end = frames.last().is_none_or(|(bytes, _)| !bytes.is_empty())
            && Header::decode(rest, salt).is_none()
            && !tear::explains_header(&contents, end, &mark(frames.len()));
        if Header::decode(rest, salt).is_some_and(|header| header.is_mark()) {
            rest = &rest[frame::HEADER_LEN..];
        }
        Ok(Self {
            table: frames.iter().map(|(bytes, _)| bytes.start as u32).collect(),
            end,
            unvouched: frames.get(synced).map_or(0..0, |(bytes, _)| bytes.start..end.min(contents.len())),
            hole: frames.iter().position(|(_, is_whole)| !is_whole).map(|nth| first + nth as u64),
            is_torn: !is_zero(rest),
            has_damaged_end,
            contents,
        })
    }
}
