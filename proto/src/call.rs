//! What the code that is generated for each call of the admin API is made of.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

/// A method that takes a `Q` and answers with an `A`.
pub struct Rpc<Q, A> {
    path: &'static str,
    messages: PhantomData<fn(Q) -> A>,
}

impl<Q: prost::Message + 'static, A: prost::Message + Default + 'static> Rpc<Q, A> {
    pub(crate) const fn new(path: &'static str) -> Self {
        Self { path, messages: PhantomData }
    }

    /// Makes the call as the method's generated client would. The answer may have up to `len_max` bytes.
    pub async fn call(&self, channel: Channel, request: Request<Q>, len_max: usize) -> Result<A, Status> {
        let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(len_max);
        client.ready().await.map_err(|cause| Status::unknown(format!("Service was not ready: {cause}")))?;
        let path = tonic::codegen::http::uri::PathAndQuery::from_static(self.path);
        client.unary(request, path, tonic_prost::ProstCodec::default()).await.map(Response::into_inner)
    }
}

/// A request that may name the broker group that it is about.
pub trait GroupScoped: prost::Message + Clone + 'static {
    fn group(&self) -> &str;
    fn group_mut(&mut self) -> &mut String;
}

/// An HTTP server that offers methods as JSON.
pub trait JsonRoutes {
    fn add<S, Q, A, F>(&mut self, path: &'static str, service: &Arc<S>, handler: fn(Arc<S>, Request<Q>) -> F)
    where
        S: Send + Sync + 'static,
        Q: DeserializeOwned + Send + 'static,
        A: Serialize,
        F: Future<Output = Result<Response<A>, Status>> + Send + 'static;
}
