//! How a command reaches the admin API: the flags that name a node and a user, the calls, and their errors.

mod api;

mod failover;
mod server;

pub use api::{Api, answer, is_refusal, read};

pub use failover::Failover;
pub use server::{Credentials, Server, certificate_files};
