//! The replicated state machine, in RocksDB.
