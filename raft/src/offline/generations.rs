//! A directory of backups. `latest` is the newest, `next` is being made, and each of the others is named after its
//! last write, its group's incarnation and its last entry.
//!
//! A backup is only ever deleted in favour of newer ones of its own incarnation. `latest` is a real directory, so that
//! whatever copies it off the host gets the data. It passes only to the same incarnation, or to one that was restored
//! or recovered from that.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrymq_commitlog::{self as commitlog, DirLock, FileSystem, OsFs};
use ferrymq_proto::raft as pb;

use crate::layout::{BACKUP, IDENTITY, SNAPSHOT};
use crate::record_file::{self, unless_damaged};
use crate::snapshot::end_of;
use crate::{Error, Space};

pub(super) const LATEST: &str = "latest";
const NEXT: &str = "next";
/// A backup gets this name before it is deleted, so that a crash leaves no part of one under a backup's name.
const DISCARDED: &str = "discarded";

/// A directory of backups, which stays locked while this value lives.
pub struct Generations {
    dir: PathBuf,
    /// The charter of the group that is being backed up.
    charter: pb::Charter,
    time: fn(u64) -> String,
    space: fn(&Path) -> io::Result<Space>,
    /// The backups that have been deleted for lack of room.
    pub crowded_out: Vec<PathBuf>,
    _lock: DirLock,
}

/// Where a new backup has been put.
#[derive(Debug, PartialEq, Eq)]
pub struct Filed {
    pub path: PathBuf,
    /// `latest`, if that has stayed as it was because the group does not descend from it.
    pub unrelated: Option<PathBuf>,
}

/// A complete backup.
struct Generation {
    incarnation: u64,
    end: u64,
    time_millis: u64,
}

impl Generation {
    /// Returns `None` unless `dir` is known to hold a complete backup.
    fn read(dir: &Path) -> Option<Self> {
        let fs: Arc<dyn FileSystem> = Arc::new(OsFs);
        let manifest = record_file::read::<pb::Backup>(&fs, dir, BACKUP).ok()?.filter(|it| !it.checksums.is_empty())?;
        let snapshot = record_file::read::<pb::Snapshot>(&fs, dir, SNAPSHOT).ok()??;
        Some(Self {
            incarnation: manifest.incarnation,
            end: end_of(&snapshot),
            time_millis: snapshot.applied?.time_millis,
        })
    }
}

impl Generations {
    /// Makes [`next`](Self::next) ready for a backup of the group that has this charter. `time` writes out Unix
    /// milliseconds, for the names.
    pub fn open(dir: &Path, charter: pb::Charter, time: fn(u64) -> String) -> Result<Self, Error> {
        Self::open_with(dir, charter, time, Space::under)
    }

    fn open_with(
        dir: &Path,
        charter: pb::Charter,
        time: fn(u64) -> String,
        space: fn(&Path) -> io::Result<Space>,
    ) -> Result<Self, Error> {
        if [BACKUP, IDENTITY].iter().any(|name| dir.join(name).is_file()) {
            let dir = dir.display();
            let cause = format!("{dir} is itself a backup or a data directory; give --keep a directory of its own");
            return Err(Error::Refused(cause));
        }
        let _lock = DirLock::acquire(dir)?;
        let mut generations = Self { dir: dir.to_owned(), charter, time, space, crowded_out: Vec::new(), _lock };
        generations.clear_next()?;
        generations.make_room()?;
        Ok(generations)
    }

    /// Where the new backup is to be written.
    pub fn next(&self) -> PathBuf {
        self.dir.join(NEXT)
    }

    /// Deletes the new backup, because it does not read back whole.
    pub fn reject(self) -> Result<(), Error> {
        self.discard(NEXT)
    }

    /// Takes in the new backup, and leaves `keep` of its incarnation.
    pub fn file(self, keep: usize) -> Result<Filed, Error> {
        let incomplete = || Error::Refused(format!("{} is incomplete; run the backup again", self.next().display()));
        let (new, latest) = (Generation::read(&self.next()).ok_or_else(incomplete)?, self.dir.join(LATEST));
        let pb::Charter { incarnation, superseded, restored_from, .. } = &self.charter;
        let ancestors = Vec::from_iter(superseded.iter().chain(restored_from).chain([incarnation]));
        if let Some(old) = Generation::read(&latest).filter(|old| ancestors.contains(&&old.incarnation)) {
            self.rename(LATEST, &self.name(&old))?;
        }
        let unrelated = latest.symlink_metadata().is_ok().then_some(latest);
        let name = if unrelated.is_some() { self.name(&new) } else { LATEST.to_owned() };
        self.rename(NEXT, &name)?;
        let older = self.own()?.into_iter().rev().filter(|older| *older != name);
        older.skip(keep.saturating_sub(1)).try_for_each(|name| self.discard(&name))?;
        Ok(Filed { path: self.dir.join(name), unrelated })
    }

