//! x

pub mod clients;
pub mod consumer_groups;
pub mod document;
pub mod shrink;
pub mod topics;
