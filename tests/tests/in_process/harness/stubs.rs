//! Calls of `MessagingService`, with the interface of the black-box tests' stubs but without their Python process.
//!
//! Both directions use protobuf's JSON form, with the fields' own names: bytes are base64, 64-bit numbers come back as
//! strings, and defaults are left out.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use ferrymq_proto::messaging as api;
use ferrymq_tests::grpc::requests::messages;
use ferrymq_tests::{Cluster, runtime, wait};
use futures::{TryStreamExt, stream};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

const TIMEOUT: Duration = Duration::from_secs(30);

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| DescriptorPool::decode(api::DESCRIPTORS).unwrap());

#[derive(Clone)]
pub struct Stubs {
    channel: Channel,
    client_id: String,
}

impl Stubs {
    /// Calls node 1.
    pub fn of(cluster: &Cluster) -> Self {
        Self::connect(cluster.endpoint(1), "stubs")
    }

    fn connect(address: SocketAddr, client_id: &str) -> Self {
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        let channel = runtime::block_on(async { endpoint.connect_lazy() });
        Self { channel, client_id: client_id.to_owned() }
    }

    /// Returns the same client on a connection to another address.
    pub fn at(&self, address: SocketAddr) -> Self {
        Self::connect(address, &self.client_id)
    }

    /// Returns another client on the same connection. An empty id is left out of the calls.
    pub fn named(&self, client_id: &str) -> Self {
        Self { client_id: client_id.to_owned(), ..self.clone() }
    }

    /// Begins a call, and returns the wait for its responses. That fails if the call ends with an error of gRPC's own.
    pub fn start_stream(&self, method: &str, request: Value) -> impl FnOnce() -> Result<Vec<Value>, Status> + use<> {
        let service = DESCRIPTORS.get_service_by_name("apache.rocketmq.v2.MessagingService").unwrap();
        let method = service.methods().find(|known| known.name() == method).expect(method);
        let request = DynamicMessage::deserialize(method.input(), request).unwrap();
        let mut request = Request::new(stream::iter([request]));
        request.set_timeout(TIMEOUT);
        if !self.client_id.is_empty() {
            request.metadata_mut().insert("x-mq-client-id", self.client_id.parse().unwrap());
        }
        let path = format!("/{}/{}", service.full_name(), method.name()).parse().unwrap();
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        let call = runtime::handle().spawn(async move {
            grpc.ready().await.map_err(|cause| Status::unavailable(cause.to_string()))?;
            // On the wire, every call is a pair of streams.
            grpc.streaming(request, path, JsonCodec(method.output())).await?.into_inner().try_collect().await
        });
        || runtime::block_on(call).unwrap()
    }

    pub fn try_stream(&self, method: &str, request: Value) -> Result<Vec<Value>, Status> {
        self.start_stream(method, request)()
    }

    /// Returns every response.
    #[track_caller]
    pub fn stream(&self, method: &str, request: Value) -> Vec<Value> {
        self.try_stream(method, request).expect(method)
    }

    /// Returns the response that carries the status.
    #[track_caller]
    pub fn call(&self, method: &str, request: Value) -> Value {
        let response = self.stream(method, request).into_iter().find(|response| response["status"].is_object());
        response.unwrap_or_else(|| panic!("{method} gave no status"))
    }

    /// Works like [`Self::call`], but the status must be OK.
    #[track_caller]
    pub fn ok(&self, method: &str, request: Value) -> Value {
        let response = self.call(method, request);
        assert_eq!(response["status"]["code"], "OK", "{method} gave {response}");
        response
    }
}

/// Repeats a receive until it gives messages.
#[track_caller]
pub fn received(stubs: &Stubs, request: &Value) -> Vec<Value> {
    wait::for_ok("messages", || {
        let responses = stubs.stream("ReceiveMessage", request.clone());
        Some(messages(&responses)).filter(|messages| !messages.is_empty()).ok_or(responses)
    })
}

/// Encodes any request, and decodes responses of one type into JSON.
#[derive(Clone)]
struct JsonCodec(MessageDescriptor);

impl Codec for JsonCodec {
    type Encode = DynamicMessage;
    type Decode = Value;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for JsonCodec {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, request: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        request.encode(buffer).map_err(|cause| Status::internal(cause.to_string()))
    }
}

impl Decoder for JsonCodec {
    type Item = Value;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Value>, Status> {
        let response = DynamicMessage::decode(self.0.clone(), buffer).expect("a response is malformed");
        let options = SerializeOptions::new().use_proto_field_name(true);
        Ok(Some(response.serialize_with_options(serde_json::value::Serializer, &options).unwrap()))
    }
}
