//! Counts how long the edges take to answer, and which errors they answer with. No label comes from a client, so the
//! number of series is bounded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

/// The histogram's bounds, which are RocketMQ's with more where a synced write lands.
pub const LATENCY_BOUNDS_MILLIS: [u64; 13] = [1, 2, 3, 5, 7, 10, 20, 50, 100, 300, 1000, 2000, 3000];

/// A kind of request. There is one only for what is served, so that a client cannot make up new ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestKind {
    pub protocol: &'static str,
    pub code: std::borrow::Cow<'static, str>,
    /// Whether the request may wait for messages.
    pub is_poll: bool,
}

#[derive(Default)]
pub struct Latency {
    /// One count for each bound, and a last one for the requests beyond all bounds.
    counts: [AtomicU64; LATENCY_BOUNDS_MILLIS.len() + 1],
    sum_micros: AtomicU64,
}

impl Latency {
    pub fn record(&self, elapsed: Duration) {
        let micros = elapsed.as_micros() as u64;
        self.counts[LATENCY_BOUNDS_MILLIS.partition_point(|bound| bound * 1000 < micros)]
            .fetch_add(1, Ordering::Relaxed);
        self.sum_micros.fetch_add(micros, Ordering::Relaxed);
    }

    pub fn counts(&self) -> Vec<u64> {
        self.counts.iter().map(|count| count.load(Ordering::Relaxed)).collect()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_micros.load(Ordering::Relaxed))
    }
}

#[derive(Default)]
pub struct Latencies {
    kinds: RwLock<BTreeMap<RequestKind, Arc<Latency>>>,
    errors: Mutex<BTreeMap<(&'static str, i32), u64>>,
}

impl Latencies {
    pub fn of(&self, kind: RequestKind) -> Arc<Latency> {
        let known = self.kinds.read().get(&kind).cloned();
        known.unwrap_or_else(|| self.kinds.write().entry(kind).or_default().clone())
    }

    /// Counts an error response. The node has chosen its code, so there are few.
    pub fn count_error(&self, protocol: &'static str, code: i32) {
        *self.errors.lock().entry((protocol, code)).or_default() += 1;
    }

    pub fn all(&self) -> BTreeMap<RequestKind, Arc<Latency>> {
        self.kinds.read().clone()
    }

    /// Returns the numbers of errors, by protocol and response code.
    pub fn errors(&self) -> BTreeMap<(&'static str, i32), u64> {
        self.errors.lock().clone()
    }
}
