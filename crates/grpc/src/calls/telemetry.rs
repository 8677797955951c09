//! Translates the calls that describe a client: its settings on the telemetry stream, its heartbeats and its
//! termination.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{RetrySchedule, pb};
use ferrymq_model::FilterKind;
use ferrymq_model::limits::{BODY_LEN_MAX, LITE_TOPIC_LEN_MAX, LITE_TOPICS_MAX};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tonic::Streaming;

use super::Edge;
use crate::api::retry_policy::Strategy;
use crate::api::settings::PubSub;
use crate::api::telemetry_command::Command;
use crate::api::{
    ClientType, Code, CustomizedBackoff, ExponentialBackoff, HeartbeatRequest, Metric, NotifyClientTerminationRequest,
    Publishing, RetryPolicy, Settings, Subscription, TelemetryCommand,
};
use crate::caller::Caller;
use crate::failure::{Failure, Result, ok};
use crate::fields::{self, write_duration};

/// The most commands that wait in a stream. A check that finds no room is not counted, and is made again.
const COMMANDS_MAX: usize = 256;
const COMMAND_LEN: usize = 1 << 10;
const RECEIVE_BATCH: i32 = 32;
const POLL: Duration = Duration::from_secs(20);
const SEND_ATTEMPTS: i32 = 3;
/// The first pause before an answer is repeated. Node overlooks one that comes while it is still fetching routes, so it
/// gets the answer again, less and less often.
const FIRST_REPEAT: Duration = Duration::from_millis(100);
const LAST_REPEAT: Duration = Duration::from_secs(15);

type Commands = mpsc::Sender<tonic::Result<TelemetryCommand>>;

pub fn open(
    edge: Arc<Edge>,
    caller: Result<Caller>,
    input: Streaming<TelemetryCommand>,
) -> mpsc::Receiver<tonic::Result<TelemetryCommand>> {
    let (output, commands) = mpsc::channel(COMMANDS_MAX);
    tokio::spawn(async move {
        let ended = tokio::select! {
            ended = async { converse(&edge, &caller?, input, &output).await } => ended,
            () = output.closed() => Ok(()),
            // The stream would keep the connection open after GOAWAY.
            () = edge.listener.shutdown.drain.cancelled() => Err(Failure::new(Code::HaNotAvailable, "this node is stopping")),
        };
        // Some SDKs heed only the status, and others only the end of the stream.
        if let Err(failure) = ended {
            let end = match failure.code {
                Code::Unauthorized => tonic::Status::unauthenticated(&failure.message),
                Code::Forbidden => tonic::Status::permission_denied(&failure.message),
                code if code >= Code::TooManyRequests => tonic::Status::unavailable(&failure.message),
                _ => tonic::Status::invalid_argument(&failure.message),
            };
            _ = output.send(Ok(TelemetryCommand { status: Some(failure.into()), command: None })).await;
            _ = output.send(Err(end)).await;
        }
    });
    commands
}

async fn converse(
    edge: &Edge,
    caller: &Caller,
    mut input: Streaming<TelemetryCommand>,
    output: &Commands,
) -> Result<()> {
    let client = &caller.client;
    let _permit = client.telemetry.attach(output)?;
    let (mut answer, mut pause) = (None::<TelemetryCommand>, FIRST_REPEAT);
    loop {
        let is_repeated = client.telemetry.encoder.is_node && answer.is_some() && pause < LAST_REPEAT;
        tokio::select! {
            message = input.message() => match message {
                Ok(Some(TelemetryCommand { command: Some(Command::Settings(settings)), .. })) => {
                    let settings = complete(edge, caller, settings).await?;
                    answer = Some(TelemetryCommand { status: Some(ok()), command: Some(Command::Settings(settings)) });
                }
                Ok(Some(TelemetryCommand { status, command: Some(Command::VerifyMessageResult(result)) })) => {
                    client.telemetry.questions.settle(&result.nonce, status.unwrap_or_default());
                    continue;
                }
                // The other commands answer requests that this server never sends.
                Ok(Some(_)) => continue,
                Ok(None) | Err(_) => return Ok(()),
            },
            () = sleep(pause), if is_repeated => pause *= 2,
        }
        if let Some(answer) = &answer {
            // A client that does not read must not pile up large answers.
            let permits = (1 + answer.encoded_len() / COMMAND_LEN).min(COMMANDS_MAX);
            if let Some(permit) = output.reserve_many(permits).await.ok().and_then(|mut permits| permits.next()) {
                permit.send(Ok(answer.clone()));
            }
        }
        answer.take_if(|_| !client.telemetry.encoder.is_node || pause >= LAST_REPEAT);
    }
}

