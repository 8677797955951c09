//! FerryMQ alone: what it takes when idle, its memory with a large backlog, its start after SIGKILL, and a burst
//! of timers.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ferrymq_tests::Sandbox;
use serde::Serialize;

use crate::systems::{FerryMq, Servers};
use crate::usage::{Sampler, Usage};

const IDLE: Duration = Duration::from_secs(10);
const SMALL_BACKLOG: u64 = 1_000_000;
const LARGE_BACKLOG: u64 = 10_000_000;
const TIMERS: u64 = 1_000_000;
const QUEUES: u64 = 10_000;
const BURST: &str = "--messages=500000 --due-in=30";
/// The flags of a load that outlasts the burst.
const BESIDE_BURST: &str = "--rate=1000 --warmup=29 --seconds=20";

/// Each figure is of the node for which it is worst.
#[derive(Serialize)]
pub struct Trials {
    pub idle_resident_mib: f64,
    pub idle_cpu_percent: f64,
    /// While the timers and the rest of the large backlog are sent.
    pub loaded_resident_mib: f64,
    /// The time until all three nodes are ready, after all were killed.
    pub small_restart_seconds: f64,
    pub large_restart_seconds: f64,
    pub many_queues_restart_seconds: f64,
    pub burst_released_per_second: f64,
    /// The latency of ordinary sends at a fixed rate, while the burst is released.
    pub beside_burst_p99_ms: f64,
}

pub fn run() -> anyhow::Result<Trials> {
    let group = FerryMq::start(Arc::new(Sandbox::new()), false);
    thread::sleep(IDLE);
    let sampler = Sampler::start(group.pids());
    thread::sleep(IDLE);
    let idle = sampler.finish().all();

    group.fill("Backlog", SMALL_BACKLOG, "")?;
    let small_restart_seconds = restart(&group);

    let sampler = Sampler::start(group.pids());
    group.fill("Timers", TIMERS, "--due-in=86400")?;
    group.fill("Backlog", LARGE_BACKLOG - SMALL_BACKLOG, "")?;
    let loaded = sampler.finish().all();
    ensure!(group.pids().len() == loaded.len(), "a node has ended");

    let large_restart_seconds = restart(&group);

    group.fill("Wide", 10 * QUEUES, &format!("--topics={QUEUES} --queues=1"))?;
    let many_queues_restart_seconds = restart(&group);

    let (burst, beside) = thread::scope(|scope| {
        let beside = scope.spawn(|| group.produce("Beside", BESIDE_BURST));
        (group.produce("Burst", BURST), beside.join().expect("a load does not panic"))
    });

    let worst = |usage: &[Usage], of: fn(&Usage) -> f64| usage.iter().map(of).fold(0.0, f64::max);
    Ok(Trials {
        idle_resident_mib: worst(&idle, |it| it.resident_mib),
        idle_cpu_percent: 100.0 * worst(&idle, |it| it.cpu_seconds) / IDLE.as_secs_f64(),
        loaded_resident_mib: worst(&loaded, |it| it.resident_mib),
        small_restart_seconds,
        large_restart_seconds,
        many_queues_restart_seconds,
        burst_released_per_second: burst?.reading.context("no timer was read")?.messages_per_second,
        beside_burst_p99_ms: beside?.sending.latency_ms.context("the report has no latencies")?.p99,
    })
}

fn restart(group: &FerryMq) -> f64 {
    let (cluster, nodes) = (&group.cluster, group.cluster.nodes());
    cluster.kill(&nodes);
    let start = Instant::now();
    cluster.restart(&nodes);
    cluster.wait_ready();
    start.elapsed().as_secs_f64()
}
