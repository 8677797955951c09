//! The reads that only operators need. None of them affects an outcome.

pub mod message_status;
pub mod progress;
pub mod summary;
