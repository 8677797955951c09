//! What a run leaves behind: a digest of all that happened, counts of what is worth counting, and a log on request.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::os;

pub type Counts = BTreeMap<String, u64>;

thread_local! {
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static COUNTS: RefCell<Counts> = const { RefCell::new(Counts::new()) };
}

/// Takes the bytes into the digest, with the time and the node.
pub fn absorb(bytes: &[u8]) {
    let place = os::now() << 8 | u64::from(os::current_node());
    DIGEST.set(xxh3_64_with_seed(bytes, DIGEST.get() ^ place));
}

pub fn digest() -> u64 {
    DIGEST.get()
}

pub fn count(what: &str, number: u64) {
    COUNTS.with_borrow_mut(|counts| *counts.entry(what.to_owned()).or_default() += number);
}

pub fn counts() -> Counts {
    COUNTS.with_borrow(Counts::clone)
}

/// Each line starts with the simulated time and the node whose turn it is.
pub fn print(filter: Targets) {
    let stamp: fn(&mut Writer<'_>) -> fmt::Result =
        |out| write!(out, "{:7.3} n{}", os::elapsed() as f64 / 1000.0, os::current_node());
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_timer(stamp).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
