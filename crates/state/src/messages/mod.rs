//! The way of a message from its send into a queue, and the indexes by which it is found.

pub mod append;
pub mod dead_letters;
pub mod dedup;
pub mod key_index;
pub mod lite;
pub mod pending;
pub mod placements;
pub mod queues;
pub mod replies;
pub mod timers;
pub mod transactions;
