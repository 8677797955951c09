//! Everything that FerryMQ stores or sends as protocol buffers.

/// Log entries, a replica's own files, and the transport between the members of a group.
pub mod raft {
    tonic::include_proto!("ferrymq.raft");
}

/// The commands in the log, and the records that are computed from them.
pub mod state {
    tonic::include_proto!("ferrymq.state");
}

/// What operators ask of a node.
pub mod admin {
    tonic::include_proto!("ferrymq.admin");
}

/// The control plane.
pub mod control {
    tonic::include_proto!("ferrymq.control");
}

/// What the gRPC SDKs of RocketMQ 5 speak.
#[expect(clippy::large_enum_variant, reason = "the messages are laid out by RocketMQ")]
pub mod messaging {
    tonic::include_proto!("apache.rocketmq.v2");

    /// A `FileDescriptorSet`, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/messaging.descriptors"));
}
