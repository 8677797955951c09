//! Seeded histories of writes, cut short at every single change to the disk.

use std::path::PathBuf;
use std::sync::Arc;

use proptest::prelude::*;

use crate::fixtures::{SEGMENT_LEN, dir, formatted, record, seeded, wait};
use crate::writer::{Roll, Writer};
use crate::{CommitLog, Error, FileSystem, MemoryFs, Options, OsFs, Record, Register, frame, recovery, segment};

fn open(fs: &MemoryFs) -> Result<Writer, Error> {
    recovery::open(Arc::new(fs.clone()), dir(), SEGMENT_LEN)
}

fn contents(writer: &Writer) -> Result<Vec<Record>, Error> {
    writer.range().map(|index| writer.files.segment_of(index)?.unwrap().read(index)).collect()
}

#[derive(Clone, Debug)]
enum Step {
    Append(usize),
    Sync,
    SyncAndMark,
    FillSpare,
    /// Sends the next writes through the page cache.
    Read,
    Truncate(prop::sample::Index),
    Discard(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => (0..1500usize).prop_map(Step::Append),
        1 => (4000..6000usize).prop_map(Step::Append),
        2 => Just(Step::Sync),
        2 => Just(Step::SyncAndMark),
        1 => Just(Step::FillSpare),
        1 => Just(Step::Read),
        1 => any::<prop::sample::Index>().prop_map(Step::Truncate),
        1 => any::<prop::sample::Index>().prop_map(Step::Discard),
    ];
    prop::collection::vec(step, 1..30)
}

/// A recovered log must be a run of `written` that includes the records from `discarded` to `promised`.
#[derive(Default)]
struct Model {
    written: Vec<Record>,
    promised: usize,
    discarded: usize,
    labels: usize,
}

impl Model {
    fn run(&mut self, fs: &MemoryFs, steps: &[Step]) -> Result<(), Error> {
        let mut writer = open(fs)?;
        self.check(&writer);
        for step in steps {
            match step {
                Step::Append(len) => {
                    self.labels += 1;
                    self.written.push(record(self.labels, *len));
                    writer.append(self.written.last().unwrap())?;
                }
                Step::Sync | Step::SyncAndMark => {
                    writer.sync()?;
                    self.promised = self.written.len();
                    if matches!(step, Step::SyncAndMark) {
                        writer.mark()?;
                    }
                }
                Step::FillSpare => writer.spare.fill()?,
                Step::Read => writer.files.note_read(writer.range().end),
                Step::Truncate(end) => {
                    let end = end.index(self.written.len() + 1).max(self.discarded);
                    self.promised = self.promised.min(end);
                    writer.roll(Roll::Truncate(end as u64))?;
                    self.written.truncate(end);
                    self.promised = end;
                }
                Step::Discard(start) => {
                    self.discarded = self.discarded.max(start.index(self.promised + 1));
                    writer.files.discard_before(self.discarded as u64)?;
                }
            }
        }
        Ok(())
    }

