//! Maps each failure to the API's code. A client is told of it by a status inside a call that succeeds.
//!
//! An unknown outcome has a code of its own, and is never reported as a refusal.

use std::fmt::Display;

use ferrymq_access::Denied;
use ferrymq_broker::{Error, ProposeError, Refusal};

use crate::api::{Code, Status};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub code: Code,
    pub message: String,
}

impl Failure {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    /// A failure whose message names the field, and then gives the cause.
    pub fn in_field(code: Code, field: &str, cause: impl Display) -> Self {
        Self::new(code, format_args!("{field}: {cause}"))
    }
}

/// Blames a field of the request for an error.
pub(crate) trait InField<T> {
    fn in_field(self, code: Code, field: &str) -> Result<T>;
}

impl<T, E: Display> InField<T> for Result<T, E> {
    fn in_field(self, code: Code, field: &str) -> Result<T> {
        self.map_err(|cause| Failure::in_field(code, field, cause))
    }
}

pub(crate) fn ok() -> Status {
    Status { code: Code::Ok.into(), message: "OK".to_owned() }
}

pub(crate) fn status<T>(result: &Result<T>) -> Status {
    result.as_ref().map_or_else(|failure| failure.clone().into(), |_| ok())
}

/// Returns the status of a call whose entries each have their own.
pub(crate) fn overall<'a>(mut entries: impl Iterator<Item = &'a Option<Status>>) -> Status {
    let first = entries.next().cloned().flatten().unwrap_or_else(ok);
    match entries.flatten().all(|status| status.code == first.code) {
        true => first,
        false => Failure::new(Code::MultipleResults, "the entries have different outcomes").into(),
    }
}

impl From<Failure> for Status {
    fn from(Failure { code, message }: Failure) -> Self {
        Self { code: code.into(), message }
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Error::from(denied).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            // This is the one code that does not say that nothing has happened.
            Error::Propose(ProposeError::Unknown) => Code::ProxyTimeout,
            Error::NoMajority(_) | Error::Propose(ProposeError::NotSent) => Code::HaNotAvailable,
            Error::Denied(Denied::Unauthenticated(_)) => Code::Unauthorized,
            Error::Denied(Denied::Forbidden(_)) => Code::Forbidden,
            Error::Busy(_) | Error::Propose(ProposeError::Busy) => Code::TooManyRequests,
            Error::Propose(ProposeError::TooLarge) => Code::PayloadTooLarge,
            Error::Storage(_) | Error::DamagedIndex(_) | Error::Overtaken | Error::DiskFull(_) => {
                Code::InternalServerError
            }
            Error::Level { .. } => Code::VersionUnsupported,
            Error::InvalidName(_) | Error::InvalidArgument(_) | Error::IllegalMessage(_) => Code::BadRequest,
            Error::InvalidFilter(_) => {
                return Self::in_field(Code::IllegalFilterExpression, "filter_expression", error);
            }
            Error::InvisibleTime { .. } => {
                return Self::in_field(Code::IllegalInvisibleTime, "invisible_duration", error);
            }
            Error::WrongMessageType(_) => {
                return Self::in_field(Code::MessagePropertyConflictWithType, "message_type", error);
            }
            Error::StaleReceipt => return Self::in_field(Code::InvalidReceiptHandle, "receipt_handle", error),
            Error::Reserved(_) => return Self::in_field(Code::IllegalTopic, "topic", error),
            Error::NotReadable(_) | Error::NotAllowed { .. } => Code::Forbidden,
            Error::NoSubscription { .. } | Error::StaleSubscription { .. } => Code::PreconditionFailed,
            Error::NoSuchMessage(_) => Code::MessageNotFound,
            Error::Refused(refusal) => match refusal {
                Refusal::NoSuchTopic(_) => Code::TopicNotFound,
                Refusal::NoSuchConsumerGroup(_) => Code::ConsumerGroupNotFound,
                // After TooManyRequests, Python would not try another group.
                Refusal::NotWritable(_)
                | Refusal::ReadOnly
                | Refusal::PendingFull { .. }
                | Refusal::TooManyNames { .. } => Code::Forbidden,
                Refusal::NoSuchQueue { .. } => return Self::in_field(Code::BadRequest, "message_queue.id", error),
                Refusal::OutsideQueue { .. } | Refusal::Fenced(_) | Refusal::Outdated(_) => Code::IllegalOffset,
                Refusal::NoSuchHalf(_) | Refusal::OtherProducerGroup(_) => Code::InvalidTransactionId,
                Refusal::Unfinished(_) | Refusal::TopicUnfinished(_) => Code::TooManyRequests,
                Refusal::TooManyLiteTopics { .. } => Code::LiteSubscriptionQuotaExceeded,
                Refusal::AlreadyDue { .. } | Refusal::NotHome(_) | Refusal::AccessChanged => Code::PreconditionFailed,
                Refusal::NoSuchTimer | Refusal::NotConnected(_) | Refusal::DocumentTooLarge { .. } => Code::BadRequest,
            },
        };
        Self::new(code, error)
    }
}
