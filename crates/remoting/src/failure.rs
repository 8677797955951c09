//! Maps each failure to what a client is told: a response code, or a closed connection.
//!
//! An unknown outcome is never reported as a refusal, and no client gets an error that it would misread.

use std::fmt::Display;

use ferrymq_access::Denied;
use ferrymq_broker::{Error, ProposeError, Refusal};
use ferrymq_control::ChangeError;
use ferrymq_wire::body::BodyError;
use ferrymq_wire::response::*;
use ferrymq_wire::{Answer, FieldError, Frame};

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    /// Asking again would not help.
    #[error("{1}")]
    Refused(i32, String),
    /// Nothing has happened, and the same request may succeed later.
    #[error("{0}")]
    Transient(String),
    /// No response code can say that the outcome is unknown. A closed connection does, and also sends the client to
    /// another node.
    #[error("the outcome is unknown")]
    Unknown,
}

/// What a client makes of an error in the response to one kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnError {
    /// It tells a transient error from a lasting one.
    Retries,
    /// It takes any error for a lasting one, and so skips a backlog or drops its queues.
    GivesUp,
    /// It takes any response for success.
    Ignores,
}

impl Failure {
    pub fn refused(code: i32, remark: impl Display) -> Self {
        Self::Refused(code, remark.to_string())
    }

    pub fn invalid(remark: impl Display) -> Self {
        Self::refused(INVALID_PARAMETER, remark)
    }

    pub fn illegal_message(remark: impl Display) -> Self {
        Self::refused(MESSAGE_ILLEGAL, remark)
    }

    pub fn answer(self, on_error: OnError) -> Answer {
        match (self, on_error) {
            (Self::Refused(code, remark), OnError::Retries | OnError::GivesUp) => Frame::error(code, remark).into(),
            // Every producer retries after this code, unlike after SYSTEM_BUSY.
            (Self::Transient(remark), OnError::Retries) => Frame::error(SERVICE_NOT_AVAILABLE, remark).into(),
            _ => Answer::Close,
        }
    }
}

impl From<FieldError> for Failure {
    fn from(error: FieldError) -> Self {
        Self::invalid(error)
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Error::from(denied).into()
    }
}

impl From<BodyError> for Failure {
    fn from(error: BodyError) -> Self {
        Self::invalid(error)
    }
}

impl From<ChangeError> for Failure {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(cause) => Self::invalid(cause),
            ChangeError::Unavailable(cause) => Self::Transient(cause),
            ChangeError::Unknown(_) => Self::Unknown,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::NoMajority(_) | Error::Propose(ProposeError::Unknown) => return Self::Unknown,
            Error::Storage(_)
            | Error::DamagedIndex(_)
            | Error::Overtaken
            | Error::Busy(_)
            | Error::DiskFull(_)
            | Error::Propose(ProposeError::Busy | ProposeError::NotSent) => {
                return Self::Transient(error.to_string());
            }
            Error::InvalidName(_) | Error::InvalidArgument(_) | Error::InvisibleTime { .. } => INVALID_PARAMETER,
            Error::IllegalMessage(_) | Error::WrongMessageType(_) | Error::Propose(ProposeError::TooLarge) => {
                MESSAGE_ILLEGAL
            }
            Error::InvalidFilter(_) => SUBSCRIPTION_PARSE_FAILED,
            Error::Denied(_) | Error::Reserved(_) | Error::NotReadable(_) | Error::NotAllowed { .. } => NO_PERMISSION,
            Error::NoSubscription { .. } => SUBSCRIPTION_NOT_EXIST,
            Error::StaleSubscription { .. } => SUBSCRIPTION_NOT_LATEST,
            Error::StaleReceipt => NO_MESSAGE,
            Error::NoSuchMessage(_) | Error::Level { .. } => SYSTEM_ERROR,
            Error::Refused(refusal) => match refusal {
                Refusal::NoSuchTopic(_) => TOPIC_NOT_EXIST,
                Refusal::NoSuchConsumerGroup(_) => SUBSCRIPTION_GROUP_NOT_EXIST,
                Refusal::NotWritable(_) => NO_PERMISSION,
                Refusal::ReadOnly | Refusal::PendingFull { .. } | Refusal::NotHome(_) | Refusal::AccessChanged => {
                    return Self::Transient(error.to_string());
                }
                Refusal::NoSuchQueue { .. }
                | Refusal::OutsideQueue { .. }
                | Refusal::DocumentTooLarge { .. }
                | Refusal::TooManyNames { .. }
                | Refusal::TooManyLiteTopics { .. } => INVALID_PARAMETER,
                Refusal::NotConnected(_) | Refusal::Fenced(_) | Refusal::Outdated(_) => SYSTEM_ERROR,
                Refusal::Unfinished(_) | Refusal::TopicUnfinished(_) => return Self::Transient(error.to_string()),
                Refusal::AlreadyDue { .. }
                | Refusal::NoSuchTimer
                | Refusal::NoSuchHalf(_)
                | Refusal::OtherProducerGroup(_) => ILLEGAL_OPERATION,
            },
        };
        Self::refused(code, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_client_gets_an_error_that_it_would_misread() {
        let codes = |error: Error| {
            [OnError::Retries, OnError::GivesUp, OnError::Ignores].map(|on_error| {
                match Failure::from(error.clone()).answer(on_error) {
                    Answer::Respond(response) => Some(response.code),
                    Answer::Close => None,
                }
            })
        };
        assert_eq!(codes(Refusal::NoSuchTopic("t".into()).into()), [Some(17), Some(17), None]);
        assert_eq!(codes(ProposeError::NotSent.into()), [Some(14), None, None]);
        assert_eq!(codes(Error::Storage("disk".into())), [Some(14), None, None]);
        assert_eq!(codes(Refusal::ReadOnly.into()), [Some(14), None, None]);
        assert_eq!(codes(Error::DiskFull(2)), [Some(14), None, None]);
        assert_eq!(codes(ProposeError::Unknown.into()), [None, None, None]);
    }
}
