//! Headless Chromium, for the console. Selectors are Playwright's, and each action waits for its element.

use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::link::{Handle, Link};
use super::unique;
use crate::{Caller, HTTP_PORT, Sandbox, programs};

pub struct Browser(Handle);

/// A tab, which shares no credentials with any other.
pub struct Tab(Handle);

impl Browser {
    #[track_caller]
    pub fn start(sandbox: &Arc<Sandbox>) -> Self {
        let folder = sandbox.folder("browser");
        let (mut driver, chromium, preload) = programs::browser_driver(&folder);
        let handle = Handle { link: Link::open(&mut driver, &folder, sandbox.clone()), name: String::new() };
        handle.call::<()>("configure", json!({"chromium": chromium, "preload": preload}));
        Self(handle)
    }

    /// An empty one, which gives the caller's password when the node asks for it.
    #[track_caller]
    pub fn tab(&self, caller: &Caller, node: Ipv4Addr) -> Tab {
        let handle = Handle { link: self.0.link.clone(), name: unique("tab") };
        handle.call::<()>(
            "tab",
            json!({"origin": format!("http://{node}:{HTTP_PORT}"), "credentials": caller.credentials}),
        );
        Tab(handle)
    }

    /// Returns each request to another origin, uncaught exception and breach of the content security policy.
    #[track_caller]
    pub fn close(self) -> Vec<String> {
        self.0.call("close", json!({}))
    }
}

impl Tab {
    #[track_caller]
    fn act<T: DeserializeOwned>(&self, op: &str, selector: &str, text: &str) -> T {
        self.0.call(op, json!({"selector": selector, "text": text}))
    }

    /// Returns the status, unless only the part after `#` has changed.
    #[track_caller]
    pub fn go(&self, path: &str) -> Option<u16> {
        self.0.call("go", json!({"path": path}))
    }

    #[track_caller]
    pub fn url(&self) -> String {
        self.0.call("url", json!({}))
    }

    /// Waits until a visible match contains the text, in any case.
    #[track_caller]
    pub fn see(&self, selector: &str, text: &str) {
        self.act("see", selector, text)
    }

    /// Waits until nothing matches.
    #[track_caller]
    pub fn miss(&self, selector: &str) {
        self.act("miss", selector, "")
    }

    /// Returns the texts of all matches, without waiting.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        self.act("texts", selector, "")
    }

    /// Returns the value of a form's field.
    #[track_caller]
    pub fn value(&self, selector: &str) -> String {
        self.act("value", selector, "")
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act("click", selector, "")
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act("fill", selector, text)
    }

    #[track_caller]
    pub fn choose(&self, selector: &str, label: &str) {
        self.act("choose", selector, label)
    }

    #[track_caller]
    pub fn press(&self, key: &str) {
        self.act("press", "", key)
    }
}
