//! The broker's nouns, free of I/O: messages, names, ids, limits and filters.

pub mod digest;
pub mod limits;
pub mod names;
pub mod property;

mod duration;
mod excerpt;
mod filter;
mod ids;
mod message;
mod permissions;

pub use duration::parse_duration;
pub use excerpt::Excerpt;
pub use filter::{Filter, FilterKind, InvalidFilter};
pub use ids::{Position, QueueId, QueueOffset, Timestamp};
pub use message::{Body, DamagedMessage, Message};
pub use permissions::Permissions;
pub use property::Properties;
