//! Remoting requests without a stock client, for what such a client hides or cannot ask.

mod replica;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_client::remoting::Client;
use ferrymq_client::requests::{self, Queue};
use ferrymq_wire::body::{ClusterInfo, JsonBody, QueueData, TopicRoute};
use ferrymq_wire::record::Record;
use ferrymq_wire::{CallError, ConnectionOptions, Frame, Reply, Router, connect_over, request, response};
use parking_lot::Mutex;

pub use self::replica::{Replica, property};
use crate::runtime::block_on;
use crate::{Caller, wait};

/// How long a call waits, which is well beyond the time for which a node holds a request.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const GROUP: &str = "raw";
const PULL_MESSAGES_MAX: u32 = 256;

/// What the server has sent unasked.
#[derive(Default)]
struct Pushed {
    checks: Vec<Record>,
    replies: Vec<Bytes>,
}

/// A connection to one port.
pub struct Raw {
    address: SocketAddr,
    caller: Caller,
    client: Mutex<Client>,
    pushed: Arc<Mutex<Pushed>>,
}

impl Raw {
    /// Waits until the port accepts a connection.
    #[track_caller]
    pub fn connect(address: impl Into<SocketAddr>) -> Self {
        Self::connect_as(&Caller::nobody(), address)
    }

    #[track_caller]
    pub fn connect_as(caller: &Caller, address: impl Into<SocketAddr>) -> Self {
        let address = address.into();
        wait::for_ok(&format!("a connection to {address}"), || Self::try_connect_as(caller, address))
    }

    pub fn try_connect_as(caller: &Caller, address: impl Into<SocketAddr>) -> io::Result<Self> {
        let (address, pushed) = (address.into(), Arc::default());
        Ok(Self { address, caller: caller.clone(), client: open(caller, address, &pushed)?.into(), pushed })
    }

    /// Sends a request now, and returns the wait for its response.
    pub fn start_call(&self, request: Frame) -> impl FnOnce() -> Result<Frame, CallError> + use<> {
        let pending = Client { timeout: wait::PATIENCE, ..self.client.lock().clone() }.start_call(request);
        || block_on(pending?)
    }

    /// The half messages that the server has asked about so far. It gets no answer.
    pub fn checks(&self) -> Vec<Record> {
        self.pushed.lock().checks.clone()
    }

    /// The bodies of the replies that the server has pushed so far.
    pub fn replies(&self) -> Vec<Bytes> {
        self.pushed.lock().replies.clone()
    }

    /// Makes one attempt on the present connection, and returns any response.
    pub fn try_call(&self, request: Frame) -> Result<Frame, CallError> {
        let pending = self.client.lock().start_call(request)?;
        block_on(pending)
    }

    /// Returns any response. Without one it reconnects and asks again, so the request may take effect twice.
    #[track_caller]
    pub fn call(&self, request: Frame) -> Frame {
        wait::for_ok(&format!("{} to answer request {}", self.address, request.code), || {
            if self.is_closed() {
                *self.client.lock() =
                    open(&self.caller, self.address, &self.pushed).map_err(|error| error.to_string())?;
            }
            self.try_call(request.clone()).map_err(|error| error.to_string())
        })
    }

    /// Works like [`Self::call`], but the response must be a success.
    #[track_caller]
    pub fn ask(&self, request: Frame) -> Frame {
        let code = request.code;
        let answer = self.call(request);
        assert_eq!(answer.code, response::SUCCESS, "{} refused request {code}: {:?}", self.address, answer.remark);
        answer
    }

    pub fn is_closed(&self) -> bool {
        self.client.lock().connection.is_closed()
    }

    /// A send as the Go client writes it. Change its fields with `with`.
    pub fn send_request(topic: &str, queue: u32, body: impl Into<Bytes>) -> Frame {
        Queue { group: GROUP, topic, id: queue }.send().with_body(body)
    }

    /// A pull of every tag, which does not wait at the end of the queue.
    pub fn pull_request(topic: &str, queue: u32, offset: u64) -> Frame {
        Queue { group: GROUP, topic, id: queue }.pull(offset, PULL_MESSAGES_MAX, Duration::ZERO)
    }

    pub fn offset_request(group: &str, topic: &str, queue: u32, offset: u64) -> Frame {
        Queue { group, topic, id: queue }.commit_offset(offset)
    }

