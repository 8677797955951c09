//! Two allocators share the process: mimalloc serves Rust, and the C library's serves RocksDB. Left to their
//! defaults, they hold on to about as much memory again as a busy node uses.

use libmimalloc_sys::{mi_option_purge_delay, mi_option_set_default};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory waits to be used again, before it goes back to the system.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 25;

/// Call it before any thread starts.
#[allow(unsafe_code)]
pub fn tune() {
    // SAFETY: it stores a number in a table that no other thread reads yet.
    unsafe { mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MILLIS) };
    // Any blocking thread may call RocksDB, and each would get an arena that keeps what it has freed.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: as above.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
