//! The key index, which leads from a message's key or id to its position.
//!
//! Random keys would make RocksDB compact far more than all else does. So postings are appended to the pages of an open
//! run, and a full run is sealed: it is rewritten once, into buckets by digest. A lookup reads one bucket of each
//! sealed run. A digest can collide, so the caller must check each message that it finds.

use std::collections::{BTreeSet, HashSet};
use std::ops::{ControlFlow, Range, RangeInclusive};

use bytes::{Buf, BufMut};
use ferrymq_model::{Position, Timestamp};

use crate::apply::{Apply, Located};
use crate::keys::{Key, POSTING_LEN, Table};
use crate::{Error, State, TopicId, pb};

const PAGE_POSTINGS: u32 = 256;
const RUN_PAGES: u32 = 512;
const BUCKETS: u32 = 512;

fn mix(topic: TopicId, digest: u32) -> u32 {
    digest ^ (topic.0 as u32).wrapping_mul(0x9E37_79B1)
}

fn postings(bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    bytes.chunks_exact(POSTING_LEN).map(|posting| ({ posting }.get_u32_le(), posting))
}

fn run_key(run: u64) -> Key {
    Table::Runs.key().u64(run)
}

fn page_key(run: u64, page: u32) -> Key {
    Table::RunPages.key().u64(run).u32(page)
}

fn bucket_key(run: u64, bucket: u32) -> Key {
    Table::RunBuckets.key().u64(run).u32(bucket)
}

impl Apply<'_> {
    /// Adds postings for the message's id and keys. A pending message's digests are inverted, so that only an
    /// operator's search finds it.
    pub fn post_keys(&mut self, topic: TopicId, message: &Located<'_>, is_pending: bool) {
        for &digest in [&message.attached.id].into_iter().chain(&message.attached.keys) {
            let mut posting = [0; POSTING_LEN];
            let mut unwritten = &mut posting[..];
            unwritten.put_u32_le(mix(topic, if is_pending { !digest } else { digest }));
            unwritten.put_u64_le(message.position.0);
            self.postings.push(posting);
        }
    }

    pub fn store_postings(&mut self) -> Result<(), Error> {
        let mut rest = &self.postings[..];
        while !rest.is_empty() {
            let mut run = self.state.open_run()?;
            let (page, used) = (page_key(run.number, run.len / PAGE_POSTINGS), run.len % PAGE_POSTINGS);
            let added;
            (added, rest) = rest.split_at(rest.len().min((PAGE_POSTINGS - used) as usize));
            match used {
                0 => self.store.insert_bytes(page, added.as_flattened().to_vec()),
                _ => self.store.append(page, added.as_flattened())?,
            }
            run.first_millis = self.oldest_posted.0.min(if run.len == 0 { u64::MAX } else { run.first_millis });
            (run.last_millis, run.last_index) = (self.now.0, self.index);
            run.len += added.len() as u32;
            match run.len == RUN_PAGES * PAGE_POSTINGS {
                true => self.seal(run)?,
                false => self.store.put(Table::OpenRun.key(), &run),
            }
        }
        Ok(())
    }

    /// The number of the oldest run that has a posting from entry `floor` on, or that has no posting yet.
    pub fn first_run_from(&self, floor: u64) -> Result<u64, Error> {
        let (open, mut number) = (self.state.open_run()?, self.state.first_run());
        while number < open.number && self.state.sealed_run(number)?.last_index < floor {
            number += 1;
        }
        Ok(number + u64::from(number == open.number && open.len > 0 && open.last_index < floor))
    }

    pub fn drop_runs(&self, runs: Range<u64>) -> Result<(), Error> {
        let open = self.state.open_run()?.number;
        if runs.contains(&open) {
            self.store.put(Table::OpenRun.key(), &pb::RunRecord { number: open + 1, ..Default::default() });
            self.store.clear(Table::RunPages.key().u64(open));
        }
        let sealed_end = runs.end.min(open);
        self.store.clear_range(bucket_key(runs.start, 0)..bucket_key(sealed_end, 0));
        self.store.clear_range(run_key(runs.start)..run_key(sealed_end));
        Ok(())
    }

    fn seal(&self, run: pb::RunRecord) -> Result<(), Error> {
        // Each bucket gets a little more room than the average needs, so that few have to grow.
        let bucket_len = (RUN_PAGES * PAGE_POSTINGS / BUCKETS) as usize * POSTING_LEN * 9 / 8;
        let mut buckets = Vec::from_iter((0..BUCKETS).map(|_| Vec::with_capacity(bucket_len)));
        for page in 0..RUN_PAGES {
            let sort = |page: &[u8]| {
                postings(page).for_each(|(digest, posting)| buckets[(digest % BUCKETS) as usize].put_slice(posting));
            };
            self.store.read(&page_key(run.number, page), sort)?.ok_or(Error::Damaged("a run lacks a page"))?;
        }
        for (bucket, postings) in (0..).zip(buckets) {
            self.store.insert_bytes(bucket_key(run.number, bucket), postings);
        }
        // The pages go last, so that a reader who misses one finds the buckets.
        self.store.insert(run_key(run.number), &run);
        self.store.put(Table::OpenRun.key(), &pb::RunRecord { number: run.number + 1, ..Default::default() });
        self.store.clear(Table::RunPages.key().u64(run.number));
        Ok(())
    }
}