    /// Clears `next`, unless it holds an incomplete backup of this incarnation, which can be continued.
    fn clear_next(&self) -> Result<(), Error> {
        let (fs, next): (Arc<dyn FileSystem>, _) = (Arc::new(OsFs), self.next());
        match (Generation::read(&next), unless_damaged(record_file::read::<pb::Backup>(&fs, &next, BACKUP))?) {
            (Some(complete), _) => self.rename(NEXT, &self.name(&complete)),
            (None, Some(part)) if part.incarnation == self.charter.incarnation && part.checksums.is_empty() => Ok(()),
            (None, _) => self.discard(NEXT),
        }
    }

    /// Old generations must neither make every later backup fail, nor fill a volume that a node uses too. So they go
    /// until there is room for twice the newest, which always stays.
    fn make_room(&mut self) -> Result<(), Error> {
        let mut older = self.own()?;
        let is_own = |latest: Generation| latest.incarnation == self.charter.incarnation;
        let has_latest = Generation::read(&self.dir.join(LATEST)).is_some_and(is_own);
        let Some(newest) = has_latest.then(|| LATEST.to_owned()).or_else(|| older.pop()) else { return Ok(()) };
        let wanted_len = 2 * stored_len(&self.dir.join(newest));
        for name in older {
            if (self.space)(&self.dir).map_err(commitlog::Error::io("measure", &self.dir))?.free_len >= wanted_len {
                break;
            }
            self.discard(&name)?;
            self.crowded_out.push(self.dir.join(name));
        }
        Ok(())
    }

    /// The names of this incarnation's backups but `latest`, oldest first by their entries, since a clock may have been
    /// wrong. One that an operator has renamed is not among them.
    fn own(&self) -> Result<Vec<String>, Error> {
        let names = OsFs.list(&self.dir).map_err(commitlog::Error::io("list", &self.dir))?;
        let all =
            names.iter().filter_map(|name| Generation::read(&self.dir.join(name)).filter(|it| self.name(it) == *name));
        let mut own = Vec::from_iter(all.filter(|it| it.incarnation == self.charter.incarnation));
        own.sort_by_key(|generation| generation.end);
        Ok(own.iter().map(|generation| self.name(generation)).collect())
    }

    /// The name of a backup. It has no colons, which tools that copy take for the end of a host's name.
    fn name(&self, Generation { incarnation, end, time_millis }: &Generation) -> String {
        format!("{}-{incarnation:016x}-{end}", (self.time)(*time_millis).replace(':', ""))
    }

    /// Renames a backup. One that already has the new name ends at the same entry, and so holds the same.
    fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        self.discard(to)?;
        let (from, to) = (self.dir.join(from), self.dir.join(to));
        let renamed = OsFs.rename(&from, &to).and_then(|()| OsFs.sync_dir(&self.dir));
        Ok(renamed.map_err(commitlog::Error::io("rename", &from))?)
    }

    fn discard(&self, name: &str) -> Result<(), Error> {
        let (path, discarded) = (self.dir.join(name), self.dir.join(DISCARDED));
        let discard = || {
            OsFs.remove_dir(&discarded)?;
            if path.exists() {
                OsFs.rename(&path, &discarded)?;
                OsFs.sync_dir(&self.dir)?;
            }
            OsFs.remove_dir(&discarded)
        };
        Ok(discard().map_err(commitlog::Error::io("remove", &path))?)
    }
}

