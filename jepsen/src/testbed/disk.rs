//! An ext4 image on a loop device, which can lose power and fill up.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use ferrymq_tests::wait;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use super::{run, try_run};

const LEN: u64 = 128 << 20;
const BLOCK_LEN: u64 = 4096;
const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
/// The flag of the shutdown with which neither data nor the journal is written.
const NOLOGFLUSH: u32 = 2;
const CANARY: &[u8] = b"never synced";

pub struct Disk {
    image: PathBuf,
    mount: PathBuf,
}

impl Disk {
    pub(super) fn format(folder: &Path) -> Self {
        let disk = Self { image: folder.join("image"), mount: folder.join("disk") };
        File::create(&disk.image).and_then(|image| image.set_len(LEN)).expect("cannot create a disk image");
        fs::create_dir(&disk.mount).expect("cannot create a mount point");
        run(&format!("mkfs.ext4 -q -m 0 -b {BLOCK_LEN}"), &[&disk.image]);
        disk.mount();
        disk
    }

    fn mount(&self) {
        run("mount -o loop", &[&self.image, &self.mount]);
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.mount.join("data")
    }

    /// Stops all writes to the image. Returns whether it could first leave an unsynced file.
    #[expect(unsafe_code, reason = "no crate wraps this ioctl")]
    pub fn cut_power(&self) -> bool {
        let root = File::open(&self.mount).expect("cannot open a disk");
        let has_canary = fs::write(self.mount.join("canary"), CANARY).is_ok();
        // SAFETY: The kernel reads one u32 for this opcode, which is what `Setter` passes, and writes nothing.
        let shutdown = unsafe { ioctl(&root, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(NOLOGFLUSH)) };
        shutdown.expect("cannot shut an ext4 file system down");
        has_canary
    }

    /// Mounts the disk again, once its node has ended. Returns whether the unsynced file is gone.
    pub fn restore_power(&self) -> bool {
        wait::for_ok("a disk to be unmounted", || try_run("umount", &[&self.mount]));
        self.mount();
        let canary = self.mount.join("canary");
        let is_lost = fs::read(&canary).unwrap_or_default() != CANARY;
        _ = fs::remove_file(canary);
        is_lost
    }

    /// Takes all the free space, as another program would. Returns whether none was left.
    pub fn fill(&self) -> bool {
        let filler = File::create(self.mount.join("filler")).expect("cannot create a filler");
        let (mut len, mut step) = (0, LEN);
        while step >= BLOCK_LEN {
            match fallocate(&filler, FallocateFlags::empty(), len, step) {
                Ok(()) => len += step,
                Err(_) => step /= 2,
            }
        }
        // A node may already have given up some of its reserve.
        let is_full = statvfs(&self.mount).is_ok_and(|volume| volume.f_bavail * volume.f_frsize < LEN / 16);
        _ = filler.sync_all();
        is_full
    }

    pub fn free(&self) {
        _ = fs::remove_file(self.mount.join("filler"));
        // Without this sync, a loss of power would bring the file back.
        File::open(&self.mount).and_then(|root| root.sync_all()).expect("cannot sync a disk");
    }
}
