//! Users, access rules, quotas and the audit log.
//!
//! An edge turns a request's signature into a [`Caller`], and every method that a client or an operator can reach
//! takes one. The [`Guard`] is the one place that decides what a caller may do, by the users in the node's
//! [`Directory`]. Neither needs a log, since a node of the name role has none.

mod audit;
mod caller;
mod directory;
mod edits;
mod guard;
mod named;
mod quotas;
mod rules;

pub use audit::{AUDIT_TARGET, AuditRecord, RefusalReason};
pub use caller::{AccessError, Caller, Credentials, Denied, Origin, Resource};
pub use directory::Directory;
pub use edits::{Account, Edit, QuotaChange, UserEdit};
pub use guard::{Anonymous, Guard, GuardOptions};
pub use named::Visibility;
pub use quotas::{PACE_MAX, Quotas, Throttle, Traffic};
