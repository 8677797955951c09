//! Retention: what may leave the log and the index, and what must be copied forward first.
//!
//! The *floor* is the first entry whose data may still be read. It only rises, and never past the body of a pending
//! message.

pub mod carry;
pub mod demand;
pub mod kept;
pub mod queue_trim;
pub mod sweep;
pub mod trim;
