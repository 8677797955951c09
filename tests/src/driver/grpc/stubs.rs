//! gRPC calls without an SDK's checks and habits, through the generated stubs in the Python package.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::driver::link::{Handle, Link};
use crate::{Sandbox, programs};

#[derive(Clone)]
pub struct Stubs {
    handle: Handle,
    address: SocketAddr,
}

impl Stubs {
    pub(crate) fn start(sandbox: &Arc<Sandbox>, address: SocketAddr) -> Self {
        let folder = sandbox.folder("stubs");
        let link = Link::open(&mut programs::sdks::stubs(&folder), &folder, sandbox.clone());
        Self { handle: Handle { link, name: "stubs".into() }, address }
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
        self.ask("call", json!({"method": method, "request": request, "client_id": self.handle.name}))
    }

    /// The response that carries the status.
    #[track_caller]
    pub fn call(&self, method: &str, request: Value) -> Value {
        let response = self.stream(method, request).into_iter().find(|response| response["status"].is_object());
        response.unwrap_or_else(|| panic!("{method} gave no status"))
    }

    /// As [`Self::call`], but the status must be OK.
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

    /// Those that the reflection service lists.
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
    fn ask<T: DeserializeOwned>(&self, op: &str, mut args: Value) -> T {
        args["address"] = json!(self.address);
        self.handle.call(op, args)
    }
}
