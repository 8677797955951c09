//! Everything that FerryMQ stores or sends as protocol buffers.

mod base64;
mod call;
mod codec;
pub mod document;
#[cfg(test)]
mod tests;

/// Log entries, a replica's own files, and the transport between the members of a group.
pub mod raft {
    tonic::include_proto!("ferrymq.raft");
}

/// The commands in the log, and the records that are computed from them.
pub mod state {
    tonic::include_proto!("ferrymq.state");

    impl Client {
        /// Whether this is the C++ client, which commits and follows a reset differently from the others.
        pub fn is_cpp(&self) -> bool {
            self.language == "CPP"
        }
    }

    impl commit::Served {
        /// Whether the connection's pulls have led it to `offset`.
        pub fn covers(&self, offset: u64) -> bool {
            (self.start..=self.end).contains(&offset)
        }
    }

    impl skip::Cause {
        /// The word for it in the admin API and in metrics.
        pub fn name(self) -> &'static str {
            match self {
                Self::Retention => "retention",
                Self::Seek => "seek",
                Self::Start => "start",
                Self::Client => "client",
            }
        }
    }

    impl std::fmt::Debug for User {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("User").field("admin", &self.admin).field("rules", &self.rules).finish_non_exhaustive()
        }
    }
}

/// What operators ask of a node.
pub mod admin {
    pub use crate::call::{GroupScoped, JsonRoutes, Rpc};

    tonic::include_proto!("ferrymq.admin");
    tonic::include_proto!("admin.calls");

    /// The encoded `FileDescriptorSet` of the API and its imports.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/admin.descriptors"));

    impl std::fmt::Debug for Account {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Account").field("admin", &self.admin).finish_non_exhaustive()
        }
    }
}

/// The control plane.
pub mod control {
    tonic::include_proto!("ferrymq.control");
}

/// What the nodes of a group ask each other beside Raft.
pub mod siblings {
    tonic::include_proto!("ferrymq.siblings");
}

/// What the gRPC SDKs of RocketMQ 5 speak.
#[expect(clippy::large_enum_variant, reason = "the messages are laid out by RocketMQ")]
pub mod messaging {
    tonic::include_proto!("apache.rocketmq.v2");

    /// The encoded `FileDescriptorSet`, which gRPC reflection serves.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/messaging.descriptors"));
}