    /// The next few messages, or none at the end of the queue.
    #[track_caller]
    pub fn pull(&self, topic: &str, queue: u32, offset: u64) -> Vec<Record> {
        self.pull_for(GROUP, topic, queue, offset)
    }

    #[track_caller]
    pub(crate) fn pull_for(&self, group: &str, topic: &str, queue: u32, offset: u64) -> Vec<Record> {
        let answer = self.call(Self::pull_request(topic, queue, offset).with("consumerGroup", group));
        match answer.code {
            response::SUCCESS => Record::decode_all(answer.body).expect("the pulled records are malformed"),
            response::PULL_NOT_FOUND | response::PULL_RETRY_IMMEDIATELY => Vec::new(),
            code => panic!("{} answered {code} at {topic}/{queue}/{offset}: {:?}", self.address, answer.remark),
        }
    }

    #[track_caller]
    pub fn create_topic(&self, topic: &str, queues: u32) {
        self.ask(requests::create_topic(topic, queues));
    }

    #[track_caller]
    pub fn min_offset(&self, topic: &str, queue: u32) -> u64 {
        offset(&self.ask(Frame::request(request::GET_MIN_OFFSET).with("topic", topic).with("queueId", queue)))
    }

    /// The offset that the next message gets.
    #[track_caller]
    pub fn max_offset(&self, topic: &str, queue: u32) -> u64 {
        offset(&self.ask(Frame::request(request::GET_MAX_OFFSET).with("topic", topic).with("queueId", queue)))
    }

    /// A consumer group's offset, if it has committed one.
    #[track_caller]
    pub fn committed(&self, group: &str, topic: &str, queue: u32) -> Option<u64> {
        let answer = self.call(Queue { group, topic, id: queue }.query_offset());
        (answer.code != response::QUERY_NOT_FOUND).then(|| offset(&answer))
    }

    /// Asks a name port for a topic's route.
    #[track_caller]
    pub fn route(&self, topic: &str) -> Option<TopicRoute> {
        let answer = self.call(Frame::request(request::GET_ROUTEINFO_BY_TOPIC).with("topic", topic));
        match answer.code {
            response::SUCCESS => Some(TopicRoute::decode(&answer.body).expect("the route is malformed")),
            response::TOPIC_NOT_EXIST => None,
            code => panic!("{} answered {code} for the route of {topic}: {:?}", self.address, answer.remark),
        }
    }

    /// Waits until a name port's route has queues under the given broker name.
    #[track_caller]
    pub fn wait_for_route(&self, topic: &str, broker: &str) -> QueueData {
        wait::for_some(&format!("{} to route {topic} to {broker}", self.address), || {
            self.route(topic)?.queue_datas.into_iter().find(|queues| queues.broker_name == broker)
        })
    }

    /// Asks a name port for its brokers.
    #[track_caller]
    pub fn cluster_info(&self) -> ClusterInfo {
        let answer = self.ask(Frame::request(request::GET_BROKER_CLUSTER_INFO));
        ClusterInfo::decode(&answer.body).expect("the cluster's description is malformed")
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        self.client.get_mut().connection.close();
    }
}

/// A request whose fields are given as in `topic=orders queueId=0`.
pub fn frame(code: i32, fields: &str) -> Frame {
    let fields = fields.split_whitespace().map(|field| field.split_once('=').expect("a field has a value"));
    fields.fold(Frame::request(code), |frame, (key, value)| frame.with(key, value))
}

fn open(caller: &Caller, address: SocketAddr, pushed: &Arc<Mutex<Pushed>>) -> io::Result<Client> {
    let (mut router, for_checks, for_replies) = (Router::new(), pushed.clone(), pushed.clone());
    router.handle(request::PUSH_REPLY_MESSAGE_TO_CLIENT, move |_, reply| {
        for_replies.lock().replies.push(reply.body);
        Reply::now(Frame::success())
    });
    router.handle(request::CHECK_TRANSACTION_STATE, move |_, check| {
        for_checks.lock().checks.extend(Record::decode_all(check.body).expect("a check's record is malformed"));
        Reply::now(Frame::success())
    });
    let connect = async { connect_over(caller.dial(address).await?, router, ConnectionOptions::default()) };
    Ok(Client { connection: block_on(connect)?, signer: caller.signer(), timeout: CALL_TIMEOUT })
}

#[track_caller]
fn offset(answer: &Frame) -> u64 {
    let Ok(offset) = answer.fields.require("offset") else { panic!("no offset in {answer:?}") };
    offset
}
