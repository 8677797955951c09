//! Small, whole logs. They are written once, and each input gets a copy.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, LazyLock, mpsc};

use ferrymq_commitlog::{CommitLog, Error, MemoryFs, Record, Stepper};

use super::{OPTIONS, dir, vote};

pub const VOTE: &[u8] = b"term 7, node 2";

thread_local! {
    /// The stepper of the log that this thread opened last.
    static STEPPER: RefCell<Option<Stepper>> = const { RefCell::new(None) };
}

pub static SAMPLES: LazyLock<[Sample; 4]> = LazyLock::new(|| {
    Stepper::take_over(|stepper| STEPPER.set(Some(stepper)));
    [
        Sample::new(5, |_| {}),
        Sample::new(24, |_| {}),
        Sample::new(24, |log| log.discard_before(13).unwrap()),
        Sample::new(24, |log| wait(|done| log.truncate(15, done))),
    ]
});

pub struct Sample {
    pub fs: MemoryFs,
    pub range: Range<u64>,
    /// Every record that was written, including those that were cut off, which losing a later segment may bring back.
    pub written: Vec<(u64, Record)>,
}

impl Sample {
    fn new(count: u64, change: fn(&CommitLog)) -> Self {
        let (fs, mut written) = (MemoryFs::default(), Vec::new());
        CommitLog::create(Arc::new(fs.clone()), dir(), OPTIONS).unwrap();
        let log = CommitLog::open(Arc::new(fs.clone()), dir(), OPTIONS).unwrap();
        let mut write = |count, label| {
            let indexes = log.range().end..log.range().end + count;
            let records = Vec::from_iter(indexes.clone().map(|index| record(index, label)));
            records.chunks(3).for_each(|records| append(&log, records.to_vec()));
            written.extend(indexes.zip(records));
        };
        write(count, "before");
        change(&log);
        write(2, "after");
        vote(&fs).write(VOTE).unwrap();
        Self { fs, range: log.range(), written }
    }
}

/// Makes the record for an index. Some records are empty, and some span sectors.
pub fn record(index: u64, label: &str) -> Record {
    Record { meta: format!("{label} {index}").into(), data: vec![index as u8 + 1; index as usize * 131 % 700].into() }
}

pub fn append(log: &CommitLog, records: Vec<Record>) {
    wait(|done| log.append(records, done));
}

fn wait(request: impl FnOnce(Box<dyn FnOnce(Result<(), Error>) + Send>)) {
    let (done, result) = mpsc::channel();
    request(Box::new(move |outcome| done.send(outcome).unwrap()));
    STEPPER.with_borrow(|stepper| stepper.as_ref().unwrap().sync());
    result.try_recv().expect("one step serves every request").unwrap();
}
