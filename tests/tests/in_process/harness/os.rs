//! The functions of the C library that this program defines itself, so that they hold inside dependencies too.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Duration;

/// What the clocks of a thread show.
#[derive(Clone, Copy, Default)]
pub struct Time {
    /// The kernel takes the deadlines of timed waits by its own monotonic clock. This one starts at zero, so those
    /// deadlines have passed, and no such wait holds a test up.
    pub monotonic: Duration,
    pub wall: Duration,
}

thread_local! {
    /// The thread's simulated time. A thread without one reads the real clocks.
    pub static TIME: Cell<Option<Time>> = const { Cell::new(None) };
}

/// # Safety
/// As the C library's: `result` is valid for a write.
// SAFETY: it has the signature of the function that it replaces, and the program defines it only here.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, result: *mut libc::timespec) -> c_int {
    let Some(Time { monotonic, wall }) = TIME.get() else {
        // SAFETY: the system call asks of its arguments what this function does.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, result) } as c_int;
    };
    let time = if matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE) { wall } else { monotonic };
    // SAFETY: the caller vouches for the pointer.
    unsafe { result.write(libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }) };
    0
}

/// No test here loses power, so a sync would only cost real time.
// SAFETY: as for `clock_gettime`.
#[unsafe(no_mangle)]
extern "C" fn fsync(_file: c_int) -> c_int {
    0
}

// SAFETY: as for `clock_gettime`.
#[unsafe(no_mangle)]
extern "C" fn fdatasync(_file: c_int) -> c_int {
    0
}
