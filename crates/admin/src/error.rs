//! Errors as gRPC statuses, each with the fix that an operator can try.
//!
//! UNAVAILABLE says nothing about the request itself, so the fan-out asks another node. Every other code is final.

use std::fmt::Display;

use ferrymq_access::Denied;
use ferrymq_broker::{Error, ProposeError, Refusal};
use ferrymq_control::ChangeError;
use ferrymq_proto::admin as pb;
use tonic::{Code, Status};

/// The error of one group's part of a call. It exists so that `?` works on the broker's errors and on statuses alike.
pub struct Failure(pub Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(status_of(error))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(status_of(refusal))
    }
}

pub fn status_of(error: impl Into<Error>) -> Status {
    let error = error.into();
    let (code, fix) = match &error {
        Error::Denied(Denied::Unauthenticated(cause)) => return Status::unauthenticated(cause),
        Error::Denied(Denied::Forbidden(cause)) => return Status::permission_denied(cause),
        Error::Refused(Refusal::NoSuchTopic(name)) => {
            (Code::NotFound, format!("see `ferrymq topic list`, or create it with `ferrymq topic create {name}`"))
        }
        Error::Refused(Refusal::NoSuchConsumerGroup(_)) => (Code::NotFound, "see `ferrymq consumer list`".to_owned()),
        Error::Refused(Refusal::NoSuchQueue { topic, .. }) => {
            (Code::NotFound, format!("see `ferrymq topic describe {topic}`"))
        }
        Error::Refused(Refusal::NotWritable(name)) => {
            (Code::FailedPrecondition, format!("allow them with `ferrymq topic update {name} --writable true`"))
        }
        Error::Refused(Refusal::ReadOnly) => (Code::FailedPrecondition, "or run `ferrymq cluster writable`".to_owned()),
        Error::Refused(Refusal::TooManyNames { .. } | Refusal::PendingFull { .. })
        | Error::Busy(_)
        | Error::DiskFull(_) => (Code::ResourceExhausted, String::new()),
        Error::InvalidName(_)
        | Error::InvalidFilter(_)
        | Error::InvalidArgument(_)
        | Error::IllegalMessage(_)
        | Error::Reserved(_)
        | Error::Propose(ProposeError::TooLarge) => (Code::InvalidArgument, String::new()),
        Error::NoMajority(_) | Error::Propose(_) | Error::Storage(_) | Error::DamagedIndex(_) => {
            (Code::Unavailable, "see `ferrymq doctor`".to_owned())
        }
        Error::Overtaken => (Code::Unavailable, String::new()),
        _ => (Code::FailedPrecondition, String::new()),
    };
    Status::new(code, if fix.is_empty() { error.to_string() } else { format!("{error}; {fix}") })
}

/// The answer to a change of the cluster-wide settings.
pub fn changed(result: Result<(), ChangeError>) -> Result<pb::Empty, Status> {
    match result {
        Ok(()) => Ok(pb::Empty {}),
        Err(ChangeError::Refused(cause)) => Err(Status::invalid_argument(cause)),
        Err(cause) => Err(unavailable(cause)),
    }
}

pub fn unavailable(cause: impl Display) -> Status {
    Status::unavailable(cause.to_string())
}
