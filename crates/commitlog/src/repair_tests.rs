//! Damage to any file is either patched, or reported as a possible loss.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;

use crate::fixtures::{SEGMENT_LEN, dir, formatted, record, seeded, wait};
use crate::{CommitLog, Error, FileSystem, MemoryFs, Options, ReadOnlyLog, Record};

const OPTIONS: Options = Options { segment_len: SEGMENT_LEN, cache_len: 0 };

fn open(fs: &MemoryFs) -> CommitLog {
    CommitLog::open(Arc::new(fs.clone()), dir(), OPTIONS).unwrap()
}

fn written(count: usize) -> (MemoryFs, Vec<Record>) {
    let (fs, records) = (formatted(), Vec::from_iter((0..count).map(|label| record(label, 100 + label * 131 % 900))));
    let log = open(&fs);
    for records in records.chunks(3) {
        wait(|done| log.append(records.to_vec(), done)).unwrap();
    }
    (fs, records)
}

fn segments(fs: &MemoryFs) -> Vec<String> {
    fs.list(dir()).unwrap().into_iter().filter(|name| name.ends_with(".log")).collect()
}

fn mend(log: &CommitLog, records: &[Record]) -> Result<(), Error> {
    for index in log.range() {
        if log.read_stored(index).is_err() {
            let mut patch = log.patch(index)?.unwrap();
            while let Some(wanted) = patch.wanted()? {
                patch.push(&records[wanted as usize]);
            }
            patch.apply()?;
        }
    }
    Ok(())
}

fn assert_holds(log: &CommitLog, records: &[Record]) {
    log.range().for_each(|index| assert_eq!(log.read_stored(index).unwrap().as_ref(), records.get(index as usize)));
}

#[derive(Clone, Debug)]
enum Harm {
    Flip(Index),
    Shorten(Index),
    Remove,
}

fn harms() -> impl Strategy<Value = Vec<(Index, Harm)>> {
    let harm = prop_oneof![
        4 => any::<Index>().prop_map(Harm::Flip),
        1 => any::<Index>().prop_map(Harm::Shorten),
        2 => Just(Harm::Remove),
    ];
    prop::collection::vec((any::<Index>(), harm), 1..4)
}

fn inflict(fs: &MemoryFs, name: &str, harm: &Harm) {
    let Ok(file) = fs.open(&dir().join(name)) else { return };
    let bytes = file.read_all().unwrap();
    match harm {
        Harm::Remove => fs.remove(&dir().join(name)).unwrap(),
        _ if bytes.is_empty() => {}
        Harm::Flip(nth) => {
            let bit = nth.index(bytes.len() * 8);
            file.write_at(&[bytes[bit / 8] ^ (1 << (bit % 8))], bit as u64 / 8).unwrap();
        }
        Harm::Shorten(nth) => file.shrink(nth.index(bytes.len()) as u64).unwrap(),
    }
    file.sync().unwrap();
    fs.sync_dir(dir()).unwrap();
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn damage_is_patched_or_declared_a_loss(count in 1..40usize, start: Index, harms in harms(), crash in 0..60u64) {
        let (fs, records) = written(count);
        let start = start.index(count) as u64 / 2;
        open(&fs).discard_before(start).unwrap();
        // Whether there is a spare depends on its thread.
        let names = Vec::from_iter(fs.list(dir()).unwrap().into_iter().filter(|name| name != "spare"));
        harms.iter().for_each(|(name, harm)| inflict(&fs, name.get::<String>(&names), harm));

        let mut is_lost = false;
        let mut repair = || {
            let on_loss = |_: &Error| {
                is_lost = true;
                Ok(())
            };
            let (log, _) = CommitLog::salvage(Arc::new(fs.clone()), dir(), OPTIONS, on_loss)?;
            mend(&log, &records)
        };
        fs.fail_after(crash);
        _ = repair();
        fs.lose_power(crash);
        repair().unwrap();

        let log = open(&fs);
        assert_holds(&log, &records);
        prop_assert!(log.range().start <= start && (is_lost || log.range().end == count as u64), "{:?}", log.range());
    }
}

#[test]
fn a_record_is_patched_while_the_log_is_open_and_is_known_by_its_checksum() {
    let (fs, records) = written(2);
    let log = open(&fs);
    fs.open(&dir().join(&segments(&fs)[0])).unwrap().write_at(b"rot", 100).unwrap();
    assert!(ReadOnlyLog::new(Arc::new(fs.clone()), dir()).unwrap().damage.is_some());

    let mut patch = log.patch(0).unwrap().unwrap();
    assert_eq!(patch.wanted().unwrap(), Some(0));
    assert!(patch.recognizes(&records[0]) && !patch.recognizes(&record(7, 100)));
    patch.push(&records[0]);
    assert_eq!(patch.wanted().unwrap(), None);
    patch.apply().unwrap();
    assert_holds(&log, &records);
}

#[test]
fn a_patch_never_brings_back_what_was_cut_meanwhile() {
    let (fs, mut records) = written(20);
    let log = open(&fs);
    let mut patch = log.patch(1).unwrap().unwrap();
    assert_eq!(patch.wanted().unwrap(), None);
    records[1] = record(99, 10);
    wait(|done| log.truncate(1, done)).unwrap();
    wait(|done| log.append(vec![records[1].clone()], done)).unwrap();
    patch.apply().unwrap();
    drop(log);
    assert_eq!(open(&fs).range(), 0..2);
    assert_holds(&open(&fs), &records);
}

#[test]
fn discarding_deletes_whole_segments_and_keeps_the_newest_bytes() {
    let (fs, records) = written(40);
    let (log, before) = (open(&fs), segments(&fs).len());
    assert_eq!(log.first_within(u64::MAX).unwrap(), 0);
    assert_eq!(log.first_within(0).unwrap(), 39);
    let start = log.first_within(8000).unwrap();
    let kept: usize = records[start as usize..39].iter().map(Record::stored_len).sum();
    assert!((6800..=8000).contains(&kept), "{kept}");

    assert!(!log.frees_a_segment(1) && log.frees_a_segment(start));
    log.discard_before(start).unwrap();
    assert!(segments(&fs).len() <= 4 && before >= 6, "{:?} of {before}", segments(&fs));
    assert_eq!((log.range(), log.read(start - 1).unwrap()), (start..40, None));
    assert_holds(&log, &records);
}

#[test]
fn a_log_is_blank_only_until_it_is_used() {
    let is_blank = |fs: &MemoryFs| CommitLog::is_blank(&(Arc::new(fs.clone()) as Arc<dyn FileSystem>), dir()).unwrap();
    assert!(is_blank(&MemoryFs::default()) && is_blank(&formatted()) && is_blank(&written(0).0));
    assert!(!is_blank(&written(1).0));
    let (fs, _) = written(40);
    for name in segments(&fs) {
        fs.remove(&dir().join(name)).unwrap();
        assert!(!is_blank(&fs));
    }
}
