//! The commands for operators.

mod aged;
pub mod backup;
mod calls;
pub mod cluster;
pub mod consume;
pub mod consumer;
pub mod dlq;
pub mod doctor;
mod drafts;
pub mod inspect;
pub mod message;
mod noun;
mod output;
pub mod parked;
mod place;
mod plain_acl;
pub mod produce;
pub mod quota;
mod record;
pub mod recover;
mod roaming;
mod server;
pub mod skip_entry;
mod status;
pub mod topic;
pub mod user;
mod yaml;
