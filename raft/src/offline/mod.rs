//! Work on a directory that no node is using.

mod backup;
mod inspect;
mod recover;

pub use backup::{back_up, restore};
pub use inspect::{Inspection, Listed, Mark};
pub use recover::Recovery;
