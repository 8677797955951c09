//! A consumer group gets every retained message, whatever operators do, and each one that it skips is recorded.

mod breaks;
mod leases;
mod shrinking;
mod skips;
mod starts;
