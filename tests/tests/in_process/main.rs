//! The broker's rules, shown with whole nodes that run inside each test's thread on simulated time.

mod harness;

mod bad_input;
mod consumption;
mod cpp;
mod dedup;
mod delivery;
mod durability;
mod flow;
mod grpc;
mod retention;
mod steps;
mod timers;
