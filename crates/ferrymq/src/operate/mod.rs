//! The commands for operators.

pub mod backup;
pub mod cluster;
pub mod inspect;
pub mod recover;
mod server;
mod status;
mod terminal;