    fn check(&mut self, writer: &Writer) {
        let start = writer.range().start as usize;
        assert!(start <= self.discarded, "the log starts at {start}, and only {} were discarded", self.discarded);
        let found = [&self.written[..start], &contents(writer).unwrap()].concat();
        assert!(found.len() >= self.promised, "{} records were synced, {} are left", self.promised, found.len());
        assert!(self.written.starts_with(&found), "the log holds a record that does not belong there");
        // What an opened log shows is durable.
        self.promised = found.len();
        self.written = found;
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn recovers_from_a_crash_at_any_write(first in steps(), second in steps(), second_crash in 0..40u64, seed: u64) {
        let undisturbed = formatted();
        let before = undisturbed.changes();
        Model::default().run(&undisturbed, &first).unwrap();

        for crash in 0..=undisturbed.changes() - before {
            for power_survives in [false, true] {
                let (fs, mut model) = (formatted(), Model::default());
                fs.fail_after(crash);
                let _ = model.run(&fs, &first);
                if power_survives { fs.heal() } else { fs.lose_power(seed ^ crash) }

                // The second crash may fall inside the recovery from the first.
                fs.fail_after(second_crash);
                let _ = model.run(&fs, &second);
                fs.lose_power(seed.rotate_left(7) ^ crash);
                model.check(&open(&fs).unwrap());
            }
        }
    }

    #[test]
    fn a_flipped_bit_never_passes_as_data_or_as_a_shorter_log(
        history in steps(),
        file: prop::sample::Index,
        places in prop::collection::vec(any::<prop::sample::Index>(), 20),
    ) {
        for nth in places {
            let (fs, mut model) = (formatted(), Model::default());
            model.run(&fs, &[&history[..], &[Step::SyncAndMark]].concat()).unwrap();
            let names = fs.list(dir()).unwrap();
            let file = fs.open(&dir().join(file.get(&names))).unwrap();
            let bytes = file.read_all().unwrap();
            let bit = nth.index(bytes.len() * 8);
            file.write_at(&[bytes[bit / 8] ^ (1 << (bit % 8))], bit as u64 / 8).unwrap();

            match open(&fs).and_then(|writer| contents(&writer)) {
                Ok(found) => prop_assert_eq!(&found, &model.written[model.discarded..]),
                Err(error) => prop_assert!(error.is_damage(), "{error}"),
            }
        }
    }

    #[test]
    fn a_register_holds_the_old_value_or_the_new(crash in 0..7u64, seed: u64) {
        let fs = MemoryFs::default();
        let register = Register::new(Arc::new(fs.clone()), dir(), "vote");
        prop_assert_eq!(register.read().unwrap(), None);
        register.write(&[1; 2000]).unwrap();
        fs.fail_after(crash);
        let written = register.write(&[2; 3000]).is_ok();
        fs.lose_power(seed);
        let value = register.read().unwrap().unwrap();
        prop_assert!(value == [2; 3000][..] || (!written && value == [1; 2000][..]));
    }
}

fn three_segments() -> (MemoryFs, Vec<PathBuf>) {
    let fs = formatted();
    let fill = [Step::FillSpare, Step::Append(3000), Step::SyncAndMark];
    Model::default().run(&fs, &[fill.clone(), fill.clone(), fill].concat()).unwrap();
    let names = fs.list(dir()).unwrap();
    let segments: Vec<_> = names.iter().filter(|name| name.ends_with(".log")).map(|name| dir().join(name)).collect();
    assert_eq!(segments.len(), 3);
    (fs, segments)
}

#[test]
fn a_missing_or_shortened_segment_is_damage() {
    for nth in 0..3 {
        for remove in [true, false] {
            let (fs, segments) = three_segments();
            if remove { fs.remove(&segments[nth]) } else { fs.open(&segments[nth]).unwrap().shrink(100) }.unwrap();
            let result = open(&fs).and_then(|writer| contents(&writer));
            assert!(matches!(result, Err(Error::Damaged { .. })), "segment {nth}, remove {remove}");
        }
    }
}

#[test]
fn damage_to_the_last_records_is_no_torn_write_even_if_the_mark_is_lost() {
    let fs = formatted();
    let mut writer = open(&fs).unwrap();
    // The second header lies across two sectors.
    let records = [record(1, 407), record(2, 700)];
    records.iter().for_each(|record| writer.append(record).unwrap());
    writer.sync().unwrap();
    let path = writer.files.segment_of(0).unwrap().unwrap().path.clone();

    let mut start = segment::HEADER_LEN;
    for record in records {
        for nth in start..start + frame::HEADER_LEN + record.data.len() + record.meta.len() {
            let fs = fs.fork();
            let file = fs.open(&path).unwrap();
            file.write_at(&[file.read_all().unwrap()[nth] ^ 4], nth as u64).unwrap();
            assert!(open(&fs).is_err_and(|error| error.is_damage()), "byte {nth}");
        }
        start += record.stored_len();
    }
}

#[test]
fn a_tear_is_never_damage_wherever_its_frame_starts() {
    for (before, len) in (0..512).step_by(frame::ALIGNMENT).flat_map(|before| [(before, 10), (before, 700)]) {
        for (crash, has_mark) in [(0, true), (1, true), (1, false)] {
            let fs = formatted();
            let mut writer = open(&fs).unwrap();
            writer.append(&record(1, before)).and_then(|()| writer.sync()).unwrap();
            if has_mark {
                writer.mark().and_then(|()| writer.files.segment_of(0)?.unwrap().sync()).unwrap();
            }
            let path = writer.files.segment_of(0).unwrap().unwrap().path.clone();
            let old = fs.open(&path).unwrap().read_all().unwrap();
            fs.fail_after(crash);
            writer.append(&record(2, len)).and_then(|()| writer.sync()).unwrap_err();
            fs.heal();
            for unwritten in 0..8 {
                let fs = fs.fork();
                for sector in (0..3).filter(|sector| unwritten >> sector & 1 == 1) {
                    fs.open(&path).unwrap().write_at(&old[512 * sector..][..512], 512 * sector as u64).unwrap();
                }
                let found = open(&fs).and_then(|writer| contents(&writer));
                assert!(found.is_ok_and(|found| !found.is_empty()), "{len} bytes after {before}, {unwritten:b}");
            }
        }
    }
}

#[test]
fn cutting_the_newest_segment_short_is_damage_even_if_it_was_not_pre_written() {
    for len in [3000, 2 * SEGMENT_LEN] {
        let fs = formatted();
        Model::default().run(&fs, &[Step::Append(3000), Step::Append(len), Step::SyncAndMark]).unwrap();
        let newest = fs.list(dir()).unwrap().into_iter().rfind(|name| name.ends_with(".log")).unwrap();
        fs.open(&dir().join(newest)).unwrap().shrink(len as u64 - 100).unwrap();
        assert!(open(&fs).is_err_and(|error| error.is_damage()), "a record of {len} bytes");
    }
}

#[test]
fn the_newest_segment_is_missed_whenever_the_power_was_lost() {
    for (crash, seed) in (0..20).flat_map(|crash| (0..32).map(move |seed| (crash, seed))) {
        let (fs, mut model) = (formatted(), Model::default());
        model.run(&fs, &[Step::Append(3000), Step::Sync]).unwrap();
        fs.fail_after(crash);
        if model.run(&fs, &[Step::Append(3000), Step::Sync]).is_err() {
            fs.lose_power(seed);
            model.run(&fs, &[Step::Append(3000), Step::Sync]).unwrap();
        }
        fs.lose_power(seed);
        let newest = fs.list(dir()).unwrap().into_iter().rfind(|name| name.ends_with(".log")).unwrap();
        fs.remove(&dir().join(newest)).unwrap();
        assert!(open(&fs).is_err_and(|error| error.is_damage()), "crash {crash}, seed {seed}");
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (fs, segments) = three_segments();
    let file = fs.open(&segments[2]).unwrap();
    file.write_at(&7u32.to_le_bytes(), 8).unwrap();
    file.write_at(&crc32fast::hash(&file.read_all().unwrap()[..44]).to_le_bytes(), 44).unwrap();
    let message = open(&fs).err().unwrap().to_string();
    assert!(message.contains("format version 7") && message.contains(segments[2].to_str().unwrap()), "{message}");
}

#[test]
fn a_version_that_has_rotted_along_with_more_is_damage() {
    let (fs, segments) = three_segments();
    let register = Register::new(Arc::new(fs.clone()), dir(), "vote");
    register.write(b"value").unwrap();
    for path in [&segments[2], register.path()] {
        fs.open(path).unwrap().write_at(&[7; 10], 8).unwrap();
    }
    assert!(open(&fs).is_err_and(|error| error.is_damage()) && register.read().unwrap_err().is_damage());
}

#[test]
fn a_register_that_is_filled_or_changed_alike_in_two_places_is_damage() {
    let fs = formatted();
    let register = Register::new(Arc::new(fs.clone()), dir(), "vote");
    register.write(b"value").unwrap();
    let whole = fs.open(register.path()).unwrap().read_all().unwrap();
    let filled = (0..=u8::MAX).flat_map(|byte| [8, 12].map(|len| [&whole[..8], &vec![byte; len]].concat()));
    let flipped = (8..whole.len()).flat_map(|second| (8..second).map(move |first| [first, second])).map(|places| {
        let mut bytes = whole.clone();
        places.into_iter().for_each(|at| bytes[at] ^= 2);
        bytes
    });
    for bytes in filled.chain(flipped) {
        fs.create(register.path()).unwrap().write_at(&bytes, 0).unwrap();
        assert!(register.read().is_err_and(|error| error.is_damage()), "{bytes:?}");
    }
}

#[test]
fn nothing_is_acknowledged_after_a_failure() {
    let fs = formatted();
    let log = CommitLog::open(Arc::new(fs.clone()), dir(), Options { segment_len: SEGMENT_LEN, cache_len: 0 }).unwrap();
    wait(|done| log.append(vec![record(0, 10)], done)).unwrap();
    fs.fail_after(0);
    wait(|done| log.append(vec![record(1, 10)], done)).unwrap_err();
    fs.heal();
    let error = wait(|done| log.append(vec![record(2, 10)], done)).unwrap_err();
    assert!(error.to_string().contains("injected"), "{error}");
}

#[test]
fn real_files_serve_more_segments_than_stay_open() {
    let temp = tempfile::tempdir().unwrap();
    let options = Options { segment_len: SEGMENT_LEN, cache_len: 5000 };
    CommitLog::create(Arc::new(OsFs), temp.path(), options).unwrap();
    let log = CommitLog::open(Arc::new(OsFs), temp.path(), options).unwrap();
    let records: Vec<_> = (0..300).map(|label| record(label, 1200)).collect();
    wait(|done| log.append(records.clone(), done)).unwrap();
    wait(|done| log.truncate(290, done)).unwrap();
    wait(|done| log.append(records[290..].to_vec(), done)).unwrap();

    let check = |log: &CommitLog| {
        assert_eq!(log.range(), 0..300);
        for (index, record) in (0..).zip(&records) {
            assert_eq!(log.read(index).unwrap().as_ref(), Some(record));
            assert_eq!(log.read_data(index, 7..99).unwrap(), Some(record.data.slice(7..99)));
        }
        assert_eq!(log.read(300).unwrap(), None);
    };
    check(&log);
    drop(log);
    check(&CommitLog::open(Arc::new(OsFs), temp.path(), options).unwrap());
}
