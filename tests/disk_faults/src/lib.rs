//! For `LD_PRELOAD`. At each call, the file that `DISK_FAULTS` names says what the disk does: `FailingWrites`,
//! `FailingSyncs` or `Hanging`. Anything else is a sound disk. A call that meets a fault leaves a file beside it.
//! Another file beside it, with the extension `slow`, may hold the milliseconds that each sync takes more.

#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "it stands in for functions of the C library")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, mem, thread};

const EIO: c_int = 5;
const RTLD_NEXT: isize = -1;
const HANG_STEP: Duration = Duration::from_millis(10);

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *const c_void;
    safe fn __errno_location() -> *mut c_int;
}

/// Returns once the disk does not hang. Sets `errno` if the call is to fail.
fn has_fault(fault: &str) -> bool {
    let present = || env::var_os("DISK_FAULTS").and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    loop {
        match present() {
            present if present == "Hanging" => {
                note_hit();
                thread::sleep(HANG_STEP);
            }
            present if present == fault => break,
            _ => return false,
        }
    }
    note_hit();
    // SAFETY: it points to this thread's `errno`.
    unsafe { *__errno_location() = EIO };
    true
}

fn beside(extension: &str) -> Option<PathBuf> {
    Some(Path::new(&env::var_os("DISK_FAULTS")?).with_extension(extension))
}

fn note_hit() {
    _ = beside("hit").map(fs::File::create);
}

fn dawdle() {
    let millis = beside("slow").and_then(|path| fs::read_to_string(path).ok()?.parse().ok());
    if let Some(millis @ 1..) = millis {
        _ = beside("slowed").map(fs::File::create);
        thread::sleep(Duration::from_millis(millis));
    }
}

fn sync(name: &CStr, file: c_int) -> c_int {
    // SAFETY: the C library has both sync functions, with this signature.
    let real: extern "C" fn(c_int) -> c_int = unsafe { mem::transmute(dlsym(RTLD_NEXT, name.as_ptr())) };
    dawdle();
    if has_fault("FailingSyncs") { -1 } else { real(file) }
}

// SAFETY: it has the signature of the function that it replaces, as have the two below.
#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    sync(c"fsync", file)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    sync(c"fdatasync", file)
}

#[unsafe(no_mangle)]
extern "C" fn pwrite64(file: c_int, bytes: *const c_void, len: usize, offset: i64) -> isize {
    // SAFETY: the C library has the function, with this signature, and gets what the caller has vouched for.
    let real: extern "C" fn(c_int, *const c_void, usize, i64) -> isize =
        unsafe { mem::transmute(dlsym(RTLD_NEXT, c"pwrite64".as_ptr())) };
    if has_fault("FailingWrites") { -1 } else { real(file, bytes, len, offset) }
}
