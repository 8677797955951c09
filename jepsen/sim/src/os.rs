//! Time and chance. This program defines some functions of the C library itself, so that on the simulation's thread
//! every clock is the simulated one and every random number follows from the seed, inside dependencies too.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};

use ferrymq_raft::NodeId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The time at which every run starts, in Unix milliseconds.
const START: u64 = 1_800_000_000_000;

thread_local! {
    /// The node whose turn it is, or zero between turns.
    static NODE: Cell<NodeId> = const { Cell::new(0) };
    static MILLIS: Cell<Option<u64>> = const { Cell::new(None) };
    /// The seed, and how many bytes have been drawn from it.
    static ENTROPY: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Starts the simulation on this thread. It must be new, so that its generators and hash maps are not seeded yet.
pub fn enter(seed: u64) {
    MILLIS.set(Some(START));
    ENTROPY.set(Some((seed, 0)));
}

/// The true time, in Unix milliseconds.
pub fn now() -> u64 {
    MILLIS.get().expect("only the simulation's thread has a time")
}

pub fn elapsed() -> u64 {
    now() - START
}

pub fn current_node() -> NodeId {
    NODE.get()
}

pub fn run_as(node: NodeId, work: impl FnOnce()) {
    NODE.set(node);
    work();
    NODE.set(0);
}

pub fn advance(millis: u64) {
    MILLIS.set(Some(now() + millis));
}

/// # Safety
/// As the C library's: `time` is valid for a write.
// SAFETY: it has the signature of the function that it replaces, and the program defines it only here.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    let Some(millis) = MILLIS.get() else {
        // SAFETY: the system call asks of its arguments what this function does.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    };
    // SAFETY: the caller vouches for the pointer.
    unsafe { time.write(libc::timespec { tv_sec: (millis / 1000) as _, tv_nsec: (millis % 1000 * 1_000_000) as _ }) };
    0
}

/// # Safety
/// As the C library's: `buffer` is valid for writes of `len` bytes.
// SAFETY: as for `clock_gettime`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, len: usize, flags: c_uint) -> isize {
    let Some((seed, drawn)) = ENTROPY.get() else {
        // SAFETY: the system call asks of its arguments what this function does.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, len, flags) } as isize;
    };
    for place in 0..len {
        let byte = xxh3_64_with_seed(&(drawn + place as u64).to_le_bytes(), seed) as u8;
        // SAFETY: the caller vouches for `len` bytes, and `place` is less.
        unsafe { buffer.cast::<u8>().add(place).write(byte) };
    }
    ENTROPY.set(Some((seed, drawn + len as u64)));
    len as isize
}

/// RocksDB holds megabytes of room for its files, and in memory that means clearing them at every start.
// SAFETY: as for `clock_gettime`.
#[unsafe(no_mangle)]
extern "C" fn fallocate(_file: c_int, _mode: c_int, _offset: libc::off_t, _len: libc::off_t) -> c_int {
    0
}
