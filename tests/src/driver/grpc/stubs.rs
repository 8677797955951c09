//! gRPC calls without an SDK's checks and habits, through the generated stubs in the Python package.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::driver::link::{Handle, Link, succeeded};
use crate::{Caller, Failure, HTTP_PORT, Sandbox, programs};

#[derive(Clone)]
pub struct Stubs {
    handle: Handle,
    address: SocketAddr,
    caller: Caller,
    /// The time that each call is signed with, if that is not the present one.
    time: Option<String>,
    /// The admin API's descriptors in hex, if the calls go to that API.
    descriptors: Option<String>,
    language: Option<String>,
}

impl Stubs {
    pub(crate) fn start(sandbox: &Arc<Sandbox>, address: SocketAddr) -> Self {
        let folder = sandbox.folder("stubs");
        let link = Link::open(&mut programs::sdks::stubs(&folder), &folder, sandbox.clone());
        let handle = Handle { link, name: "stubs".into() };
        Self { handle, address, caller: Caller::nobody(), time: None, descriptors: None, language: None }
    }

    /// The same process, calling as another.
    pub fn calling_as(&self, caller: &Caller) -> Self {
        Self { caller: caller.clone(), ..self.clone() }
    }

    /// The same process, claiming to be the SDK of a language such as `PYTHON`.
    pub fn speaking(&self, language: &str) -> Self {
        Self { language: Some(language.into()), ..self.clone() }
    }

    /// The same process, signing this time as the SDKs do, even for the admin API.
    pub fn signed_at(&self, time: &str) -> Self {
        Self { time: Some(time.to_owned()), ..self.clone() }
    }

    /// The same process, calling the admin API of the same host instead of `MessagingService`, with HTTP Basic.
    pub fn admin(&self) -> Self {
        let hex = ferrymq_proto::admin::DESCRIPTORS.iter().map(|byte| format!("{byte:02x}")).collect();
        Self { descriptors: Some(hex), time: None, ..self.at((self.address.ip(), HTTP_PORT).into()) }
    }

    /// The same process, with its calls going to another address.
    pub fn at(&self, address: SocketAddr) -> Self {
        Self { address, ..self.clone() }
    }

    /// The same process, with another client id. An empty one is left out of the calls.
    pub fn named(&self, client_id: &str) -> Self {
        Self { handle: Handle { name: client_id.into(), ..self.handle.clone() }, ..self.clone() }
    }

    /// Every response to a method of `MessagingService`. Both directions use protobuf's JSON form, with the fields'
    /// own names: bytes are base64, 64-bit numbers come back as strings, and defaults are left out.
    #[track_caller]
    pub fn stream(&self, method: &str, request: Value) -> Vec<Value> {
        succeeded(method, self.try_stream(method, request))
    }

    /// Fails if the call ends with an error of gRPC's own. Of a stream in both directions it gives the first response.
    #[track_caller]
    pub fn try_stream(&self, method: &str, request: Value) -> Result<Vec<Value>, Failure> {
        let mut metadata = match (self.time.clone(), &self.descriptors) {
            (None, Some(_)) => BTreeMap::from_iter(self.caller.basic().map(|basic| ("authorization", basic))),
            (time, _) => BTreeMap::from_iter(self.caller.signer().headers(time)),
        };
        metadata.extend((!self.handle.name.is_empty()).then(|| ("x-mq-client-id", self.handle.name.clone())));
        metadata.extend(self.language.clone().map(|language| ("x-mq-language", language)));
        let args = json!({"method": method, "request": request, "metadata": metadata, "descriptors": self.descriptors});
        self.try_ask("call", args)
    }

    /// The response that carries the status.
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

    /// What the standard health service says, such as `SERVING`.
    #[track_caller]
    pub fn health(&self, service: &str) -> String {
        self.ask("health", json!({"service": service}))
    }

    /// Returns the services that reflection lists.
    #[track_caller]
    pub fn services(&self) -> BTreeSet<String> {
        self.ask("services", json!({}))
    }

    /// A line for each message, field, enum value and method: `served` by reflection, and `published` in the package.
    #[track_caller]
    pub fn layouts(&self) -> BTreeMap<String, BTreeSet<String>> {
        self.ask("layouts", json!({}))
    }

    #[track_caller]
    fn ask<T: DeserializeOwned>(&self, op: &str, args: Value) -> T {
        succeeded(op, self.try_ask(op, args))
    }

    #[track_caller]
    fn try_ask<T: DeserializeOwned>(&self, op: &str, mut args: Value) -> Result<T, Failure> {
        args["tls"] = json!(self.caller.tls);
        args["address"] = json!(self.address);
        self.handle.try_call(op, args)
    }
}
