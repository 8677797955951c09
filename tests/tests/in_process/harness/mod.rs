//! Runs whole nodes inside a test's thread, on simulated time, real loopback ports and a real directory.
//!
//! All state is thread-local, so tests run in parallel. A thread's simulation begins with its first cluster and ends
//! with its last. Time moves only between turns, and a turn includes all the blocking work that it has started. So the
//! load on the machine changes how long a test takes, but not what the nodes see.

pub mod load;

mod instance;
mod logs;
mod os;
mod stubs;
mod world;

use ferrymq_tests::{Cluster, ClusterBuilder};

pub use self::stubs::{Stubs, received};

/// Three nodes behind a group address, as from [`Cluster::serve`]. Each has a wall clock of its own.
pub fn in_process() -> ClusterBuilder {
    // A start reads the whole last segment, which is slow without optimization.
    Cluster::supervised_by(world::supervise).set("segment_size", "256KiB")
}
