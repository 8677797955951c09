//! Harm to files. Each function says what it has done, or returns `None` if it found nothing to harm.

use std::path::{Path, PathBuf};

use ferrymq_commitlog::{FileSystem, OsFs};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use super::Drive;

impl Drive {
    pub fn flip_bit(&self, rng: &mut impl Rng) -> Option<String> {
        let (path, place) = self.pick_byte(rng)?;
        self.flip(&path, place, rng.random_range(0..8))
    }

    /// Flips a bit in the segment that holds this text.
    pub fn flip_bit_of(&self, text: &str) -> Option<String> {
        self.files(&self.dir.join("log")).iter().find_map(|path| {
            let place = self.read(path)?.windows(text.len()).position(|window| window == text.as_bytes())?;
            self.flip(path, place, 0)
        })
    }

    pub fn truncate_file(&self, rng: &mut impl Rng) -> Option<String> {
        let (path, len) = self.pick_byte(rng)?;
        let file = self.memory.open(&path).ok()?;
        file.shrink(len as u64).and_then(|()| file.sync()).ok()?;
        Some(format!("{} to {len} bytes", path.display()))
    }

    pub fn delete_file(&self, rng: &mut impl Rng) -> Option<String> {
        let (path, _) = self.pick_byte(rng)?;
        self.memory.remove(&path).and_then(|()| self.memory.sync_dir(path.parent().unwrap_or(&path))).ok()?;
        Some(path.display().to_string())
    }

    /// Only in ways that RocksDB answers alike, whatever files it has at the moment.
    pub fn ruin_index(&self, rng: &mut impl Rng) -> Option<String> {
        let dir = Some(self.index_dir()).filter(|dir| dir.exists())?;
        match rng.random() {
            true => OsFs.remove_dir(&dir).ok().map(|()| "deleted".to_owned()),
            false => std::fs::write(dir.join("CURRENT"), "rot").ok().map(|()| "corrupt".to_owned()),
        }
    }

    /// The end of the log is the most delicate place, and is picked most often.
    fn pick_byte(&self, rng: &mut impl Rng) -> Option<(PathBuf, usize)> {
        let files = self.files(&self.dir);
        let segments = Vec::from_iter(files.iter().filter(|path| path.extension().is_some_and(|it| it == "log")));
        let path = match rng.random_range(0..3) {
            0 => *segments.last()?,
            1 => *segments.choose(rng)?,
            _ => files.choose(rng)?,
        };
        let used = self.read(path)?.iter().rposition(|&byte| byte != 0)? + 1;
        let from = if rng.random() { 0 } else { used.saturating_sub(400) };
        Some((path.clone(), rng.random_range(from..used)))
    }

    fn flip(&self, path: &Path, place: usize, bit: u8) -> Option<String> {
        let (file, byte) = (self.memory.open(path).ok()?, self.read(path)?[place]);
        file.write_at(&[byte ^ 1 << bit], place as u64).and_then(|()| file.sync()).ok()?;
        Some(format!("byte {place} of {}", path.display()))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.memory.open(path).and_then(|file| file.read_all()).ok()
    }

    fn files(&self, dir: &Path) -> Vec<PathBuf> {
        let paths = self.memory.list(dir).unwrap_or_default().into_iter().map(|name| dir.join(name));
        paths.flat_map(|path| if self.memory.open(&path).is_ok() { vec![path] } else { self.files(&path) }).collect()
    }
}
