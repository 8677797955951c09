//! Whole groups in one process: real Raft over loopback, on disks and links that the tests break.

mod barrier;
mod clocks;
mod elections;
mod faults;
mod formation;
mod harness;
mod members;
mod older_copies;
mod ordering;
mod repairs;
mod restarts;
mod room;
mod skips;
mod slowness;
mod snapshots;
