//! One function for each call. `service.rs` puts its result into the response.

pub mod produce;
pub mod pull;
pub mod receive;
pub mod routes;
pub mod settle;
pub mod telemetry;

use ferrymq_broker::Delivery;
use futures::stream::BoxStream;

use crate::api::{Code, Message};
use crate::failure::Failure;
use crate::message::Audience;

/// Encoded one by one as the client takes them, since each may inflate to many times its stored size.
pub type Messages = BoxStream<'static, tonic::Result<Message>>;

async fn encode(audience: Audience, delivery: Delivery) -> tonic::Result<Message> {
    if !Audience::is_heavy(&delivery) {
        return Ok(audience.encode(&delivery));
    }
    let encoded = tokio::task::spawn_blocking(move || audience.encode(&delivery));
    encoded.await.map_err(|cause| tonic::Status::internal(cause.to_string()))
}

fn nothing_found() -> Failure {
    Failure::new(Code::MessageNotFound, "no message has come")
}
