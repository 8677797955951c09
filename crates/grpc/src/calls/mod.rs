//! One function for each call. `service.rs` puts its result into the response.

pub mod produce;
pub mod pull;
pub mod receive;
pub mod routes;
pub mod settle;
pub mod telemetry;

use ferrymq_broker::Delivery;

use crate::api::{Code, Message};
use crate::failure::{Failure, Result};
use crate::message::Audience;

async fn encode_all(audience: Audience, deliveries: Vec<Delivery>) -> Result<Vec<Message>> {
    let is_heavy = deliveries.iter().any(Audience::is_heavy);
    let encode = move || deliveries.iter().map(|delivery| audience.encode(delivery)).collect();
    match is_heavy {
        true => {
            tokio::task::spawn_blocking(encode).await.map_err(|cause| Failure::new(Code::InternalServerError, cause))
        }
        false => Ok(encode()),
    }
}
