//! What each message was told, and whether the topic agrees. A body ends with its message's number.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_tests::{Raw, wait};
use tokio::time::{Instant, sleep};

pub const QUEUES: u32 = 8;
pub const BODY_BYTES: usize = 1024;
const SETTLE_MAX: Duration = Duration::from_secs(60);
/// With no answer for this long, none is expected any more.
const SILENCE_MAX: Duration = Duration::from_secs(3);
const REMARKS_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged,
    Busy,
    /// No answer has come, or one that does not say whether the message is stored.
    Unknown,
}

#[derive(Debug, Default)]
pub struct Counts {
    pub offered: u64,
    /// How many of the offered sends were written. The others were held back until the end.
    pub written: u64,
    pub answered: u64,
    pub acknowledged: u64,
    pub busy: u64,
    /// Connections that the node has closed.
    pub dropped: u64,
    pub refused_but_stored: u64,
    pub acknowledged_but_missing: u64,
    /// The first few reasons for failures, with their counts.
    pub remarks: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Ledger {
    outcomes: RefCell<Vec<Outcome>>,
    counts: RefCell<Counts>,
}

impl Ledger {
    pub fn offer(&self, count: u64) {
        self.counts.borrow_mut().offered += count;
    }

    /// Returns the number of a request that is about to be written.
    pub fn next_number(&self) -> u32 {
        self.counts.borrow_mut().written += 1;
        let mut outcomes = self.outcomes.borrow_mut();
        outcomes.push(Outcome::Unknown);
        outcomes.len() as u32 - 1
    }

    pub fn answer(&self, number: u32, outcome: Outcome, remark: &str) {
        self.outcomes.borrow_mut()[number as usize] = outcome;
        let mut counts = self.counts.borrow_mut();
        counts.answered += 1;
        counts.busy += u64::from(outcome == Outcome::Busy);
        if outcome == Outcome::Acknowledged {
            counts.acknowledged += 1;
        } else if let Some(count) = counts.remarks.get_mut(remark) {
            *count += 1;
        } else if counts.remarks.len() < REMARKS_MAX {
            counts.remarks.insert(remark.to_owned(), 1);
        }
    }

    pub fn note_dropped(&self) {
        self.counts.borrow_mut().dropped += 1;
    }

    pub fn acknowledged(&self) -> u64 {
        self.counts.borrow().acknowledged
    }

    /// Waits for the answers that are still to come.
    pub async fn settle(&self) {
        let (start, mut heard_at) = (Instant::now(), Instant::now());
        let counts = || (self.counts.borrow().answered, self.counts.borrow().written);
        while let (answered, written) = counts()
            && answered < written
            && heard_at.elapsed() < SILENCE_MAX
            && start.elapsed() < SETTLE_MAX
        {
            sleep(Duration::from_millis(50)).await;
            if counts().0 > answered {
                heard_at = Instant::now();
            }
        }
    }

    /// Reads the whole topic back.
    pub fn audit(&self, raw: &Raw, topic: &str) -> Counts {
        let (outcomes, mut counts) = (self.outcomes.take(), self.counts.take());
        let mut is_stored = vec![false; outcomes.len()];
        for queue in 0..QUEUES {
            // Whatever the node had taken is stored before this.
            let last = wait::for_some("a last send", || {
                raw.call(Raw::send_request(topic, queue, "end")).fields.require::<u64>("queueOffset").ok()
            });
            let mut offset = 0;
            while offset < last {
                let pulled = || Some(raw.pull(topic, queue, offset)).filter(|records| !records.is_empty());
                for record in wait::for_some("the stored messages", pulled) {
                    offset += 1;
                    let number = record.body.last_chunk().map(|number| u32::from_be_bytes(*number));
                    if let Some(is_stored) = number.and_then(|number| is_stored.get_mut(number as usize)) {
                        *is_stored = true;
                    }
                }
            }
        }
        let count =
            |wanted| outcomes.iter().zip(&is_stored).filter(|&(&outcome, &is)| (outcome, is) == wanted).count() as u64;
        counts.refused_but_stored = count((Outcome::Busy, true));
        counts.acknowledged_but_missing = count((Outcome::Acknowledged, false));
        counts
    }
}
