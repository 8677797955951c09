//! Sends, timers and transactions.

use std::net::{Ipv4Addr, SocketAddr};

use ferrymq_access::Caller;
use ferrymq_broker::{Error, Recall, Receipt, SendRequest};
use ferrymq_model::{Body, Message, Position, Properties, QueueId, property};
use futures::future::TryFutureExt;

use super::{Client, PRODUCER_GROUP, TOPIC, outcome};
use crate::history::{Kind, MessageId, Outcome, Send};
use crate::os;
use crate::setup::Sabotage;

pub fn marker(id: MessageId) -> String {
    format!("<{id}>")
}

fn body(id: MessageId) -> String {
    marker(id).repeat(1 + id * 7 % 40)
}

/// `None` unless the whole body is that of a message.
pub(super) fn id_of(message: &Message) -> Option<MessageId> {
    let text = str::from_utf8(message.body.bytes()).ok()?;
    text.strip_prefix('<')?.split('>').next()?.parse().ok().filter(|&id| text == body(id))
}

fn request(id: MessageId, kind: Kind, queue: QueueId) -> SendRequest {
    let mut properties = Properties::new("");
    match kind {
        Kind::Plain => {}
        Kind::Timer { due, is_relative: true } => properties.set(property::TIMER_DELAY_MILLIS, due - os::now()),
        Kind::Timer { due, is_relative: false } => properties.set(property::TIMER_DUE_MILLIS, due),
        Kind::Half { .. } => properties.set(property::HALF, true),
    }
    let (born_host, body) = (SocketAddr::from((Ipv4Addr::LOCALHOST, 1)), Body::new(body(id).into()));
    let message = Message { flag: 0, sys_flag: 0, born_millis: 0, born_host, retries: 0, half: None, properties, body };
    SendRequest {
        topic: TOPIC.into(),
        queue: Some(queue),
        template: None,
        producer_group: PRODUCER_GROUP.into(),
        retries_max: None,
        is_reply: false,
        is_admitted: false,
        messages: [message].into(),
    }
}

impl Client {
    pub async fn send(&self, kind: Kind, queue: QueueId) -> Option<(MessageId, Receipt)> {
        let id = self.record(|history| {
            let (connection, began) = (self.connection, history.moment);
            history.sends.push(Send { kind, queue, connection, began, ..Send::default() });
            history.sends.len() - 1
        });
        let send = || {
            futures::future::ready(self.broker.producers.send(
                &Caller::NODE,
                Some(&self.session),
                request(id, kind, queue),
            ))
            .try_flatten()
        };
        let sent = send();
        if self.all.sabotage == Some(Sabotage::Resend) && kind != Kind::Plain {
            drop(send());
        }
        let result = sent.await;
        self.record(|history| {
            history.sends[id].outcome = outcome(&result, history);
            let (receipt, send) = (result.ok()?, &mut history.sends[id]);
            (send.offset, send.due) = (receipt.sent.offset.map(|it| it.0), receipt.sent.due.map(|it| it.0));
            Some((id, receipt))
        })
    }

    pub(super) async fn timer(&self, kind: Kind, queue: QueueId, recall: bool) {
        let is_secret = self.all.sabotage == Some(Sabotage::SecretRecall);
        let Some((id, receipt)) = self.send(kind, queue).await.filter(|_| recall || is_secret) else { return };
        let Some(due) = receipt.sent.due else { return };
        let recall = Recall { topic: TOPIC.into(), due, position: receipt.sent.positions[0], id: receipt.id.into() };
        if is_secret {
            return drop(self.broker.producers.recall(&Caller::NODE, recall));
        }
        self.record(|history| history.sends[id].recall = Some(Outcome::Unknown));
        let result = async { self.broker.producers.recall(&Caller::NODE, recall)?.await }.await;
        self.record(|history| history.sends[id].recall = Some(outcome(&result, history)));
    }

    /// Once its decision is confirmed, it tries the other one.
    pub(super) async fn transaction(&self, commit: bool, queue: QueueId, prompt: bool) {
        let Some((id, receipt)) = self.send(Kind::Half { commit }, queue).await.filter(|_| prompt) else { return };
        let half = receipt.sent.positions[0];
        if self.decide(id, half, commit).await.is_ok() && self.decide(id, half, !commit).await.is_ok() {
            self.record(|history| history.sends[id].is_overruled = true);
        }
    }

    pub(super) async fn answer(&self, id: Option<MessageId>, half: Position) {
        let asked = id.and_then(|id| Some((id, self.all.history.lock().sends.get(id)?.kind)));
        let Some((id, Kind::Half { commit })) = asked else { panic!("the broker asks about {asked:?}, at {half}") };
        _ = self.decide(id, half, commit).await;
    }

    async fn decide(&self, id: MessageId, half: Position, commit: bool) -> Result<(), Error> {
        self.record(|history| _ = history.sends[id].decided.get_or_insert(history.moment));
        self.broker.transactions.resolve(&Caller::NODE, PRODUCER_GROUP, half, commit)?.await
    }
}
