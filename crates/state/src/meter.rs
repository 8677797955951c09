//! Counts the records that a thread reads or writes, so that a test can show a bound without a clock. The count depends
//! on what has been flushed, so no outcome may depend on it.

use std::cell::Cell;

thread_local! {
    static TOUCHED: Cell<u64> = const { Cell::new(0) };
}

/// The number of records that the calling thread has touched so far, in the index and in the roster.
pub fn records_touched() -> u64 {
    TOUCHED.get()
}

pub(crate) fn touch() {
    TOUCHED.set(TOUCHED.get() + 1);
}
