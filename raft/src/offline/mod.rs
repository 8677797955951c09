//! Work on a directory that no node is using.

mod backup;
mod generations;
mod inspect;
mod recover;
mod skip;

pub use backup::{Source, restore};
pub use generations::{Filed, Generations};
pub use inspect::{Inspection, Mark, StoredMember};
pub use recover::Recovery;
pub use skip::StoredBatch;
