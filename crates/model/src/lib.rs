//! The broker's nouns, free of I/O: messages, names, ids, limits, filters, signatures and budgets.

pub mod access;
pub mod budget;
pub mod compression;
pub mod digest;
pub mod handle;
pub mod limits;
pub mod names;
pub mod properties;
pub mod property;
pub mod signature;

mod duration;
mod excerpt;
mod filter;
mod ids;
mod message;
mod permissions;

pub use duration::{parse_duration, span};
pub use excerpt::Excerpt;
pub use filter::{Filter, FilterKind, InvalidFilter};
pub use ids::{Position, QueueId, QueueOffset, Timestamp};
pub use message::{Body, DamagedMessage, Message};
pub use permissions::Permissions;
pub use properties::Properties;
