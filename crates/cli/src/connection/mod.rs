//! How a command reaches the admin API: the flags that name a node and a user, the calls, and their errors.

mod api;
mod calls;
mod credentials;
mod failover;
mod server;

pub use api::Api;
pub use calls::{answer, is_refusal, read};
pub use credentials::Credentials;
pub use failover::Failover;
pub use server::{Server, certificate_files};
