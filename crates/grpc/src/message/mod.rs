//! Converts between the SDKs' messages and stored ones, which have remoting's form so that either protocol reads both.

mod incoming;
mod outgoing;

pub(crate) use self::incoming::{Incoming, accepted_types, stored_type};
pub(crate) use self::outgoing::MessageEncoder;
