//! x

pub mod catalog;
pub mod jobs;
pub mod member_counts;
pub mod roster;
pub mod tallies;
