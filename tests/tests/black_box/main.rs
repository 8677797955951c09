//! Real processes of the binary, used through stock clients. One module a topic.

mod durability;
mod failover;
mod first_message;
mod grpc;
mod upstream;
