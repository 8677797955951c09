//! The processor time and memory of processes, sampled while a load runs.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, iter};

use ferrymq_tests::now_ms;
use rustix::param::{clock_ticks_per_second, page_size};

const INTERVAL: Duration = Duration::from_millis(50);
/// Indexes of the fields in `/proc/PID/stat`, counted from the field after the name.
const USER_TICKS: usize = 11;
const SYSTEM_TICKS: usize = 12;
/// Indexes of the fields in `/proc/PID/statm`.
const RESIDENT_PAGES: usize = 1;
const MAPPED_PAGES: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_mib: f64,
    /// The part of that which is no file's.
    pub anonymous_mib: f64,
}

struct Sample {
    unix_ms: u64,
    processes: Vec<Usage>,
}

pub struct Sampler {
    stop: Sender<()>,
    thread: JoinHandle<Vec<Sample>>,
}

pub struct Samples(Vec<Sample>);

impl Sampler {
    pub fn start(pids: Vec<u32>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let take = || Sample { unix_ms: now_ms(), processes: pids.iter().map(|&pid| usage_of(pid)).collect() };
            let mut samples = vec![take()];
            samples.extend(iter::from_fn(|| {
                (stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout)).then(take)
            }));
            samples.push(take());
            samples
        });
        Self { stop, thread }
    }

    pub fn finish(self) -> Samples {
        drop(self.stop);
        Samples(self.thread.join().expect("sampling does not fail"))
    }
}

impl Samples {
    /// Returns each process's processor time and highest memory, between the samples nearest to the two ends.
    pub fn between(&self, start_unix_ms: u64, end_unix_ms: u64) -> Vec<Usage> {
        let nearest = |time: u64| (0..self.0.len()).min_by_key(|&at| self.0[at].unix_ms.abs_diff(time)).unwrap_or(0);
        let samples = &self.0[nearest(start_unix_ms)..=nearest(end_unix_ms)];
        let usage = |process: usize| {
            let highest =
                |of: fn(&Usage) -> f64| samples.iter().map(|it| of(&it.processes[process])).fold(0.0, f64::max);
            Usage {
                cpu_seconds: highest(|it| it.cpu_seconds) - samples[0].processes[process].cpu_seconds,
                resident_mib: highest(|it| it.resident_mib),
                anonymous_mib: highest(|it| it.anonymous_mib),
            }
        };
        (0..samples[0].processes.len()).map(usage).collect()
    }

    pub fn all(&self) -> Vec<Usage> {
        self.between(0, u64::MAX)
    }
}

/// Returns zeros for a process that has ended.
fn usage_of(pid: u32) -> Usage {
    let [stat, statm] = ["stat", "statm"].map(|file| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let fields = Vec::from_iter(text.rsplit(") ").next().unwrap_or_default().split(' ').map(str::parse::<f64>));
        move |index: usize| fields.get(index).and_then(|field| field.clone().ok()).unwrap_or(0.0)
    });
    let mib = |pages: f64| pages * page_size() as f64 / f64::from(1 << 20);
    Usage {
        cpu_seconds: (stat(USER_TICKS) + stat(SYSTEM_TICKS)) / clock_ticks_per_second() as f64,
        resident_mib: mib(statm(RESIDENT_PAGES)),
        anonymous_mib: mib(statm(RESIDENT_PAGES) - statm(MAPPED_PAGES)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_measured_time_counts_and_a_process_may_end_in_it() {
        let rows = [(0, 1.0, 90.0), (100, 2.0, 10.0), (200, 4.5, 30.0), (300, 0.0, 0.0), (400, 9.0, 80.0)];
        let sample = |(unix_ms, cpu_seconds, resident_mib)| Sample {
            unix_ms,
            processes: vec![Usage { cpu_seconds, resident_mib, anonymous_mib: resident_mib / 2.0 }],
        };
        let samples = Samples(rows.map(sample).into());
        assert_eq!(samples.between(90, 320), [Usage { cpu_seconds: 2.5, resident_mib: 30.0, anonymous_mib: 15.0 }]);
    }
}
