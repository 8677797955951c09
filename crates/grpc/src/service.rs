//! Implements `MessagingService`: times each call, and gives each response the shape that the SDKs expect even after a
//! failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrymq_broker::RequestKind;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Streaming};

use crate::api::messaging_service_server::MessagingService;
use crate::api::*;
use crate::caller::Caller;
use crate::calls::{Edge, Messages, leases, produce, pull, routes, telemetry};
use crate::failure::{Result, overall, status};
use crate::fields;

const PROTOCOL: &str = "grpc";
/// The pause before a failed receive is answered, since push consumers ask again at once after an error.
const RECEIVE_ERROR_PAUSE: Duration = Duration::from_millis(250);

type Answer<T> = tonic::Result<Response<T>>;
type Frames<T> = BoxStream<'static, tonic::Result<T>>;

pub(crate) struct Service(pub Arc<Edge>);

impl Service {
    fn caller<R>(&self, request: &Request<R>) -> Result<Caller> {
        Caller::of(&self.0.broker, &self.0.guard, request)
    }

    async fn call<'s, R, T, F>(
        &'s self,
        name: &'static str,
        request: Request<R>,
        call: impl FnOnce(&'s Edge, Caller, R) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.timed(name, async { call(&self.0, self.caller(&request)?, request.into_inner()).await }).await
    }

    async fn timed<T>(&self, name: &'static str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let (start, latencies) = (Instant::now(), &self.0.broker.latencies);
        let result = call.await;
        let is_poll = matches!(name, "ReceiveMessage" | "PullMessage");
        latencies.of(RequestKind { protocol: PROTOCOL, code: name.into(), is_poll }).record(start.elapsed());
        if let Some(failure) = result.as_ref().err().filter(|failure| failure.code != Code::MessageNotFound) {
            latencies.count_error(PROTOCOL, failure.code.into());
        }
        result
    }

    /// Counts the error of a call that has a status for each entry.
    fn of_entries(&self, status: Status) -> Status {
        if status.code() != Code::Ok {
            self.0.broker.latencies.count_error(PROTOCOL, status.code);
        }
        status
    }
}

/// Returns the status of a result, and its value, which is empty after a failure.
fn split<T: Default>(result: Result<T>) -> (Option<Status>, T) {
    (Some(status(&result)), result.unwrap_or_default())
}

/// Streams `first`, which is a status, then the messages, and then `last`.
fn frames<T: Send + 'static>(
    first: T,
    messages: Result<Messages>,
    frame: fn(Message) -> T,
    last: Option<T>,
) -> Answer<Frames<T>> {
    let messages = stream::iter(messages.ok()).flatten().map_ok(frame);
    Ok(Response::new(stream::iter([Ok(first)]).chain(messages).chain(stream::iter(last.map(Ok))).boxed()))
}

#[tonic::async_trait]
impl MessagingService for Service {
    type ReceiveMessageStream = Frames<ReceiveMessageResponse>;
    type PullMessageStream = Frames<PullMessageResponse>;
    type TelemetryStream = ReceiverStream<tonic::Result<TelemetryCommand>>;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Answer<QueryRouteResponse> {
        let (status, message_queues) = split(self.call("QueryRoute", request, routes::route).await);
        Ok(Response::new(QueryRouteResponse { status, message_queues }))
    }

    async fn query_assignment(&self, request: Request<QueryAssignmentRequest>) -> Answer<QueryAssignmentResponse> {
        let (status, assignments) = split(self.call("QueryAssignment", request, routes::assignments).await);
        Ok(Response::new(QueryAssignmentResponse { status, assignments }))
    }

    async fn telemetry(&self, request: Request<Streaming<TelemetryCommand>>) -> Answer<Self::TelemetryStream> {
        Ok(Response::new(telemetry::open(self.0.clone(), self.caller(&request), request.into_inner()).into()))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        let (status, ()) = split(self.call("Heartbeat", request, telemetry::heartbeat).await);
        Ok(Response::new(HeartbeatResponse { status }))
    }

    async fn notify_client_termination(
        &self,
        request: Request<NotifyClientTerminationRequest>,
    ) -> Answer<NotifyClientTerminationResponse> {
        let (status, ()) = split(self.call("NotifyClientTermination", request, telemetry::terminate).await);
        Ok(Response::new(NotifyClientTerminationResponse { status }))
    }

    async fn send_message(&self, request: Request<SendMessageRequest>) -> Answer<SendMessageResponse> {
        let is_python = request.metadata().get("x-mq-language").is_some_and(|language| language == "PYTHON");
        let (mut status, mut entries) = match self.call("SendMessage", request, produce::send).await {
            Ok(entries) => (self.of_entries(overall(entries.iter().map(|entry| &entry.status))), entries),
            Err(failure) => (failure.into(), Vec::new()),
        };
        // TooManyRequests is the one code after which Python does not try again.
        for status in entries.iter_mut().filter_map(|entry| entry.status.as_mut()).chain([&mut status]) {
            if is_python && status.code() == Code::TooManyRequests {
                status.set_code(Code::HaNotAvailable);
            }
        }
        Ok(Response::new(SendMessageResponse { status: Some(status), entries }))
    }

