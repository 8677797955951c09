//! RocksDB's files depend on the timing of its own threads, so a run that copied them could not be replayed.
//!
//! Each new checkpoint is therefore moved to a common store, and the product finds stand-in files in its place, which
//! it transfers, syncs and deletes as usual. A node can open the real checkpoint only if its stand-ins are whole.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ferrymq_commitlog::{FileSystem, OsFs};

use super::Drive;

const STORE: &str = "store";
/// RocksDB takes this one for corrupt.
const RUIN: &str = "ruin";
const STAND_INS: [(&str, usize); 2] = [("large", 10_000), ("small", 100)];

pub(super) fn dir(drive: &Drive) -> PathBuf {
    drive.dir.join("checkpoints")
}

fn contents(checkpoint: &str, len: usize) -> Vec<u8> {
    checkpoint.bytes().cycle().take(len).collect()
}

/// Swaps the checkpoints that RocksDB has just made for stand-ins.
pub(super) fn collect(drive: &Drive) -> io::Result<()> {
    for name in OsFs.list(&dir(drive))? {
        let made = dir(drive).join(&name);
        if !made.is_symlink() {
            fs::rename(&made, Path::new(STORE).join(&name))?;
            for (file, len) in STAND_INS {
                let file = drive.memory.create(&made.join(file))?;
                file.write_at(&contents(&name, len), 0).and_then(|()| file.sync())?;
            }
            drive.memory.sync_dir(&made)?;
        }
    }
    Ok(())
}

/// Makes the real directory show the checkpoints that the simulated one has.
pub(super) fn link(drive: &Drive) -> io::Result<()> {
    let ruin = Path::new(STORE).join(RUIN);
    if !ruin.exists() {
        fs::create_dir_all(&ruin)?;
        fs::write(ruin.join("CURRENT"), "rot")?;
    }
    OsFs.remove_dir(&dir(drive))?;
    fs::create_dir_all(dir(drive))?;
    for name in drive.memory.list(&dir(drive))? {
        let path = dir(drive).join(&name);
        let read = |file| drive.memory.open(&path.join(file))?.read_all();
        let is_whole = STAND_INS.iter().all(|&(file, len)| read(file).is_ok_and(|it| it == contents(&name, len)));
        symlink(Path::new("../..").join(STORE).join(if is_whole { &name } else { RUIN }), path)?;
    }
    Ok(())
}
