//! Opens a log whose files are damaged. The input picks a log with its first byte, and then lists the damage.

mod harm;
mod samples;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ferrymq_commitlog::{CommitLog, Error, MemoryFs, Options, ReadOnlyLog, Record, Register};

use self::samples::{SAMPLES, Sample, VOTE, append, record};

const OPTIONS: Options = Options { segment_len: 4096, cache_len: 0 };
/// The most kinds of damage in one input. More would leave a log with nothing to recover.
const HARMS_MAX: usize = 12;
/// An index that no sample's records come near.
const END_MAX: u64 = 1000;

fn dir() -> &'static Path {
    Path::new("log")
}

fn vote(fs: &MemoryFs) -> Register {
    Register::new(Arc::new(fs.clone()), dir(), "vote")
}

/// The first call stops every log of the process from starting threads.
pub fn check(data: &[u8]) {
    let [choice, harms @ ..] = data else { return };
    let sample = &SAMPLES[usize::from(*choice) % SAMPLES.len()];
    let (fs, (harms, _)) = (sample.fs.fork(), harms.as_chunks());
    harms.iter().take(HARMS_MAX).for_each(|&harm| harm::inflict(&fs, harm));

    let changes = fs.changes();
    let survey = ReadOnlyLog::new(Arc::new(fs.clone()), dir());
    if let Ok(survey) = &survey {
        let readable = count_readable(sample, survey.range.clone(), |index| survey.read(index));
        assert!(!harms.is_empty() || (survey.range == sample.range && readable == sample.range.clone().count()));
    }
    assert!(vote(&fs).read().ok().flatten().is_none_or(|value| value == VOTE));
    assert_eq!(fs.changes(), changes, "looking has changed the disk");

    let opened = CommitLog::open(Arc::new(fs.fork()), dir(), OPTIONS);
    let foretold = survey.ok().filter(|survey| survey.damage.is_none()).map(|survey| survey.range);
    assert_eq!(opened.as_ref().ok().map(CommitLog::range), foretold);
    if let Ok(log) = opened {
        count_readable(sample, log.range(), |index| log.read(index));
    }
    salvage_and_go_on(sample, &fs);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let of_sample = |choice| harm::seeds().into_iter().map(move |harms| [vec![choice], harms].concat());
    (0..SAMPLES.len() as u8).flat_map(of_sample).collect()
}

/// Whatever the damage, the log takes a record again, and keeps it with all that could be read before.
fn salvage_and_go_on(sample: &Sample, fs: &MemoryFs) {
    let salvage = || CommitLog::salvage(Arc::new(fs.clone()), dir(), OPTIONS, |_| Ok(())).unwrap().0;
    let log = salvage();
    let range = log.range();
    let readable = count_readable(sample, range.clone(), |index| log.read(index));
    let added = record(range.end, "added");
    append(&log, vec![added.clone()]);
    drop(log);

    let log = salvage();
    assert_eq!(log.range().end, range.end + 1);
    assert_eq!(log.read(range.end).unwrap(), Some(added));
    assert!(count_readable(sample, range, |index| log.read(index)) >= readable);
}

/// A read may fail, but it never gives a record that was not written at that index.
fn count_readable(sample: &Sample, range: Range<u64>, read: impl Fn(u64) -> Result<Option<Record>, Error>) -> usize {
    assert!(range.start <= range.end && range.end <= END_MAX, "{range:?}");
    let found = range.filter_map(|index| Some((index, read(index).ok()??)));
    found.inspect(|pair| assert!(sample.written.contains(pair), "{pair:?} was never written")).count()
}
