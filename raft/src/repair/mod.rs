//! Finding damage, and making it good from the peers.
//!
//! | Damaged or lost | Repair | Identity |
//! |---|---|---|
//! | An entry | The same entry, from a peer | Kept |
//! | The index | A peer's checkpoint, or else its own and the log | Kept |
//! | The end of the log, the vote, the identity or the whole disk | A snapshot, once the leader has let it in | New |

mod entries;
mod scrub;
mod start;

pub(crate) use entries::Repairer;
pub(crate) use scrub::keep_scrubbing;
pub(crate) use start::{prepare, reconcile};
