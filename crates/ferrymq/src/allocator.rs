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
    #[cfg(target_os = "linux")]
    allow_huge_pages_on_request();
}

/// mimalloc has turned them off for the whole process, but the log asks for one.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn allow_huge_pages_on_request() {
    /// Since Linux 6.18.
    const EXCEPT_ADVISED: libc::c_ulong = 1 << 1;
    let disable = |is_off: libc::c_ulong, flags: libc::c_ulong| {
        let unused: libc::c_ulong = 0;
        // SAFETY: it takes no pointer, and changes only the size of future pages.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, is_off, flags, unused, unused) == 0 }
    };
    let mode = || std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if !disable(1, EXCEPT_ADVISED) && mode().contains("[madvise]") {
        disable(0, 0);
    }
}
