//! Who makes a request, what it is made on, and why it may be refused.

use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_model::names::InvalidName;
use ferrymq_model::signature::Secret;

use crate::rules::User;

/// Why a check failed that looks at more than the caller's rights.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AccessError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error("{0}")]
    OverQuota(String),
}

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
    /// Tells whether the request proves that its sender has a given secret.
    pub proves: &'a dyn Fn(&Secret) -> bool,
}

/// The authenticated sender of a request.
#[derive(Clone)]
pub struct Caller {
    pub(crate) who: Who,
    pub(crate) address: SocketAddr,
}

#[derive(Clone)]
pub(crate) enum Who {
    Node,
    Anonymous,
    User(Arc<User>),
}

impl Caller {
    /// A node of the cluster, acting by itself or for a caller that it has checked.
    pub const NODE: Self =
        Self { who: Who::Node, address: SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED), 0) };

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The name of the caller's user, which is its access key.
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
    /// The users and quotas. No rule opens them, so only administrators reach them.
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