/// Puts the client on the roster, and fills in what the server decides.
async fn complete(edge: &Edge, caller: &Caller, mut settings: Settings) -> Result<Settings> {
    let client = &caller.client;
    let language = settings.user_agent.as_ref().map_or("", |agent| agent.language().as_str_name()).to_owned();
    let is_push = matches!(settings.client_type(), ClientType::PushConsumer | ClientType::LitePushConsumer);
    settings.backoff_policy = Some(match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => {
            let topics = publishing.topics.iter().map(|topic| Ok(fields::topic(&Some(topic.clone()))?.to_owned()));
            let producer_groups: Vec<_> = topics.collect::<Result<_>>()?;
            producer_groups.iter().try_for_each(|topic| edge.guard.check_route(&caller.user, topic))?;
            client.describe(&caller.user, |it| (it.language, it.producer_groups) = (language, producer_groups)).await?;
            for_producer(publishing)
        }
        Some(PubSub::Subscription(subscription)) => {
            let (group, consumer) = (fields::group(&subscription.group)?.to_owned(), consumer(subscription)?);
            let schedule = edge.broker.retries.schedule(&caller.user, &group).await?;
            client
                .describe(&caller.user, |it| (it.language, it.consumers) = (language, [(group, consumer)].into()))
                .await?;
            // This holds for all of a client's topics, so no topic's type may set it. Leases keep a FIFO topic in order.
            subscription.fifo = Some(schedule.ordered);
            subscription.receive_batch_size = Some(RECEIVE_BATCH);
            subscription.lite_subscription_quota = Some(LITE_TOPICS_MAX as i32);
            subscription.max_lite_topic_size = Some(LITE_TOPIC_LEN_MAX as i32);
            if is_push {
                subscription.long_polling_timeout = Some(write_duration(POLL));
            }
            for_consumer(&schedule, client.telemetry.encoder.is_node)
        }
        None => {
            let cause = "it has neither publishing nor subscription";
            return Err(Failure::in_field(Code::UnrecognizedClientType, "settings", cause));
        }
    });
    settings.metric = Some(Metric::default());
    Ok(settings)
}

fn consumer(subscription: &Subscription) -> Result<pb::Consumer> {
    let subscriptions = subscription.subscriptions.iter().map(|entry| {
        let (kind, expression) = fields::filter(entry.expression.clone())?;
        Ok((
            fields::topic(&entry.topic)?.to_owned(),
            pb::Subscription { expression, sql: kind == FilterKind::Sql, version: 0 },
        ))
    });
    Ok(pb::Consumer {
        mode: pb::consumer::Mode::Pop.into(),
        subscriptions: subscriptions.collect::<Result<_>>()?,
        ..Default::default()
    })
}

fn for_producer(publishing: &mut Publishing) -> RetryPolicy {
    (publishing.max_body_size, publishing.validate_message_type) = (BODY_LEN_MAX as i32, true);
    let strategy = exponential(Duration::from_millis(10), Duration::from_secs(1));
    RetryPolicy { max_attempts: SEND_ATTEMPTS, strategy: Some(strategy) }
}

/// Writes the retry policy as the SDK reads it. Python reads only a list. Node reads only growth, and takes its seconds
/// for milliseconds.
fn for_consumer(schedule: &RetrySchedule, is_node: bool) -> RetryPolicy {
    let delays = &schedule.delays;
    let strategy = match is_node {
        true => exponential(delays[0].saturating_mul(1000), delays[delays.len() - 1].saturating_mul(1000)),
        false => Strategy::CustomizedBackoff(CustomizedBackoff {
            next: delays.iter().copied().map(write_duration).collect(),
        }),
    };
    RetryPolicy { max_attempts: schedule.attempts_max.try_into().unwrap_or(i32::MAX), strategy: Some(strategy) }
}

fn exponential(first: Duration, last: Duration) -> Strategy {
    let (initial, max) = (Some(write_duration(first)), Some(write_duration(last.max(first))));
    Strategy::ExponentialBackoff(ExponentialBackoff { initial, max, multiplier: 2.0 })
}

pub async fn heartbeat(_: &Edge, caller: Caller, _: HeartbeatRequest) -> Result<()> {
    caller.client.heartbeat(&caller.user).await
}

pub async fn terminate(edge: &Edge, caller: Caller, _: NotifyClientTerminationRequest) -> Result<()> {
    caller.client.leave();
    Ok(edge.broker.leases.end_leases(&caller.client.session).await?)
}
