//! x

pub mod carry;
pub mod demand;
pub mod kept;
pub mod queue_trim;
pub mod sweep;
pub mod trim;