/// The total length of the files below `dir` that can be looked at.
fn stored_len(dir: &Path) -> u64 {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let len = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(file) if file.is_dir() => stored_len(&entry.path()),
        file => file.map_or(0, |file| file.len()),
    };
    entries.map(len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record_file::RecordFile;

    fn charter(incarnation: u64) -> pb::Charter {
        pb::Charter { incarnation, ..Default::default() }
    }

    fn time(millis: u64) -> String {
        format!("00:{}", millis / 1000)
    }

    /// The later the entry, the earlier its time, as after a clock that was ahead.
    fn write(dir: &Path, incarnation: u64, end: u64, is_complete: bool) {
        let fs: Arc<dyn FileSystem> = Arc::new(OsFs);
        fs.create_dir(dir).unwrap();
        let last = Some(pb::LogId { index: end - 1, ..Default::default() });
        let applied = Some(pb::Applied { last, time_millis: (100 - end) * 1000, ..Default::default() });
        RecordFile::new(&fs, dir, SNAPSHOT, pb::Snapshot { applied, ..Default::default() }).change(|_| {}).unwrap();
        let checksums = is_complete.then(|| ("CURRENT".to_owned(), 1)).into_iter().collect();
        let manifest = pb::Backup { incarnation, checksums, ..Default::default() };
        RecordFile::new(&fs, dir, BACKUP, manifest).change(|_| {}).unwrap();
    }

    fn back_up(dir: &Path, charter: &pb::Charter, end: u64) -> Filed {
        let generations = Generations::open(dir, charter.clone(), time).unwrap();
        write(&generations.next(), charter.incarnation, end, true);
        generations.file(3).unwrap()
    }

    /// Each as its incarnation and its end: first `latest`, and then all.
    fn held(dir: &Path) -> ((u64, u64), Vec<(u64, u64)>) {
        let read = |name: &str| Generation::read(&dir.join(name)).map(|it| (it.incarnation, it.end));
        let mut all = Vec::from_iter(OsFs.list(dir).unwrap().iter().filter_map(|name| read(name)));
        all.sort_unstable();
        (read(LATEST).unwrap(), all)
    }

    #[test]
    fn the_newest_are_kept_and_so_is_one_that_was_renamed() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path();
        back_up(dir, &charter(1), 1);
        std::fs::rename(dir.join(LATEST), dir.join("before-the-upgrade")).unwrap();
        for end in 2..=6 {
            assert_eq!(back_up(dir, &charter(1), end), Filed { path: dir.join(LATEST), unrelated: None });
        }
        assert_eq!(held(dir), ((1, 6), vec![(1, 1), (1, 4), (1, 5), (1, 6)]));
        assert!(dir.join("0095-0000000000000001-5").exists());
        assert!(Generations::open(&dir.join(LATEST), charter(1), time).is_err());
    }

    #[test]
    fn no_other_incarnation_deletes_a_backup_and_only_an_heir_takes_latest() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path();
        (50..=51).for_each(|end| _ = back_up(dir, &charter(1), end));
        (1..=5).for_each(|end| assert_eq!(back_up(dir, &charter(2), end).unrelated, Some(dir.join(LATEST))));
        let before = [(1, 50), (1, 51), (2, 3), (2, 4), (2, 5)];
        assert_eq!(held(dir), ((1, 51), before.into()));

        (52..=56).for_each(|end| _ = back_up(dir, &pb::Charter { restored_from: Some(1), ..charter(3) }, end));
        back_up(dir, &pb::Charter { superseded: vec![3], ..charter(4) }, 57);
        assert_eq!(held(dir), ((4, 57), [&before[..], &[(3, 54), (3, 55), (3, 56), (4, 57)]].concat()));
    }

    #[test]
    fn what_an_interrupted_run_has_left_is_kept_if_complete_and_continued_if_it_can_be() {
        let root = tempfile::tempdir().unwrap();
        let (dir, next) = (root.path(), root.path().join(NEXT));
        for (incarnation, is_complete, is_continued) in [(1, false, true), (2, false, false), (2, true, false)] {
            write(&next, incarnation, 9, is_complete);
            drop(Generations::open(dir, charter(1), time).unwrap());
            assert_eq!(next.exists(), is_continued);
        }
        back_up(dir, &charter(1), 10);
        assert_eq!(held(dir), ((1, 10), vec![(1, 10), (2, 9)]));
    }

    #[test]
    fn without_room_all_but_the_newest_of_this_incarnation_go() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path();
        for incarnation in [1, 2] {
            (1..=3).for_each(|end| _ = back_up(dir, &charter(incarnation), end));
        }
        let crowd = |incarnation| {
            let full = |_: &Path| Ok(Space { free_len: 1, total_len: 1 << 30 });
            Generations::open_with(dir, charter(incarnation), time, full).unwrap().crowded_out.len()
        };
        assert_eq!((crowd(2), held(dir).1), (2, vec![(1, 1), (1, 2), (1, 3), (2, 3)]));
        assert_eq!((crowd(1), held(dir).1), (2, vec![(1, 3), (2, 3)]));
    }
}
