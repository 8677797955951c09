//! Translates what a consumer does with a receipt handle: an ack, a new invisible time, or a dead letter.

use ferrymq_broker::Error;

use super::Edge;
use crate::api::{
    AckMessageRequest, AckMessageResultEntry, ChangeInvisibleDurationRequest, Code,
    ForwardMessageToDeadLetterQueueRequest,
};
use crate::caller::Caller;
use crate::failure::{Failure, Result, status};
use crate::fields;

const ENTRIES_MAX: usize = 4096;

pub async fn ack(edge: &Edge, caller: Caller, request: &AckMessageRequest) -> Result<Vec<AckMessageResultEntry>> {
    let (group, topic) = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    if !(1..=ENTRIES_MAX).contains(&request.entries.len()) {
        let cause = format!("there are {}; give from 1 to {ENTRIES_MAX}", request.entries.len());
        return Err(Failure::in_field(Code::BadRequest, "entries", cause));
    }
    let receipts = Vec::from_iter(request.entries.iter().map(|entry| fields::receipt(&entry.receipt_handle)));
    let mut honoured = edge
        .broker
        .leases
        .ack(&caller.user, group, topic, receipts.iter().flatten().copied().collect())
        .await?
        .into_iter();
    let outcomes = receipts.into_iter().map(|receipt| {
        receipt?;
        if honoured.next() == Some(true) { Ok(()) } else { Err(Error::StaleReceipt.into()) }
    });
    Ok(ack_entries(request, outcomes))
}

pub fn ack_entries(
    request: &AckMessageRequest,
    outcomes: impl Iterator<Item = Result<()>>,
) -> Vec<AckMessageResultEntry> {
    let entries =
        request.entries.iter().zip(outcomes).take(ENTRIES_MAX).map(|(entry, outcome)| AckMessageResultEntry {
            message_id: entry.message_id.clone(),
            receipt_handle: entry.receipt_handle.clone(),
            status: Some(status(&outcome)),
        });
    entries.collect()
}

pub async fn change_invisible(edge: &Edge, caller: Caller, request: &ChangeInvisibleDurationRequest) -> Result<()> {
    let (group, topic) = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    let receipt = fields::receipt(&request.receipt_handle)?;
    let invisible = fields::invisible(request.invisible_duration)?;
    Ok(edge.broker.leases.change_invisible(&caller.user, group, topic, receipt, invisible, request.suspend()).await?)
}

pub async fn dead_letter(edge: &Edge, caller: Caller, request: ForwardMessageToDeadLetterQueueRequest) -> Result<()> {
    let (group, topic) = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    match edge.broker.leases.dead_letter(&caller.user, group, topic, fields::receipt(&request.receipt_handle)?).await {
        // The message is settled, or is another delivery's to settle. After any error the SDKs would ask for ever.
        Err(Error::StaleReceipt) => Ok(()),
        buried => Ok(buried?),
    }
}
