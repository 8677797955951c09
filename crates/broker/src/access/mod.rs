//! Who may do what.
//!
//! An edge turns a request's signature into a [`Caller`], and every method of the broker that a client can reach
//! takes one. [`Guard::check`] is the one place that decides.

mod audit;
mod edits;
mod guard;
mod named;
mod quotas;
mod rules;

use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_model::signature::Secret;

pub use self::audit::{AUDIT_TARGET, Deed, Reason};
pub use self::edits::{Account, Edit, QuotaChange, UserEdit};
pub use self::guard::{Anonymous, Guard, GuardOptions};
pub(crate) use self::quotas::{Direction, PACE_MAX, Traffic};
use self::rules::User;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The caller is not known to be anybody.
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
}

/// Where a request has come from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub address: SocketAddr,
    pub is_encrypted: bool,
}

pub struct Credentials<'a> {
    pub access_key: &'a str,
    /// Whether the request shows that its sender has this secret.
    pub proves: &'a dyn Fn(&Secret) -> bool,
}

#[derive(Clone)]
pub struct Caller {
    who: Who,
    address: SocketAddr,
}

#[derive(Clone)]
enum Who {
    Node,
    Anonymous,
    User(Arc<User>),
}

impl Caller {
    /// A node of the cluster, acting by itself or for a caller that it has checked.
    pub const NODE: Self =
        Self { who: Who::Node, address: SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED), 0) };

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its access key.
    pub fn user(&self) -> Option<&str> {
        match &self.who {
            Who::User(user) => Some(&user.name),
            Who::Node | Who::Anonymous => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    ConsumerGroup(&'a str),
    /// No rule opens them: they are for administrators.
    Users,
}

impl std::fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use ferrymq_model::Excerpt;
        match *self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Topic(name) => write!(f, "topic {}", Excerpt::from(name)),
            Self::ConsumerGroup(name) => write!(f, "consumer group {}", Excerpt::from(name)),
            Self::Users => f.write_str("users"),
        }
    }
}
