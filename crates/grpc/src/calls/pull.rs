//! Translates the calls for consumption by offset, which the API has and no published SDK uses.

use ferrymq_broker::{Boundary, Pull, PullFilter, PullStatus};
use ferrymq_model::QueueOffset;
use futures::{StreamExt, stream};

use super::{Edge, Messages, encode, nothing_found};
use crate::api::{
    Code, GetOffsetRequest, PullMessageRequest, QueryOffsetPolicy, QueryOffsetRequest, UpdateOffsetRequest,
};
use crate::caller::Caller;
use crate::failure::{Failure, InField, Result};
use crate::fields;

/// The request is consumed here, so that nothing else of it is kept while the pull waits.
fn decode(caller: &Caller, request: PullMessageRequest) -> Result<Pull> {
    let (kind, expression) = fields::filter(request.filter_expression)?;
    let wait = fields::duration(Code::IllegalPollingTime, "long_polling_timeout", request.long_polling_timeout)?;
    let offset = QueueOffset(fields::natural(Code::IllegalOffset, "offset", request.offset)?);
    Ok(Pull {
        from: fields::group_queue(&request.group, &request.message_queue)?,
        offset,
        filter: PullFilter::Expression(kind, expression.into()),
        messages_max: fields::batch_size(request.batch_size)?,
        len_max: usize::MAX,
        wait: caller.wait(Some(wait.unwrap_or_default())),
        commit: None,
        is_guess: false,
    })
}

/// Returns the messages, and where to pull next. That offset is returned even if the pull's own was wrong.
pub async fn pull(edge: &Edge, caller: Caller, request: PullMessageRequest) -> Result<(Result<Messages>, QueueOffset)> {
    let pull = decode(&caller, request)?;
    let offset = pull.offset;
    let pulled = edge.broker.pulls.pull(caller.user.clone(), caller.client.session.clone(), pull)?.await?;
    let encoder = caller.client.telemetry.encoder;
    let messages = match pulled.status {
        PullStatus::Moved => {
            let cause = format!("{offset} is outside the queue, or has been reset; go on from {}", pulled.next);
            Err(Failure::in_field(Code::IllegalOffset, "offset", cause))
        }
        PullStatus::AtEnd | PullStatus::Skipped => Err(nothing_found()),
        PullStatus::Found => {
            let end = stream::once(async move { drop(pulled.charge) }).flat_map(|()| stream::empty());
            Ok(stream::iter(pulled.messages).then(move |delivery| encode(encoder, delivery)).chain(end).boxed())
        }
    };
    Ok((messages, pulled.next))
}

pub async fn commit(edge: &Edge, caller: Caller, request: UpdateOffsetRequest) -> Result<()> {
    let queue = fields::group_queue(&request.group, &request.message_queue)?;
    let offset = QueueOffset(fields::natural(Code::IllegalOffset, "offset", request.offset)?);
    let end = edge.broker.lookup.bounds(&caller.user, &queue.topic, queue.queue).await?.end;
    if offset > end {
        return Err(Failure::in_field(Code::IllegalOffset, "offset", format_args!("{offset} is past the end, {end}")));
    }
    Ok(edge.broker.offsets.commit(&caller.user, &caller.client.session, queue, offset)?.await?)
}

pub async fn committed(edge: &Edge, caller: Caller, request: GetOffsetRequest) -> Result<i64> {
    let queue = fields::group_queue(&request.group, &request.message_queue)?;
    edge.broker.lookup.bounds(&caller.user, &queue.topic, queue.queue).await?;
    let offset = edge.broker.offsets.committed(&caller.user, &caller.client.session, queue, false).await?;
    Ok(offset.ok_or_else(|| Failure::new(Code::OffsetNotFound, "the consumer group has no offset in this queue"))?.0
        as i64)
}

pub async fn find_offset(edge: &Edge, caller: Caller, request: QueryOffsetRequest) -> Result<i64> {
    let at = fields::queue(&request.message_queue)?;
    let (topic, queue) = (fields::topic(&at.topic)?, fields::queue_id(at)?);
    let policy = QueryOffsetPolicy::try_from(request.query_offset_policy);
    let offset = match policy.in_field(Code::BadRequest, "query_offset_policy")? {
        QueryOffsetPolicy::Beginning => edge.broker.lookup.bounds(&caller.user, topic, queue).await?.start,
        QueryOffsetPolicy::End => edge.broker.lookup.bounds(&caller.user, topic, queue).await?.end,
        QueryOffsetPolicy::Timestamp => {
            let time = request.timestamp.ok_or("the policy needs it").in_field(Code::BadRequest, "timestamp")?;
            edge.broker.lookup.offset_at(&caller.user, topic, queue, fields::time(time), Boundary::Lower).await?
        }
    };
    Ok(offset.0 as i64)
}
