//! Sends each line of the log to the file of the node whose turn it is, as that node's process would write it.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::sync::Arc;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::EitherWriter;
use tracing_subscriber::prelude::*;

/// The binary's default levels.
const LEVELS: &str = "info,openraft=off,h2=warn,hyper=warn,tonic=warn,tower=warn";

thread_local! {
    /// Where this thread's lines go. Without a file they are dropped.
    pub static FILE: RefCell<Option<Arc<File>>> = const { RefCell::new(None) };
}

pub fn install() {
    let writer = || FILE.with_borrow(Clone::clone).map_or(EitherWriter::B(io::sink()), EitherWriter::A);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(false);
    tracing_subscriber::registry().with(lines).with(LEVELS.parse::<Targets>().unwrap()).init();
}
