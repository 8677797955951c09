//! Consumer groups' offsets: who reads a topic, where they start, and how their offsets move.
//!
//! From level 3 on, an offset passes an unconsumed message only if a skip is recorded for it.

pub mod commits;
pub mod consumers;
pub mod former_readers;
pub mod locks;
pub mod offsets;
pub mod readers;
pub mod resets;
pub mod skips;
pub mod start;
