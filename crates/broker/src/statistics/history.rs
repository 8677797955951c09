//! Keeps samples of a counter, ever more coarsely with age, so that a window of up to two days takes bounded memory.

use std::ops::Range;

use ferrymq_model::Timestamp;
use ferrymq_proto::siblings::Window;

pub(super) const TICK_MILLIS: u64 = 10_000;
const MINUTE: u64 = 60_000;
/// Each pair is an age and a step: a window of up to that age can start at each multiple of the step.
const STEPS: [(u64, u64); 3] = [(90_000, TICK_MILLIS), (70 * MINUTE, 5 * MINUTE), (48 * 60 * MINUTE, 60 * MINUTE)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub messages: u64,
    /// The length of the messages' bodies.
    pub bytes: u64,
    pub requests: u64,
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (messages, bytes) = (self.messages + other.messages, self.bytes + other.bytes);
        Self { messages, bytes, requests: self.requests + other.requests }
    }
}

/// The samples, the oldest first. An idle counter adds none, and a busy one keeps about 75.
#[derive(Default)]
pub(super) struct History(Vec<(Timestamp, Counts)>);

impl History {
    pub fn record(&mut self, tick: Timestamp, counts: Counts) {
        let (last_tick, last) = self.0.last().copied().unwrap_or_default();
        if counts == last || tick <= last_tick {
            return;
        }
        self.0.push((tick, counts));
        // A sample is needed if a window can start between it and the next.
        let is_needed = |time: Timestamp, next: Timestamp| {
            let step = STEPS.iter().find(|&&(age, step)| tick.0 - next.0 <= age + step);
            step.is_some_and(|&(_, step)| time.0.next_multiple_of(step) < next.0)
        };
        if let Some(index) = self.0.windows(2).rposition(|pair| !is_needed(pair[0].0, pair[1].0)) {
            self.0.remove(index);
        }
    }

    /// Returns the growth up to `counts`, which is the present value. A window never reaches back beyond `uptime`.
    pub fn window(&self, counts: Counts, since: Timestamp, uptime: Range<Timestamp>) -> Window {
        let step = STEPS.iter().find(|(age, _)| uptime.end.0.saturating_sub(since.0) <= *age);
        let start = step.map_or(0, |(_, step)| since.0 / step * step);
        let before = self.0.iter().rfind(|(time, _)| time.0 <= start).map(|it| it.1).unwrap_or_default();
        Window {
            messages: counts.messages.saturating_sub(before.messages),
            bytes: counts.bytes.saturating_sub(before.bytes),
            requests: counts.requests.saturating_sub(before.requests),
            millis: uptime.end.0.saturating_sub(start.max(uptime.start.0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_exact_through_days_of_traffic_with_pauses() {
        let (mut history, mut totals) = (History::default(), vec![0]);
        for tick in 1..30_000 {
            let messages = totals[tick as usize - 1] + if tick / 700 % 5 == 4 { 0 } else { tick % 7 };
            totals.push(messages);
            let (counts, now) = (Counts { messages, ..Counts::default() }, tick * TICK_MILLIS + 3000);
            history.record(Timestamp(tick * TICK_MILLIS), counts);
            assert!(history.0.len() < 90, "{} samples", history.0.len());
            for span in [10_000, MINUTE, 10 * MINUTE, 60 * MINUTE, 24 * 60 * MINUTE, 48 * 60 * MINUTE] {
                let window = history.window(counts, Timestamp(now.saturating_sub(span)), Timestamp(0)..Timestamp(now));
                assert!((span.min(now)..span + span.min(60 * MINUTE)).contains(&window.millis), "{span}: {window:?}");
                assert_eq!(window.messages, messages - totals[((now - window.millis) / TICK_MILLIS) as usize]);
            }
        }
    }
}
