//! The admin API itself: what only several groups, several users or stock consumers can show.

mod diagnosis;
mod groups;
mod redrive;
mod stories;

use ferrymq_tests::{Caller, Cluster, HTTP_PORT, NodeId, wait};
use serde_json::{Value, json};

/// One node's admin API, as JSON.
#[derive(Clone)]
struct Api {
    address: std::net::SocketAddr,
    caller: Caller,
}

impl Api {
    fn of(cluster: &Cluster, node: NodeId) -> Self {
        Self { address: (cluster.ip(node), HTTP_PORT).into(), caller: cluster.operator().clone() }
    }

    fn calling_as(&self, caller: &Caller) -> Self {
        Self { caller: caller.clone(), ..self.clone() }
    }

    /// The error has the HTTP status, or 0 if there was no answer.
    fn try_call(&self, method: &str, request: &Value) -> Result<Value, (u16, String)> {
        match self.caller.post(self.address, &format!("/api/{method}"), &request.to_string()) {
            Ok((200, body)) => serde_json::from_str(&body).map_err(|_| (0, body)),
            Ok(refusal) => Err(refusal),
            Err(cause) => Err((0, cause.to_string())),
        }
    }

    /// Asks until the answer is complete, since a leader may change at any moment.
    #[track_caller]
    fn call(&self, method: &str, request: Value) -> Value {
        wait::for_ok(&format!("{method} {request}"), || match self.try_call(method, &request) {
            Ok(answer) if answer["missing"].as_array().is_none_or(Vec::is_empty) => Ok(answer),
            other => Err(other),
        })
    }

    #[track_caller]
    fn assert_refuses(&self, method: &str, request: Value, code: u16, words: &str) {
        wait::for_ok(&format!("{method} {request} to be refused with {code}"), || {
            match self.try_call(method, &request) {
                Err((found, cause)) if found == code && cause.contains(words) => Ok(()),
                other => Err(other),
            }
        });
    }

    /// The newest story of a message.
    #[track_caller]
    fn story(&self, id: &str) -> Value {
        self.call("Messages/FindMessages", json!({"id": id}))["stories"][0].take()
    }

    /// Waits until these consumer groups have these fates, as in `audit:consumed billing:dead`.
    #[track_caller]
    fn wait_for_fates(&self, id: &str, expected: &str) -> Value {
        wait::for_ok(&format!("the fates {expected}"), || {
            let story = self.story(id);
            let fates = rows(&story["fates"], &["consumer_group", "state"]);
            if expected.split(' ').all(|fate| fates.iter().any(|it| it == fate)) { Ok(story) } else { Err(story) }
        })
    }
}

/// Each item of a list as the values of these fields, with colons between them.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |item: &Value| Vec::from_iter(fields.iter().map(|&field| text(&item[field]))).join(":");
    list.as_array().into_iter().flatten().map(row).collect()
}
