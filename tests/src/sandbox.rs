//! The addresses and the directory that one cluster and its clients have to themselves.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, process, thread};

use crate::programs;

/// Blocks are 127.64.0.0/24 and up, clear of those that people pick by hand.
const FIRST_BLOCK: u32 = Ipv4Addr::new(127, 64, 0, 0).to_bits();
const BLOCKS: u32 = 128 * 256;
const CLAIM_PORT: u16 = 9875;
const CLAIM_ATTEMPTS: usize = 100;
const TAIL_LINES: usize = 25;
const TAIL_LINE_CHARS: usize = 300;

/// Deleted on drop, unless the test has failed or `KEEP_TEST_FILES` is set.
pub struct Sandbox {
    block: u32,
    directory: PathBuf,
    is_kept: bool,
    hosts_taken: AtomicU32,
    folders_made: AtomicU32,
    /// Keeps the tests of other processes out of the block.
    _claim: TcpListener,
}

impl Sandbox {
    #[expect(clippy::new_without_default, reason = "it claims addresses and makes a directory")]
    pub fn new() -> Self {
        let test = thread::current().name().unwrap_or("test").replace("::", ".");
        Self::claim(|block| programs::target().join("black-box").join(format!("{test}-{block}")), false)
    }

    /// Empties `directory` and uses that. It is never deleted.
    pub fn at(directory: &Path) -> Self {
        Self::claim(|_| directory.to_owned(), true)
    }

    fn claim(directory: impl FnOnce(Ipv4Addr) -> PathBuf, is_kept: bool) -> Self {
        let (block, claim) = (0..CLAIM_ATTEMPTS).find_map(|_| claim_block()).expect("cannot bind within 127.0.0.0/8");
        let directory = directory(Ipv4Addr::from_bits(block));
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory).unwrap_or_else(|error| panic!("cannot create {}: {error}", directory.display()));
        Self { block, directory, is_kept, hosts_taken: 0.into(), folders_made: 0.into(), _claim: claim }
    }

    /// Consecutive addresses that nothing else uses.
    pub fn addresses(&self, count: u32) -> Vec<Ipv4Addr> {
        let taken = self.hosts_taken.fetch_add(count, Ordering::Relaxed);
        assert!(taken + count < 255, "the block of addresses is used up");
        (1..=count).map(|host| Ipv4Addr::from_bits(self.block + taken + host)).collect()
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// A new folder. The ends of the `*.log` files in it are shown if the test fails.
    pub fn folder(&self, name: &str) -> PathBuf {
        let number = self.folders_made.fetch_add(1, Ordering::Relaxed);
        let folder = self.directory.join(format!("{number}-{name}"));
        fs::create_dir(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
        folder
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        if thread::panicking() {
            let files = entries(&self.directory).into_iter().flat_map(|folder| entries(&folder));
            files.filter(|file| file.extension().is_some_and(|it| it == "log")).for_each(|log| show_tail(&log));
        } else if env::var_os("KEEP_TEST_FILES").is_none() {
            let _ = fs::remove_dir_all(&self.directory);
            return;
        }
        eprintln!("\nThe logs and data are kept in {}", self.directory.display());
    }
}

fn claim_block() -> Option<(u32, TcpListener)> {
    static CLAIMS: AtomicU32 = AtomicU32::new(0);
    let index = process::id().wrapping_mul(997).wrapping_add(CLAIMS.fetch_add(1, Ordering::Relaxed)) % BLOCKS;
    let block = FIRST_BLOCK + (index << 8);
    Some((block, TcpListener::bind((Ipv4Addr::from_bits(block + 1), CLAIM_PORT)).ok()?))
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

fn show_tail(log: &Path) {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let tail = Vec::from_iter(text.lines().rev().take(TAIL_LINES));
    if !tail.is_empty() {
        eprintln!("\n==> {} <==", log.display());
    }
    tail.iter().rev().for_each(|line| eprintln!("{line:.TAIL_LINE_CHARS$}"));
}
