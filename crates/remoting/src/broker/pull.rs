//! Translates pulls, and the check of a consumer's filter.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Error, Pull, PullFilter, PullStatus};
use ferrymq_model::{Excerpt, Filter, FilterKind, QueueOffset};
use ferrymq_wire::body::{JsonBody, MASTER_ID, SubscriptionCheck};
use ferrymq_wire::{Frame, Language, response};
use tokio::time::sleep;

use super::offsets::group_queue;
use super::{Edge, unless_negative};
use crate::failure::{Failure, Result};
use crate::handlers::{Completion, Source};
use crate::records::LongTopics;

/// The bits of a pull's `sysFlag`.
const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_EXPRESSION: i32 = 4;
const CLASS_FILTER: i32 = 8;
const LEN_DEFAULT: usize = 256 << 10;
/// The pause before a C++ client's pull is refused. It repeats the pull at once, so a deleted topic or a paused group
/// would have it spin.
const CPP_PAUSE: Duration = Duration::from_secs(1);

pub(super) fn pull(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let pull = decode(&request)?;
    let refusal_delay = if request.language == Language::Cpp { pull.wait.min(CPP_PAUSE) } else { Duration::ZERO };
    let pulled = edge.broker.pulls.pull(from.caller, edge.session(&from.connection), pull);
    let (records, long_topics) = (edge.records.clone(), LongTopics::of(&request));
    Ok(async move {
        let pulled = async { pulled?.await }.await.map_err(Failure::from);
        if matches!(pulled, Err(Failure::Refused(..))) && !refusal_delay.is_zero() {
            sleep(refusal_delay).await;
        }
        let pulled = pulled?;
        let code = match pulled.status {
            PullStatus::Found => response::SUCCESS,
            PullStatus::Skipped => response::PULL_RETRY_IMMEDIATELY,
            PullStatus::AtEnd => response::PULL_NOT_FOUND,
            PullStatus::Moved => response::PULL_OFFSET_MOVED,
        };
        Ok(Frame::response(code)
            .with("nextBeginOffset", pulled.next)
            .with("minOffset", pulled.bounds.start)
            .with("maxOffset", pulled.bounds.end)
            .with("suggestWhichBrokerId", MASTER_ID)
            .with_body(records.encode(&from.connection, long_topics, &pulled.messages, &[])?))
    })
}

fn decode(request: &Frame) -> Result<Pull> {
    let (fields, from) = (&request.fields, group_queue(request)?);
    let sys_flag: i32 = fields.optional("sysFlag")?.unwrap_or(0);
    let has = |bit| sys_flag & bit != 0;
    if has(CLASS_FILTER) {
        return Err(class_filter_refused(&from.topic));
    }
    let kind = filter_kind(fields.get("expressionType").unwrap_or_default())?;
    // The Go client calls the filter of every push and poll a list of tags.
    let kind = Some(kind).filter(|&kind| kind == FilterKind::Sql || request.language != Language::Go);
    let expression = has(HAS_EXPRESSION).then(|| fields.get_shared("subscription").unwrap_or_default());
    let filter = match (expression, kind) {
        (Some(expression), Some(kind)) => PullFilter::Expression(kind, expression),
        (Some(expression), None) => PullFilter::Unlabelled(expression),
        (None, kind) => PullFilter::Subscription { kind, version: fields.optional("subVersion")?.unwrap_or(0) },
    };
    let wait_millis = unless_negative(request, "suspendTimeoutMillis")?.filter(|_| has(MAY_WAIT));
    let commit = unless_negative(request, "commitOffset")?.map(QueueOffset);
    Ok(Pull {
        from,
        offset: QueueOffset(fields.require::<i64>("queueOffset")?.try_into().unwrap_or(0)),
        filter,
        messages_max: unless_negative(request, "maxMsgNums")?.unwrap_or(1),
        len_max: unless_negative(request, "maxMsgBytes")?.filter(|&len| len > 0).unwrap_or(LEN_DEFAULT),
        wait: Duration::from_millis(wait_millis.unwrap_or(0)),
        commit: commit.filter(|_| has(COMMITS)),
        // If its query for the group's offset fails, a C++ push consumer takes the end of the queue, and says -1 here.
        is_guess: request.language == Language::Cpp && commit.is_none(),
    })
}

/// A Java consumer asks before it starts, so that a bad expression stops it there.
pub(super) async fn check_filter(_: Arc<Edge>, _: Source, request: Frame) -> Result<Frame> {
    let subscription = SubscriptionCheck::decode(&request.body)?.subscription_data;
    if subscription.class_filter_mode {
        return Err(class_filter_refused(&subscription.topic));
    }
    Filter::parse(filter_kind(&subscription.expression_type)?, &subscription.sub_string).map_err(Error::from)?;
    Ok(Frame::success())
}

pub(super) fn filter_kind(name: &str) -> Result<FilterKind> {
    match name {
        "" | "TAG" => Ok(FilterKind::Tag),
        "SQL92" => Ok(FilterKind::Sql),
        _ => {
            let remark = format!("the expression type {} is not supported; use TAG or SQL92", Excerpt::from(name));
            Err(Failure::refused(response::SUBSCRIPTION_PARSE_FAILED, remark))
        }
    }
}

pub(super) fn class_filter_refused(topic: &str) -> Failure {
    let topic = Excerpt::from(topic);
    let remark = format!(
        "the subscription to topic {topic} has a class filter, which is not supported; \
         write it as an SQL92 expression, with MessageSelector.bySql"
    );
    Failure::refused(response::SUBSCRIPTION_PARSE_FAILED, remark)
}
