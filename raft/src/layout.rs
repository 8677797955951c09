//! The names in a data directory and in a backup. They are part of the stored format, and never change.

pub(crate) const IDENTITY: &str = "identity";
pub(crate) const VOTE: &str = "vote";
pub(crate) const WITNESSED: &str = "witnessed";
pub(crate) const LOG: &str = "log";
pub(crate) const INDEX: &str = "index";
pub(crate) const SNAPSHOT: &str = "snapshot";
pub(crate) const INCOMING: &str = "incoming";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const RESERVE: &str = "reserve";
pub(crate) const BACKUP: &str = "backup";
