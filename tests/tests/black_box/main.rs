//! Real processes of the binary, used through stock clients. One module a topic.

mod addresses;
mod bad_input;
mod consumption;
mod dedup;
mod durability;
mod examples;
mod failover;
mod filters;
mod first_message;
mod groups;
mod grpc;
mod lookup;
mod name_server;
mod namespaces;
mod ordering;
mod planned_stops;
mod replies;
mod retention;
mod retries;
mod rewind;
mod spring;
mod stock_broker;
mod timers;
mod traces;
mod transactions;
mod upstream;
