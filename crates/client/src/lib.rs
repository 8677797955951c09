//! Clients of RocketMQ's two protocols, for `ferrymq bench`, the chaos tests and the black-box tests.
//!
//! Unlike a stock client, these make one attempt on one node, never retry, and keep a refusal apart from an unknown
//! outcome. They use nothing that only FerryMQ serves, and they send whatever they are given, well-formed or not.

pub mod grpc;
pub mod remoting;
pub mod requests;

mod error;
mod signer;

pub use self::error::Error;
pub use self::signer::Signer;
