//! The state machine through its public interface, with a list of entries in place of Raft.

mod entries;
mod files;
mod generator;
mod ledger;
mod random;
mod readers;
mod replica;
mod restarts;
mod retention;
mod scenarios;
mod script;
mod steps;
