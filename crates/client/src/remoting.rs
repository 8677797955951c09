//! The client of the remoting protocol. It sends any frame, and [`requests`](crate::requests) builds the usual ones.

use std::time::Duration;

use ferrymq_wire::{CallError, Connection, Frame, PendingCall, response};

use crate::{Error, Signer};

/// A connection whose requests are signed. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    pub connection: Connection,
    pub signer: Signer,
    /// How long each call waits for its response.
    pub timeout: Duration,
}

impl Client {
    /// Queues a request at once, and returns the wait for its response, whichever code that has.
    pub fn start_call(&self, request: Frame) -> Result<PendingCall, CallError> {
        self.connection.start_call(self.signer.sign(request), self.timeout)
    }

    /// Makes a call, and judges its outcome as [`accepted`] does.
    pub async fn call(&self, request: Frame, expected: &[i32]) -> Result<Frame, Error> {
        accepted(async { self.start_call(request)?.await }.await, expected)
    }
}

/// Passes a response whose code is success or one of `expected`. Any other code is a refusal, because a server that
/// does not know the outcome closes the connection instead of answering.
pub fn accepted(outcome: Result<Frame, CallError>, expected: &[i32]) -> Result<Frame, Error> {
    let answer = outcome.map_err(|cause| Error::Transport(cause.to_string()))?;
    if answer.code == response::SUCCESS || expected.contains(&answer.code) {
        return Ok(answer);
    }
    Err(Error::Refused { code: answer.code, reason: answer.remark.unwrap_or_else(|| "no reason given".to_owned()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_response_can_be_a_refusal() {
        let not_found = || Ok(Frame::error(response::PULL_NOT_FOUND, "nothing yet"));
        assert!(accepted(Ok(Frame::success()), &[]).is_ok());
        assert!(accepted(not_found(), &[response::PULL_NOT_FOUND]).is_ok());
        assert_eq!(accepted(not_found(), &[]).unwrap_err().to_string(), "refused with code 19: nothing yet");
        for cause in [CallError::Timeout, CallError::Closed] {
            assert!(matches!(accepted(Err(cause), &[]), Err(Error::Transport(_))));
        }
    }
}
