//! The handlers, one function for each call, and what they share. `service.rs` puts a handler's result into the
//! response.

pub mod leases;
pub mod produce;
pub mod pull;
pub mod routes;
pub mod telemetry;

use std::sync::Arc;

use ferrymq_access::Guard;
use ferrymq_broker::{Broker, Delivery};
use ferrymq_control::Control;
use ferrymq_net::Listener;
use futures::stream::BoxStream;

use crate::api::{Code, Message};
use crate::endpoints::Members;
use crate::failure::Failure;
use crate::message::MessageEncoder;

/// What the calls of one listener share.
pub(crate) struct Edge {
    pub broker: Arc<Broker>,
    pub guard: Arc<Guard>,
    pub control: Arc<Control>,
    pub listener: Arc<Listener>,
    pub members: Members,
}

/// Messages that are encoded one by one as the client takes them, since each may inflate to many times its stored size.
pub type Messages = BoxStream<'static, tonic::Result<Message>>;

async fn encode(encoder: MessageEncoder, delivery: Delivery) -> tonic::Result<Message> {
    if !MessageEncoder::is_heavy(&delivery) {
        return Ok(encoder.encode(&delivery));
    }
    let encoded = tokio::task::spawn_blocking(move || encoder.encode(&delivery));
    encoded.await.map_err(|cause| tonic::Status::internal(cause.to_string()))
}

fn nothing_found() -> Failure {
    Failure::new(Code::MessageNotFound, "no message has come")
}
