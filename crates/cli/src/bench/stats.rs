//! Counts the outcomes of sends, or the messages that are read, and shows the count as it grows.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep};

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// An outcome counts by when it arrives: from the end of the warm-up until the last send is answered.
pub struct Stats {
    /// When the warm-up ends.
    pub start: Instant,
    /// When sending ends.
    pub end: Instant,
    pub latencies_us: Histogram<u64>,
    /// The exact maximum, which the histogram would round.
    pub latency_max: Duration,
    pub failed: u64,
    pub first_failure: Option<String>,
    pub reconnects: u64,
    /// The error that explains a run in which nothing could even be sent.
    pub last_connect_error: Option<String>,
    acknowledged_at: Option<Instant>,
    longest_gap: Duration,
}

impl Stats {
    pub fn new(start: Instant, length: Duration) -> Self {
        Self {
            start,
            end: start + length,
            latencies_us: Histogram::new(3).expect("three digits is a valid precision"),
            latency_max: Duration::ZERO,
            failed: 0,
            first_failure: None,
            reconnects: 0,
            last_connect_error: None,
            acknowledged_at: None,
            longest_gap: Duration::ZERO,
        }
    }

    pub fn acknowledge(&mut self, count: u64, sent_at: Instant, now: Instant) {
        self.longest_gap = self.longest_gap.max(self.silence_until(now));
        self.acknowledged_at = Some(now);
        if now >= self.start {
            let latency = now - sent_at;
            self.latency_max = self.latency_max.max(latency);
            self.latencies_us.record_n(latency.as_micros() as u64, count).expect("the histogram grows as needed");
        }
    }

    pub fn fail(&mut self, count: u64, now: Instant, cause: impl FnOnce() -> String) {
        if now >= self.start {
            self.failed += count;
            self.first_failure.get_or_insert_with(cause);
        }
    }

    /// Ends the run early.
    pub fn stop(&mut self, now: Instant) {
        self.end = self.end.min(now);
    }

    pub fn acknowledged(&self) -> u64 {
        self.latencies_us.len()
    }

    /// The time in which the acknowledgements came, which includes the wait for the last of them.
    pub fn measured(&self) -> Duration {
        self.acknowledged_at.map_or(self.end, |last| last.max(self.end)) - self.start
    }

    pub fn rate(&self) -> f64 {
        self.acknowledged() as f64 / self.measured().as_secs_f64()
    }

    /// The longest gap between two acknowledgements. A silence that lasts to the end of the run is one too.
    pub fn longest_pause(&self) -> Duration {
        self.longest_gap.max(self.silence_until(self.end))
    }

    fn silence_until(&self, now: Instant) -> Duration {
        self.acknowledged_at.map_or(Duration::ZERO, |last| now.saturating_duration_since(last.max(self.start)))
    }
}

/// Draws a bar until it is dropped, and then clears the line. Draws nothing unless stderr is a terminal.
pub async fn show_progress(stats: &RefCell<Stats>) -> Infallible {
    let (start, end) = (stats.borrow().start, stats.borrow().end);
    let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
    let bar =
        ProgressBar::new((end - start).as_millis() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut drawn_at, mut drawn_count) = (start, 0);
    loop {
        sleep(REDRAW_INTERVAL).await;
        let now = Instant::now();
        if now <= start {
            bar.set_message("warming up");
            continue;
        }
        let stats = stats.borrow();
        let count = stats.acknowledged();
        let rate = (count - drawn_count) as f64 / (now - drawn_at).as_secs_f64();
        (drawn_at, drawn_count) = (now, count);
        let [rate, count, failed] = [rate as u64, count, stats.failed].map(HumanCount);
        bar.set_message(format!("{rate} messages/s, {count} acknowledged, {failed} failed"));
        bar.set_position((now - start).as_millis() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A run that warms up until 1000 ms and sends until 3000 ms; `sends` are times of sending and of the answer.
    fn stats(sends: &[(u64, u64)]) -> Stats {
        let zero = Instant::now();
        let at = |ms| zero + Duration::from_millis(ms);
        let mut stats = Stats::new(at(1000), Duration::from_secs(2));
        sends.iter().for_each(|&(sent, answered)| stats.acknowledge(1, at(sent), at(answered)));
        stats
    }

    #[test]
    fn the_warm_up_is_left_out() {
        let mut stats = stats(&[(0, 10), (10, 990), (1790, 1800), (2490, 2500)]);
        stats.fail(1, stats.start - Duration::from_millis(1), || "early".to_owned());
        stats.fail(1, stats.start, || "first".to_owned());
        stats.fail(1, stats.end, || "second".to_owned());
        assert_eq!((stats.acknowledged(), stats.latency_max.as_millis()), (2, 10));
        assert_eq!((stats.failed, stats.first_failure.as_deref()), (2, Some("first")));
        assert_eq!((stats.longest_pause().as_millis(), stats.measured().as_millis()), (800, 2000));
    }

    #[test]
    fn a_silence_to_the_end_is_a_pause() {
        assert_eq!(stats(&[(1000, 1100), (1100, 1200)]).longest_pause().as_millis(), 1800);
    }

    #[test]
    fn a_late_answer_lengthens_the_run() {
        assert_eq!(stats(&[(2900, 3500)]).measured().as_millis(), 2500);
    }
}