impl State {
    /// Visits, newest first, the messages of the topic that may have a key or an id with this digest and may have
    /// been stored within `times`. A message that has it twice is visited twice in a row.
    pub fn find_digest<B>(
        &self,
        topic: TopicId,
        digest: u32,
        times: &RangeInclusive<Timestamp>,
        mut visit: impl FnMut(Position) -> ControlFlow<B>,
    ) -> Result<Option<B>, Error> {
        self.store.unless_restored(|| {
            let (open, digest) = (self.open_run()?, mix(topic, digest));
            for number in (self.first_run()..=open.number).rev() {
                let run = if number == open.number { Ok(open) } else { self.sealed_run(number) };
                let found = run.and_then(|run| match run {
                    _ if run.len > 0 && run.last_millis < times.start().0 => Ok(None),
                    _ if run.first_millis > times.end().0 => Ok(Some(Vec::new())),
                    _ => self.find_in_run(run, &[digest % BUCKETS], |found| found == digest).map(Some),
                });
                let mut positions = match found {
                    Ok(Some(positions)) => positions,
                    Ok(None) => break,
                    Err(Error::Damaged(_)) if number < self.first_run() => break,
                    Err(cause) => return Err(cause),
                };
                let floor = self.floor();
                positions.retain(|position| position.index() >= floor);
                if let ControlFlow::Break(result) = positions.into_iter().rev().try_for_each(&mut visit) {
                    return Ok(Some(result));
                }
            }
            Ok(None)
        })
    }

    /// Visits, newest first, the messages of these topics that may have one of the digests, pending ones included.
    /// Once it has read `reads_max` buckets, it breaks with the time before which it has not looked.
    pub fn find_digests(
        &self,
        topics: &[TopicId],
        digests: &[u32],
        reads_max: usize,
        mut visit: impl FnMut(Position) -> ControlFlow<()>,
    ) -> Result<ControlFlow<Option<Timestamp>>, Error> {
        let mixed =
            topics.iter().flat_map(|&topic| digests.iter().flat_map(move |&it| [it, !it].map(|it| mix(topic, it))));
        let wanted = HashSet::<u32>::from_iter(mixed);
        let buckets = Vec::from_iter(BTreeSet::from_iter(wanted.iter().map(|digest| digest % BUCKETS)));
        self.store.unless_restored(|| {
            let (open, mut reads) = (self.open_run()?, 0);
            for number in (self.first_run()..=open.number).rev() {
                let run = if number == open.number { Ok(open) } else { self.sealed_run(number) };
                let mut positions = match run {
                    Ok(run) if reads >= reads_max => return Ok(ControlFlow::Break(Some(Timestamp(run.last_millis)))),
                    run => match run.and_then(|run| self.find_in_run(run, &buckets, |it| wanted.contains(&it))) {
                        Err(Error::Damaged(_)) if number < self.first_run() => break,
                        found => BTreeSet::from_iter(found?),
                    },
                };
                reads += buckets.len();
                positions = positions.split_off(&Position::new(self.floor(), 0).unwrap_or_default());
                if positions.into_iter().rev().try_for_each(&mut visit).is_break() {
                    return Ok(ControlFlow::Break(None));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The positions of the run's postings with a wanted digest, all of which must be in `buckets`. Those of one digest
    /// come oldest first.
    fn find_in_run(
        &self,
        run: pb::RunRecord,
        buckets: &[u32],
        is_wanted: impl Fn(u32) -> bool,
    ) -> Result<Vec<Position>, Error> {
        let gather = |key: Key, found: &mut Vec<_>| {
            self.store.read(&key, |bytes| {
                let wanted = postings(bytes).filter(|&(digest, _)| is_wanted(digest));
                found.extend(wanted.map(|(_, posting)| Position((&posting[4..]).get_u64_le())));
            })
        };
        let mut found = Vec::new();
        for page in 0..run.len.div_ceil(PAGE_POSTINGS) {
            // A missing page shows that the run is sealed, which may have happened during this walk.
            if gather(page_key(run.number, page), &mut found)?.is_none() {
                found.clear();
                for &bucket in buckets {
                    gather(bucket_key(run.number, bucket), &mut found)?
                        .ok_or(Error::Damaged("a run lacks a bucket"))?;
                }
                break;
            }
        }
        Ok(found)
    }

    fn first_run(&self) -> u64 {
        self.retention.read().first_run
    }

    fn sealed_run(&self, number: u64) -> Result<pb::RunRecord, Error> {
        self.store.get(&run_key(number))?.ok_or(Error::Damaged("a run is missing"))
    }

    fn open_run(&self) -> Result<pb::RunRecord, Error> {
        Ok(self.store.get(&Table::OpenRun.key())?.unwrap_or_default())
    }
}
