//! The commands that change topics, consumer groups, cluster-wide settings and the roster of clients.

pub mod clients;
pub mod consumer_groups;
pub mod document;
pub mod shrink;
pub mod topics;
