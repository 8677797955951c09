//! Snapshots between nodes. The receiver asks for each piece, so it alone keeps the pace and knows how far it has come.
//! A backup is fetched in the same way.

mod fetch;
mod offer;
mod pace;
mod serve;
mod source;

pub use ferrymq_proto::raft::report::Progress;
pub(crate) use fetch::{Failure, Fetch, Target};
pub(crate) use offer::{answer_offer, offer};
pub(crate) use pace::Pace;
pub(crate) use serve::{open_snapshot, read_log, read_snapshot};
pub(crate) use source::{Source, read_records};

/// The most bytes in one answer. A single entry may be larger.
const PIECE_LEN_MAX: usize = 2 << 20;
