//! Keeps the messages that a client was asked to consume for an operator, until it says how that went or the operator
//! stops waiting.

use std::collections::HashMap;

use ferrymq_broker::{ANSWER_TIMEOUT, Answer};
use ferrymq_model::Excerpt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::api::{Code, Status};

/// The most open questions to one client.
const OPEN_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct Questions(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_nonce: u64,
    open: HashMap<u64, oneshot::Sender<Status>>,
}

impl Questions {
    /// Returns the nonce of a new question, and where its status arrives. Dropping that withdraws the question.
    pub fn open(&self) -> Result<(String, oneshot::Receiver<Status>), String> {
        let (mut table, (sender, status)) = (self.0.lock(), oneshot::channel());
        table.open.retain(|_, asker| !asker.is_closed());
        if table.open.len() >= OPEN_MAX {
            return Err(format!("it has {OPEN_MAX} other messages to answer for"));
        }
        let nonce = table.last_nonce + 1;
        table.last_nonce = nonce;
        table.open.insert(nonce, sender);
        Ok((nonce.to_string(), status))
    }

    /// An answer that nobody waits for is dropped.
    pub fn settle(&self, nonce: &str, status: Status) {
        if let Some(asker) = nonce.parse().ok().and_then(|nonce| self.0.lock().open.remove(&nonce)) {
            _ = asker.send(status);
        }
    }
}

/// Waits for the answer, whose code is 0 if the listener has accepted the message.
pub(crate) async fn answer(status: oneshot::Receiver<Status>) -> Result<Answer, String> {
    let Ok(Ok(status)) = tokio::time::timeout(ANSWER_TIMEOUT, status).await else {
        return Err(format!("it has said nothing for {ANSWER_TIMEOUT:?}"));
    };
    match status.code() {
        Code::Ok => Ok(Answer::default()),
        Code::FailedToConsumeMessage => Ok(Answer { code: status.code, ..Answer::default() }),
        Code::NotImplemented => Err("only a push consumer can be given a message".to_owned()),
        _ => Err(format!("it says {}, {}", status.code, Excerpt::from(&*status.message))),
    }
}
