//! x

pub mod message_status;
pub mod progress;
pub mod summary;
