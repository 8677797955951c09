//! Everything that FerryMQ stores or sends to a peer as protocol buffers.

/// Log entries, a replica's own files, and the transport between the members of a group.
pub mod raft {
    tonic::include_proto!("ferrymq.raft");
}

/// The commands in the log, and the records that are computed from them.
pub mod state {
    tonic::include_proto!("ferrymq.state");
}

/// The control plane.
pub mod control {
    tonic::include_proto!("ferrymq.control");
}
