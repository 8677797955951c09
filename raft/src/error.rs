use std::path::PathBuf;

use crate::NodeId;

/// Why a replica cannot start, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] ferrymq_commitlog::Error),
    #[error("cannot start with {setting} {given}: {} was formatted with {found}; \
             use that value, or another data directory", dir.display())]
    WrongDisk { dir: PathBuf, setting: &'static str, given: String, found: String },
    #[error("node {node_id} says that group {group} has formed without the data in {}; a replica that lost its \
             data must not vote, and adding a new one is not supported. Start with the node's own data directory",
            dir.display())]
    NotAMember { dir: PathBuf, group: String, node_id: NodeId },
    #[error("the index in {} is at entry {applied}, which the log does not hold; \
             the log has lost synced entries, so this replica must not vote", dir.display())]
    IndexAheadOfLog { dir: PathBuf, applied: u64 },
    #[error("cannot start with these settings: {0}")]
    Settings(String),
    #[error("replication has stopped: {0}")]
    Fatal(String),
}

impl Error {
    pub(crate) fn fatal(cause: impl ToString) -> Self {
        Self::Fatal(cause.to_string())
    }
}
