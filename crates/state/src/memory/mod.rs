//! The tables that are held in memory as well as in the index, because most requests need them.
//!
//! Each is loaded from the index on a start or a restore. After that, apply changes both copies together.

pub mod catalog;
pub mod jobs;
pub mod member_counts;
pub mod roster;
pub mod tallies;
