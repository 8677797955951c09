//! The pipes to a driver process. The protocol is described in tests/README.md.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Check, Delivery, Failure, Outcome};
use crate::process::{Process, append_to};
use crate::sandbox::Sandbox;
use crate::wait;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Reply(Reply),
    Delivery(Delivery),
    Outcome(Outcome),
    Check(Check),
}

#[derive(Deserialize)]
struct Reply {
    id: u64,
    #[serde(default)]
    ok: Value,
    error: Option<Failure>,
}

/// What one client has reported, in order.
#[derive(Default)]
pub struct Events {
    pub deliveries: Vec<Delivery>,
    pub outcomes: Vec<Outcome>,
    pub checks: Vec<Check>,
}

#[derive(Default)]
struct Inbox {
    replies: HashMap<u64, Reply>,
    events: HashMap<String, Events>,
    /// Why nothing more will come.
    end: Option<String>,
}

pub struct Link {
    process: Mutex<Process>,
    inbox: Arc<Mutex<Inbox>>,
    transcript: File,
    next_id: AtomicU64,
    _sandbox: Arc<Sandbox>,
}

impl Link {
    pub fn open(command: &mut Command, folder: &Path, sandbox: Arc<Sandbox>) -> Arc<Self> {
        let mut process = Process::spawn_with_stdout(command, Stdio::piped(), &folder.join("stderr.log"));
        let stdout = process.stdout.take().expect("stdout is a pipe");
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        let transcript = folder.join("transcript.log");
        thread::spawn({
            let (inbox, transcript) = (inbox.clone(), append_to(&transcript));
            move || {
                let end = read(stdout, transcript, &inbox);
                inbox.lock().end = Some(end);
            }
        });
        let transcript = append_to(&transcript);
        Arc::new(Self { process: Mutex::new(process), inbox, transcript, next_id: 1.into(), _sandbox: sandbox })
    }

    fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Sends a request, and returns the id to pass to [`Self::reply`].
    pub fn request(&self, client: &str, op: &str, args: Value) -> u64 {
        let id = self.next_id();
        let line = format!("{}\n", json!({"id": id, "op": op, "client": client, "args": args}));
        let _ = (&self.transcript).write_all(line.as_bytes());
        // A driver that has ended is reported by the wait for its reply.
        let _ = self.process.lock().stdin.as_mut().map(|stdin| stdin.write_all(line.as_bytes()));
        id
    }

    pub fn has_reply(&self, id: u64) -> bool {
        let inbox = self.inbox.lock();
        inbox.end.is_some() || inbox.replies.contains_key(&id)
    }

    #[track_caller]
    pub fn reply<T: DeserializeOwned>(&self, id: u64, op: &str) -> Result<T, Failure> {
        self.wait_for_reply(id, op);
        let mut inbox = self.inbox.lock();
        let Some(reply) = inbox.replies.remove(&id) else { panic!("no reply to {op}: {:?}", inbox.end) };
        match (reply.error, T::deserialize(&reply.ok)) {
            (Some(failure), _) => Err(failure),
            (None, Ok(value)) => Ok(value),
            (None, Err(error)) => panic!("cannot read the reply to {op}: {error} in {}", reply.ok),
        }
    }

    /// Waits until the reply has come or the driver has ended.
    #[track_caller]
    fn wait_for_reply(&self, id: u64, op: &str) {
        wait::until(&format!("the driver's reply to {op}"), || self.has_reply(id));
    }

    pub fn events(&self, client: &str) -> MappedMutexGuard<'_, Events> {
        MutexGuard::map(self.inbox.lock(), |inbox| inbox.events_of(client))
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().id()
    }

    pub fn kill(&self) {
        let mut process = self.process.lock();
        process.kill().and_then(|()| process.wait()).expect("cannot kill a driver");
        wait::until("the driver's last events", || self.inbox.lock().end.is_some());
    }
}

impl Inbox {
    fn events_of(&mut self, client: &str) -> &mut Events {
        self.events.entry(client.to_owned()).or_default()
    }
}

/// Reads the driver's output to its end, and returns why it stopped.
fn read(stdout: ChildStdout, mut transcript: File, inbox: &Mutex<Inbox>) -> String {
    for text in BufReader::new(stdout).lines().map_while(Result::ok) {
        let _ = transcript.write_all(format!("{text}\n").as_bytes());
        let line = match serde_json::from_str(&text) {
            Ok(line) => line,
            Err(error) => return format!("cannot read the driver's output: {error} in {text}"),
        };
        let mut inbox = inbox.lock();
        match line {
            Line::Reply(reply) => drop(inbox.replies.insert(reply.id, reply)),
            Line::Delivery(delivery) => inbox.events_of(&delivery.client).deliveries.push(delivery),
            Line::Outcome(outcome) => inbox.events_of(&outcome.client).outcomes.push(outcome),
            Line::Check(check) => inbox.events_of(&check.message.client).checks.push(check),
        }
    }
    "the driver has ended".to_owned()
}

/// One named client in a driver. The process lives as long as any of these.
#[derive(Clone)]
pub struct Handle {
    pub link: Arc<Link>,
    pub name: String,
}

impl Handle {
    #[track_caller]
    pub fn try_call<T: DeserializeOwned>(&self, op: &str, args: Value) -> Result<T, Failure> {
        self.link.reply(self.link.request(&self.name, op, args), op)
    }

    #[track_caller]
    pub fn call<T: DeserializeOwned>(&self, op: &str, args: Value) -> T {
        succeeded(op, self.try_call(op, args))
    }

    /// Works like [`call`](Self::call), but the process may end instead of replying.
    #[track_caller]
    pub fn call_or_end(&self, op: &str, args: Value) {
        let id = self.link.request(&self.name, op, args);
        self.link.wait_for_reply(id, op);
        if self.link.inbox.lock().replies.contains_key(&id) {
            succeeded(op, self.link.reply(id, op))
        }
    }

    pub fn events(&self) -> MappedMutexGuard<'_, Events> {
        self.link.events(&self.name)
    }
}

#[track_caller]
pub fn succeeded<T>(what: &str, result: Result<T, Failure>) -> T {
    match result {
        Ok(value) => value,
        Err(failure) => panic!("{what} failed: {}", failure.text),
    }
}
