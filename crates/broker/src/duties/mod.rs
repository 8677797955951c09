//! What the leader proposes because time has passed.
//!
//! Apply checks each duty again, so a late or repeated one from a deposed leader does no harm. A duty keeps nothing
//! that matters outside the log, so any node can take over at any moment.

pub mod offset_repair;
pub mod retention;
pub mod shrink;
pub mod stranded_retries;
pub mod timers;
