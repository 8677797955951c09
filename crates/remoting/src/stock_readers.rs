//! Asks a stock broker which consumer groups read its topics.

use std::time::Duration;

use ferrymq_wire::body::{ConsumerOffsets, JsonBody};
use ferrymq_wire::{Frame, request, response};

/// Returns each topic and consumer group that has an offset on the broker at `address`, or else why there is no answer.
pub async fn stock_readers(address: &str, timeout: Duration) -> Result<Vec<(String, String)>, String> {
    let connection = ferrymq_wire::connect(address, timeout).await.map_err(|cause| cause.to_string())?;
    let answer = connection.call(Frame::request(request::GET_ALL_CONSUMER_OFFSET), timeout).await;
    let Frame { code, remark, body, .. } = answer.map_err(|cause| cause.to_string())?;
    if code != response::SUCCESS {
        return Err(format!("code {code}: {}", remark.unwrap_or_default()));
    }
    let offsets = ConsumerOffsets::decode(&body).map_err(|cause| cause.to_string())?;
    let pairs = offsets.offset_table.keys().filter_map(|key| key.split_once('@'));
    Ok(pairs.map(|(topic, group)| (topic.to_owned(), group.to_owned())).collect())
}
