//! Whole groups in one process: real Raft over loopback, on disks and links that the tests break.

mod barrier;
mod clocks;
mod elections;
mod faults;
mod formation;
mod harness;
mod members;
mod ordering;
mod repairs;
mod restarts;
mod room;
mod slowness;
mod snapshots;
