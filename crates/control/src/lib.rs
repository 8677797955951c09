//! The gRPC control plane and the route table.
