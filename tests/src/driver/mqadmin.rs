//! RocketMQ's own command line, and the library behind it and the dashboard.

use serde_json::{Value, json};

use super::link::Handle;
use super::{Failure, Site, Tuning};
use crate::{Caller, programs};

/// A release of `rocketmq-tools`. tests/java/pom.xml pins the versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tools {
    V4,
    V5,
}

/// One JVM for any number of commands.
pub struct MqAdmin(Handle);

impl MqAdmin {
    #[track_caller]
    pub(crate) fn start(site: Site, tools: Tools) -> Self {
        let (folder, program) = (site.sandbox.folder("mqadmin"), if tools == Tools::V4 { "tools4" } else { "tools5" });
        let link = site.open(programs::java(program, &folder).arg("ferrymq.MqAdmin"), &folder, Tuning::default());
        Self(Handle { link, name: "mqadmin".into() })
    }

    /// What it prints, which is the only sign of a failure. `command` is split at spaces.
    #[track_caller]
    pub fn run(&self, caller: &Caller, command: &str) -> String {
        self.0.call("run", json!({"words": Vec::from_iter(command.split(' ')), "credentials": caller.credentials}))
    }

    /// Calls a method of `MQAdminExt`, without credentials. `arguments` is an array.
    #[track_caller]
    pub fn try_call(&self, method: &str, arguments: Value) -> Result<Value, Failure> {
        self.0.try_call("call", json!({"method": method, "arguments": arguments}))
    }
}
