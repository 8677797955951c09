//! RocketMQ's remoting protocol, without a broker behind it.
//!
//! A [`Frame`] is one request or response. A [`Connection`] carries calls in both directions, and gives the requests
//! it receives to a [`Router`]. [`Server`] accepts connections and [`connect`] makes one. [`record`] and [`body`] are
//! the formats found inside frames.

pub mod body;
pub mod record;

mod client;
mod code;
mod codec;
mod connection;
mod cursor;
mod driver;
mod fields;
mod frame;
mod router;
mod server;
mod signature;

pub use client::{connect, connect_over, connect_with};
pub use code::{request, response};
pub use codec::{DecodeError, FRAME_BYTES_MAX, FrameTooLarge};
pub use connection::{CallError, CloseReason, Connection, ConnectionOptions, PendingCall};
pub use cursor::Malformed;
pub use fields::{FieldError, Fields};
pub use frame::{Flags, Frame, HeaderFormat, Language, VERSION, VERSION_NAME};
pub use router::{Answer, Hook, Load, Reply, Route, Router};
pub use server::{Observer, Server, ServerOptions};
pub use signature::Signed;
