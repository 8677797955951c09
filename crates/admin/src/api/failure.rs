//! Errors as gRPC's codes.

use std::fmt::Display;

use crate::status_of;
use ferrymq_broker::{Error, ProposeError, Refusal};
use ferrymq_control::ChangeError;
use ferrymq_model::Excerpt;
use ferrymq_proto::admin as pb;
use tonic::{Code, Response, Status};

use super::request::Answer;

pub(super) fn failure(error: impl Into<Error>) -> Status {
    let error = error.into();
    let (code, fix) = match &error {
        Error::Denied(denied) => return status_of(denied.clone()),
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

pub(super) fn changed(result: Result<(), ChangeError>) -> Answer<pb::Empty> {
    match result {
        Ok(()) => Ok(Response::new(pb::Empty {})),
        Err(ChangeError::Refused(cause)) => Err(Status::invalid_argument(cause)),
        Err(cause) => Err(unavailable(cause)),
    }
}

pub(super) fn unavailable(cause: impl Display) -> Status {
    Status::unavailable(cause.to_string())
}

pub(super) fn no_such_group(name: &str, known: &[String]) -> Status {
    let (name, known) = (Excerpt::from(name).to_string(), known.join(", "));
    Status::invalid_argument(format!("there is no group {}; this node knows of: {known}", name.trim_matches('"')))
}
