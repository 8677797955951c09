//! Maps request codes to handlers, and says how each code is limited.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{Connection, Frame, response};

/// This is enough for a consumer that parks a pull on each of many thousands of queues.
const IN_FLIGHT_DEFAULT: usize = 16_384;

/// How a request ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The connection fills in the opaque, flags, header format, language and version.
    Respond(Frame),
    /// Closes the connection without answering, for requests where some client misreads any error code.
    Close,
}

impl From<Frame> for Answer {
    fn from(response: Frame) -> Self {
        Self::Respond(response)
    }
}

/// What a handler returns: an answer, or the promise of one.
pub enum Reply {
    Now(Answer),
    Later(BoxFuture<'static, Answer>),
    InTurn(BoxFuture<'static, Answer>),
}

impl Reply {
    pub fn now(answer: impl Into<Answer>) -> Self {
        Self::Now(answer.into())
    }

    /// The future runs on the connection's own task, which has three consequences:
    ///
    /// - It must not block.
    /// - It is dropped when the connection closes. Start what has to happen regardless before returning it.
    /// - It is not polled while the peer is behind with reading. So across an `.await` it must not hold, or queue for,
    ///   a lock or permit that other connections need; do such work in a task of its own.
    pub fn later(answer: impl Future<Output: Into<Answer> + 'static> + Send + 'static) -> Self {
        Self::Later(Box::pin(answer.map(Into::into)))
    }

    /// Like [`later`](Self::later) and cheaper, for work that goes on unpolled and ends in the order of its start.
    /// Unless the future is ready at once, it is not polled again until all earlier ones of this kind are answered.
    pub fn in_turn(answer: impl Future<Output: Into<Answer> + 'static> + Send + 'static) -> Self {
        Self::InTurn(Box::pin(answer.map(Into::into)))
    }
}

/// A hook sees every request of a router, whatever its code.
pub trait Hook: Send + Sync + 'static {
    /// Runs before the handler. An `Err` is sent as the response, and the handler and later hooks are skipped.
    #[expect(clippy::result_large_err, reason = "a refusal is an ordinary response, and boxing it would save nothing")]
    fn before(&self, _connection: &Connection, _request: &Frame) -> Result<(), Frame> {
        Ok(())
    }

    /// Runs on every response, refusals included, and also when a one-way request means that it will not be sent.
    fn after(&self, _connection: &Connection, _request_code: i32, _response: &mut Frame, _elapsed: Duration) {}
}

type Handler = dyn Fn(&Connection, Frame) -> Reply + Send + Sync;

/// One request code's handler and limit.
#[derive(Clone)]
pub struct Route {
    code: i32,
    pub(crate) handler: Arc<Handler>,
    pub(crate) in_flight_max: usize,
    pub(crate) busy: Answer,
    pub(crate) load: Load,
}

/// How a route's requests meet the memory budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    /// A request that finds no room waits for it, and the connection with it.
    #[default]
    Waits,
    /// A request that finds no room waits at first, and is answered as busy when patience runs out.
    Sheds,
    /// A poll may be parked for long, so the handler bounds their number, and only an unusually large one is charged.
    Parks,
}

impl Route {
    /// How many requests with this code one connection may have unanswered; 16,384 unless set, and at least 1.
    pub fn limit(&mut self, in_flight_max: usize) -> &mut Self {
        self.in_flight_max = in_flight_max.max(1);
        self
    }

    /// What a request over the limit gets; `SYSTEM_BUSY` unless set.
    ///
    /// A one-way request could not be told that it was refused, so it waits instead, and the connection with it.
    pub fn when_busy(&mut self, answer: impl Into<Answer>) -> &mut Self {
        self.busy = answer.into();
        self
    }

    pub fn load(&mut self, load: Load) -> &mut Self {
        self.load = load;
        self
    }
}

/// Handlers by request code. A code without one gets `REQUEST_CODE_NOT_SUPPORTED`.
#[derive(Clone, Default)]
pub struct Router {
    /// The routes are sorted by code.
    pub(crate) routes: Vec<Route>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
}

impl Router {
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers the handler of `code`. A connection calls its handlers one at a time, in order of arrival, so they
    /// must not block; whatever takes time belongs in [`Reply::later`].
    ///
    /// # Panics
    /// If `code` already has a handler.
    pub fn handle(
        &mut self,
        code: i32,
        handler: impl Fn(&Connection, Frame) -> Reply + Send + Sync + 'static,
    ) -> &mut Route {
        let index = self.search(code).expect_err("each request code has one handler");
        let remark = format!("this connection has too many requests with code {code} in flight; try again later");
        let busy = Frame::error(response::SYSTEM_BUSY, remark).into();
        let (handler, load) = (Arc::new(handler), Load::default());
        self.routes.insert(index, Route { code, handler, in_flight_max: IN_FLIGHT_DEFAULT, busy, load });
        &mut self.routes[index]
    }

    /// Adds a hook. Hooks run in the order they were added.
    pub fn hook(&mut self, hook: impl Hook) -> &mut Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// The codes that have a handler, in order.
    pub fn codes(&self) -> impl Iterator<Item = (i32, Load)> {
        self.routes.iter().map(|route| (route.code, route.load))
    }

    pub(crate) fn search(&self, code: i32) -> Result<usize, usize> {
        self.routes.binary_search_by_key(&code, |route| route.code)
    }
}
