//! Keeps the messages that a client was asked to consume for an operator, until it says how that went or the operator
//! stops waiting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Answer;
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

pub(crate) struct OpenQuestion {
    questions: Arc<Questions>,
    nonce: u64,
    status: oneshot::Receiver<Status>,
}

impl Questions {
    pub fn open(self: &Arc<Self>) -> Result<OpenQuestion, String> {
        let (mut table, (sender, status)) = (self.0.lock(), oneshot::channel());
        if table.open.len() >= OPEN_MAX {
            return Err(format!("it has {OPEN_MAX} other messages to answer for"));
        }
        let nonce = table.last_nonce + 1;
        table.last_nonce = nonce;
        table.open.insert(nonce, sender);
        Ok(OpenQuestion { questions: self.clone(), nonce, status })
    }

    /// An answer that nobody waits for is dropped.
    pub fn settle(&self, nonce: &str, status: Status) {
        if let Some(asker) = nonce.parse().ok().and_then(|nonce| self.0.lock().open.remove(&nonce)) {
            _ = asker.send(status);
        }
    }
}

impl OpenQuestion {
    pub fn nonce(&self) -> String {
        self.nonce.to_string()
    }

    /// Waits for the answer, whose code is 0 if the listener has accepted the message.
    pub async fn answer(mut self, timeout: Duration) -> Result<Answer, String> {
        let Ok(Ok(status)) = tokio::time::timeout(timeout, &mut self.status).await else {
            return Err(format!("it has said nothing for {timeout:?}"));
        };
        match status.code() {
            Code::Ok => Ok(Answer::default()),
            Code::FailedToConsumeMessage => Ok(Answer { code: status.code, ..Answer::default() }),
            Code::NotImplemented => Err("only a push consumer can be given a message".to_owned()),
            _ => Err(format!("it says {}, {}", status.code, Excerpt::from(&*status.message))),
        }
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.questions.0.lock().open.remove(&self.nonce);
    }
}
