//! Waiting for the commit log's thread, and reading a run of its records.

use std::ops::Range;
use std::sync::mpsc;

use ferrymq_commitlog::{self as commitlog, Record};
use tokio::sync::oneshot;

/// What the log's thread calls once it is through with a request.
pub(crate) type Done = Box<dyn FnOnce(Result<(), commitlog::Error>) + Send>;

/// Waits for a request to the log's thread, and with it for all earlier ones.
pub(crate) async fn completed(request: impl FnOnce(Done)) -> Result<(), commitlog::Error> {
    let (done, result) = oneshot::channel();
    request(Box::new(move |outcome| drop(done.send(outcome))));
    result.await.unwrap_or(Err(commitlog::Error::Stopped))
}

/// Does what [`completed`] does, but blocks the thread.
pub(crate) fn wait(request: impl FnOnce(Done)) -> Result<(), commitlog::Error> {
    let (done, result) = mpsc::channel();
    request(Box::new(move |outcome| drop(done.send(outcome))));
    result.recv().unwrap_or(Err(commitlog::Error::Stopped))
}

/// Reads the start of `range`, up to about `len_max` bytes. It fails only if the first record cannot be read.
pub(crate) fn read_run(
    range: Range<u64>,
    len_max: usize,
    read: impl Fn(u64) -> Result<Option<Record>, commitlog::Error>,
) -> Result<Vec<Record>, commitlog::Error> {
    let (mut records, mut len) = (Vec::new(), 0);
    for index in range {
        match read(index) {
            Ok(Some(record)) => len += records.push_mut(record).stored_len(),
            Err(error) if records.is_empty() => return Err(error),
            Ok(None) | Err(_) => break,
        }
        if len >= len_max {
            break;
        }
    }
    Ok(records)
}
