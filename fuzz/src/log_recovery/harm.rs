//! Damages files in the ways that a disk or an operator can.

use ferrymq_commitlog::{FileSystem, MemoryFs};

use super::dir;

const KINDS: u8 = 7;
const SECTOR_LEN: usize = 512;
/// Frames start at multiples of this, so a copy in these units can move a whole one.
const ALIGNMENT: usize = 8;

pub fn inflict(fs: &MemoryFs, [kind, file, high, low, amount, other]: [u8; 6]) {
    let names = fs.list(dir()).unwrap();
    if names.is_empty() {
        return;
    }
    let path = |choice: u8| dir().join(&names[usize::from(choice) % names.len()]);
    let read = |choice| fs.open(&path(choice)).unwrap().read_all().unwrap();
    let mut bytes = read(file);
    let (len, amount) = (bytes.len(), usize::from(amount));
    let at = usize::from(u16::from_be_bytes([high, low])) % len.max(1);
    match kind % KINDS {
        0 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= other),
        1 => bytes.iter_mut().skip(at).take(amount).for_each(|byte| *byte = other),
        2 => bytes.iter_mut().skip(at - at % SECTOR_LEN).take(SECTOR_LEN).for_each(|byte| *byte = 0),
        3 => bytes.truncate(at),
        4 => bytes.resize(len + amount, other),
        // A write, from this file or another, has gone to the wrong offset.
        5 => {
            let source = read(file.wrapping_add(other % 4)).into_iter().skip(amount * ALIGNMENT);
            let target = bytes.iter_mut().skip(at - at % ALIGNMENT).take(usize::from(other) * ALIGNMENT);
            target.zip(source).for_each(|(byte, copied)| *byte = copied);
        }
        _ => return fs.remove(&path(file)).unwrap(),
    }
    fs.create(&path(file)).unwrap().write_at(&bytes, 0).unwrap();
}

pub fn seeds() -> Vec<Vec<u8>> {
    let twice = |kind| vec![kind, kind, 0, 100, 6, 32, kind, kind + 3, 2, 8, 40, 1];
    (0..KINDS).map(twice).chain([Vec::new()]).collect()
}
