//! gRPC senders on bare HTTP/2, since a crowd of whole channels would cost more than the node that it loads.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use bytes::{BufMut, Bytes};
use ferrymq_client::grpc::resource;
use ferrymq_net::tls::Stream;
use ferrymq_proto::messaging::{self as api, Code};
use futures::future::join_all;
use h2::client::SendRequest;
use prost::Message;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use crate::ledger::{BODY_BYTES, Ledger, Outcome};

const IN_FLIGHT: usize = 4;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const SEND_URI: &str = "http://localhost/apache.rocketmq.v2.MessagingService/SendMessage";
/// A flag and a length precede each message.
const PREFIX_BYTES: usize = 5;

struct Client {
    id: String,
    topic: String,
    calls: SendRequest<Bytes>,
    ledger: Rc<Ledger>,
}

pub async fn send(streams: Vec<Stream>, topic: &str, end: Instant, ledger: &Rc<Ledger>) {
    for (index, stream) in streams.into_iter().enumerate() {
        let (topic, ledger) = (topic.to_owned(), ledger.clone());
        spawn_local(async move {
            let Ok((calls, connection)) = h2::client::handshake(stream).await else { return ledger.note_dropped() };
            let client = Client { id: format!("overload@{index}"), topic, calls, ledger };
            let watching = async {
                _ = connection.await;
                client.ledger.note_dropped();
            };
            tokio::join!(watching, join_all((0..IN_FLIGHT).map(|_| client.keep_sending(end))));
        });
    }
    sleep_until(end).await;
}

impl Client {
    async fn keep_sending(&self, end: Instant) {
        while Instant::now() < end
            && let Ok(calls) = self.calls.clone().ready().await
        {
            self.ledger.offer(1);
            let number = self.ledger.next_number();
            let (outcome, remark) = match self.call(calls, number).await {
                Ok(status) if status.code() == Code::Ok => (Outcome::Acknowledged, status.message),
                Ok(status) if status.code() == Code::TooManyRequests => (Outcome::Busy, status.message),
                Ok(status) => (Outcome::Unknown, status.message),
                Err(cause) => (Outcome::Unknown, cause.to_string()),
            };
            self.ledger.answer(number, outcome, &remark);
            if outcome != Outcome::Acknowledged {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    async fn call(&self, mut calls: SendRequest<Bytes>, number: u32) -> anyhow::Result<api::Status> {
        let head = http::Request::post(SEND_URI).header("content-type", "application/grpc").header("te", "trailers");
        let (response, mut request) = calls.send_request(head.header("x-mq-client-id", &self.id).body(())?, false)?;
        request.send_data(self.request(number), true)?;
        let (mut response, mut body) = (response.await?, Vec::new());
        while let Some(bytes) = response.body_mut().data().await.transpose()? {
            response.body_mut().flow_control().release_capacity(bytes.len())?;
            body.extend(bytes);
        }
        let failure = || format!("the call has failed: {:?}", response.headers().get("grpc-message"));
        let message = body.get(PREFIX_BYTES..).with_context(failure)?;
        api::SendMessageResponse::decode(message)?.status.context("the response has no status")
    }

    fn request(&self, number: u32) -> Bytes {
        let system = api::SystemProperties {
            message_id: format!("01{number:032X}"),
            message_type: api::MessageType::Normal.into(),
            ..Default::default()
        };
        let message = api::Message {
            topic: resource(&self.topic),
            system_properties: Some(system),
            body: [&[b'x'; BODY_BYTES - 4][..], &number.to_be_bytes()].concat().into(),
            ..Default::default()
        };
        let request = api::SendMessageRequest { messages: vec![message] };
        let mut out = Vec::with_capacity(PREFIX_BYTES + request.encoded_len());
        out.put_u8(0);
        out.put_u32(request.encoded_len() as u32);
        request.encode(&mut out).expect("a vector takes any bytes");
        out.into()
    }
}
