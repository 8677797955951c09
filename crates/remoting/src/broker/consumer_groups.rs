//! Translates the requests that create, show, change and delete consumer groups.

use std::sync::Arc;

use ferrymq_broker::pb::consumer_group_config::RetryPolicy as Policy;
use ferrymq_broker::{RETRIES_MAX_DEFAULT, RETRY_QUEUES_DEFAULT, pb};
use ferrymq_wire::Frame;
use ferrymq_wire::body::{
    ConsumerGroupConfig, ConsumerGroupConfigs, JsonBody, RetryGrowth, RetryKind, RetryList, RetryPolicy,
};

use super::Edge;
use crate::failure::Result;
use crate::handlers::Source;

pub(super) async fn put(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let given = ConsumerGroupConfig::decode(&request.body)?;
    let policy = given.group_retry_policy;
    let retry_policy = match policy.kind {
        RetryKind::Customized => {
            policy.customized_retry_policy.map(|list| Policy::RetryList(pb::RetryList { delays_millis: list.next }))
        }
        RetryKind::Exponential => {
            let RetryGrowth { initial, max, multiplier } = policy.exponential_retry_policy.unwrap_or_default();
            Some(Policy::RetryGrowth(pb::RetryGrowth { first_millis: initial, max_millis: max, factor: multiplier }))
        }
    };
    let config = pb::ConsumerGroupConfig {
        paused: !given.consume_enable,
        broadcasting_refused: !given.consume_broadcast_enable,
        ordered: given.consume_message_orderly,
        quiet: !given.notify_consumer_ids_changed_enable,
        retry_queues: Some(given.retry_queue_nums),
        retries_max: given.retry_max_times.try_into().ok(),
        retry_policy,
        ..Default::default()
    };
    edge.broker.consumer_groups.put(&caller, &given.group_name, config).await?;
    Ok(Frame::success())
}

pub(super) async fn get(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let group_name: String = request.fields.require("group")?;
    let config = edge.broker.consumer_groups.get(&caller, &group_name).await?;
    Ok(Frame::success().with_body(encode(group_name, config).encode()))
}

pub(super) async fn list(edge: Arc<Edge>, Source { caller, .. }: Source, _: Frame) -> Result<Frame> {
    let groups = edge.broker.consumer_groups.list(&caller).await?;
    let table = groups.into_iter().map(|(name, config)| (name.clone(), encode(name, config)));
    let configs = ConsumerGroupConfigs { subscription_group_table: table.collect(), ..Default::default() };
    Ok(Frame::success().with_body(configs.encode()))
}

fn encode(group_name: String, config: pb::ConsumerGroupConfig) -> ConsumerGroupConfig {
    let mut policy = RetryPolicy::default();
    match config.retry_policy {
        Some(Policy::RetryList(list)) => policy.customized_retry_policy = Some(RetryList { next: list.delays_millis }),
        Some(Policy::RetryGrowth(pb::RetryGrowth { first_millis, max_millis, factor })) => {
            policy.kind = RetryKind::Exponential;
            policy.exponential_retry_policy =
                Some(RetryGrowth { initial: first_millis, max: max_millis, multiplier: factor });
        }
        None => {}
    }
    ConsumerGroupConfig {
        consume_enable: !config.paused,
        consume_broadcast_enable: !config.broadcasting_refused,
        consume_message_orderly: config.ordered,
        notify_consumer_ids_changed_enable: !config.quiet,
        retry_queue_nums: config.retry_queues.unwrap_or(RETRY_QUEUES_DEFAULT),
        retry_max_times: config.retries_max.unwrap_or(RETRIES_MAX_DEFAULT).try_into().unwrap_or(i32::MAX),
        group_retry_policy: policy,
        group_name,
    }
}

pub(super) async fn delete(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("groupName")?;
    // RocketMQ 4.9 calls this field removeOffset.
    let with_offsets = request.fields.optional("cleanOffset")?.or(request.fields.optional("removeOffset")?);
    edge.broker.consumer_groups.delete(&caller, &name, with_offsets.unwrap_or(false)).await?;
    Ok(Frame::success())
}
