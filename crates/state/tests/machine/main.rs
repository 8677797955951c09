//! The state machine through its public interface, with a list of entries in place of Raft.

mod entries;
mod generator;
mod ledger;
mod random;
mod readers;
mod replica;
mod restarts;
mod scenarios;
mod script;
