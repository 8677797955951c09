//! The edge for RocketMQ's remoting clients. It only translates: the rules are in `broker` and `control`.
//!
//! `name/mod.rs` and `broker/mod.rs` list the request codes of the two ports, and `failure.rs` chooses the response
//! code for each error.

mod broker;
mod drain;
mod edge;
mod failure;
mod handlers;
mod name;
mod push;
mod records;
mod stock_readers;
mod timing;

pub use edge::{Options, Ports, serve, serve_names};
pub use stock_readers::stock_readers;
