//! x

pub mod commits;
pub mod consumers;
pub mod former_readers;
pub mod locks;
pub mod offsets;
pub mod readers;
pub mod resets;
pub mod skips;
pub mod start;
