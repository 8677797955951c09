//! What the tests of several modules share.

use std::path::Path;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};

use crate::{Error, MemoryFs, Record, recovery};

pub(crate) const SEGMENT_LEN: usize = 4096;

pub(crate) fn dir() -> &'static Path {
    Path::new("/log")
}

pub(crate) fn record(label: usize, len: usize) -> Record {
    let data: Vec<u8> = (0..len).map(|nth| (nth * 31 + label) as u8).collect();
    Record { meta: Bytes::from(label.to_string()), data: data.into() }
}

pub(crate) fn formatted() -> MemoryFs {
    let fs = MemoryFs::default();
    recovery::create(Arc::new(fs.clone()), dir(), SEGMENT_LEN).unwrap();
    fs
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0xFE77), failure_persistence: None, ..Config::default() }
}

pub(crate) fn wait(start: impl FnOnce(Box<dyn FnOnce(Result<(), Error>) + Send>)) -> Result<(), Error> {
    let (done, result) = mpsc::channel();
    start(Box::new(move |outcome| done.send(outcome).unwrap()));
    result.recv().unwrap()
}