    async fn end_transaction(&self, request: Request<EndTransactionRequest>) -> Answer<EndTransactionResponse> {
        let (status, ()) = split(self.call("EndTransaction", request, produce::end_transaction).await);
        Ok(Response::new(EndTransactionResponse { status }))
    }

    async fn recall_message(&self, request: Request<RecallMessageRequest>) -> Answer<RecallMessageResponse> {
        let (status, message_id) = split(self.call("RecallMessage", request, produce::recall).await);
        Ok(Response::new(RecallMessageResponse { status, message_id }))
    }

    async fn receive_message(&self, request: Request<ReceiveMessageRequest>) -> Answer<Self::ReceiveMessageStream> {
        use receive_message_response::Content;
        let received = self.call("ReceiveMessage", request, leases::receive).await;
        if received.as_ref().is_err_and(|failure| failure.code != Code::MessageNotFound) {
            tokio::time::sleep(RECEIVE_ERROR_PAUSE).await;
        }
        fn frame(content: Content) -> ReceiveMessageResponse {
            ReceiveMessageResponse { content: Some(content) }
        }
        // Python drops a batch that lacks this frame.
        let last = frame(Content::DeliveryTimestamp(fields::write_time(self.0.broker.now())));
        frames(frame(Content::Status(status(&received))), received, |it| frame(Content::Message(it)), Some(last))
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Answer<AckMessageResponse> {
        let acked = async { leases::ack(&self.0, self.caller(&request)?, request.get_ref()).await };
        let (status, entries) = match self.timed("AckMessage", acked).await {
            Ok(entries) => (self.of_entries(overall(entries.iter().map(|entry| &entry.status))), entries),
            // Rust looks at the first entry in any case.
            Err(failure) => {
                (failure.clone().into(), leases::ack_entries(request.get_ref(), std::iter::repeat(Err(failure))))
            }
        };
        Ok(Response::new(AckMessageResponse { status: Some(status), entries }))
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Answer<ChangeInvisibleDurationResponse> {
        let changed = async { leases::change_invisible(&self.0, self.caller(&request)?, request.get_ref()).await };
        let (status, ()) = split(self.timed("ChangeInvisibleDuration", changed).await);
        // Java and Python keep the handle before they look at the status.
        let receipt_handle = request.into_inner().receipt_handle;
        Ok(Response::new(ChangeInvisibleDurationResponse { status, receipt_handle }))
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Answer<ForwardMessageToDeadLetterQueueResponse> {
        let (status, ()) = split(self.call("ForwardMessageToDeadLetterQueue", request, leases::dead_letter).await);
        Ok(Response::new(ForwardMessageToDeadLetterQueueResponse { status }))
    }

    async fn sync_lite_subscription(
        &self,
        request: Request<SyncLiteSubscriptionRequest>,
    ) -> Answer<SyncLiteSubscriptionResponse> {
        let (status, ()) = split(self.call("SyncLiteSubscription", request, leases::subscribe).await);
        Ok(Response::new(SyncLiteSubscriptionResponse { status }))
    }

    async fn pull_message(&self, request: Request<PullMessageRequest>) -> Answer<Self::PullMessageStream> {
        use pull_message_response::Content;
        fn frame(content: Content) -> PullMessageResponse {
            PullMessageResponse { content: Some(content) }
        }
        let (pulled, last) = match self.call("PullMessage", request, pull::pull).await {
            Ok((pulled, next)) => (pulled, Some(frame(Content::NextOffset(next.0 as i64)))),
            Err(failure) => (Err(failure), None),
        };
        frames(frame(Content::Status(status(&pulled))), pulled, |it| frame(Content::Message(it)), last)
    }

    async fn update_offset(&self, request: Request<UpdateOffsetRequest>) -> Answer<UpdateOffsetResponse> {
        let (status, ()) = split(self.call("UpdateOffset", request, pull::commit).await);
        Ok(Response::new(UpdateOffsetResponse { status }))
    }

    async fn get_offset(&self, request: Request<GetOffsetRequest>) -> Answer<GetOffsetResponse> {
        let (status, offset) = split(self.call("GetOffset", request, pull::committed).await);
        Ok(Response::new(GetOffsetResponse { status, offset }))
    }

    async fn query_offset(&self, request: Request<QueryOffsetRequest>) -> Answer<QueryOffsetResponse> {
        let (status, offset) = split(self.call("QueryOffset", request, pull::find_offset).await);
        Ok(Response::new(QueryOffsetResponse { status, offset }))
    }
}
