//! Registers the handlers of a port. Every request is authenticated before its handler runs, and every failure is
//! answered in a way that its client can take.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Credentials, Guard, Origin};
use ferrymq_broker::Broker;
use ferrymq_model::signature::Secret;
use ferrymq_wire::{
    Answer, Connection, Frame, Hook, Language, Load, Observer, Reply, Route, Router, request, response,
};
use futures::FutureExt;

use crate::failure::{Failure, OnError, Result};

/// What a handler has left to do once it has returned.
pub(crate) trait Completion: Future<Output = Result<Frame>> + Send + 'static {}

impl<F: Future<Output = Result<Frame>> + Send + 'static> Completion for F {}

/// Where a request has come from, and who has signed it.
pub(crate) struct Source {
    pub connection: Connection,
    pub caller: Caller,
}

/// In which order a connection's requests may be answered.
pub(crate) enum AnswerOrder {
    Any,
    /// The request only waits for a command that has been proposed, and commands end in their order.
    Log,
}

pub(crate) struct Handlers<E> {
    /// What the handlers of the port share.
    edge: Arc<E>,
    guard: Arc<Guard>,
    /// The broker, unless this node has no group.
    broker: Option<Arc<Broker>>,
    pub router: Router,
}

impl<E: Send + Sync + 'static> Handlers<E> {
    pub fn new(edge: &Arc<E>, guard: Arc<Guard>, broker: Option<Arc<Broker>>) -> Self {
        let mut router = Router::new();
        router.hook(Log);
        Self { edge: edge.clone(), guard, broker, router }
    }

    /// Adds the handler of a request that must take effect in its order of arrival, even if the connection closes next.
    /// The handler starts the work, and returns the wait for its end.
    pub fn ordered<F: Completion>(&mut self, code: i32, handler: fn(&Arc<E>, Source, Frame) -> Result<F>) {
        self.add(code, move |edge, source, request| Ok((handler(edge, source, request)?, AnswerOrder::Any)));
    }

    pub fn plain<F: Completion>(&mut self, code: i32, handler: fn(Arc<E>, Source, Frame) -> F) {
        self.add(code, move |edge, source, request| Ok((handler(edge.clone(), source, request), AnswerOrder::Any)));
    }

    /// Adds the handler of a request that may wait for messages.
    pub fn poll<F: Completion>(&mut self, code: i32, handler: fn(&Arc<E>, Source, Frame) -> Result<F>) {
        let route = self.add(code, move |edge, source, request| match request.body.is_empty() {
            true => Ok((handler(edge, source, request)?, AnswerOrder::Any)),
            // A body would hold its memory for as long as the request waits.
            false => Err(Failure::invalid(format_args!("request {code} takes no body"))),
        });
        route.load(Load::Parks);
    }

    /// As [`ordered`](Self::ordered), for a handler that says when each request is answered.
    pub fn add<F: Completion>(
        &mut self,
        code: i32,
        handler: impl Fn(&Arc<E>, Source, Frame) -> Result<(F, AnswerOrder)> + Send + Sync + 'static,
    ) -> &mut Route {
        let (edge, guard, broker) = (self.edge.clone(), self.guard.clone(), self.broker.clone());
        let route = self.router.handle(code, move |connection, request| {
            let on_error = on_error(code, request.language);
            let answer = move |ended: Result<Frame>| ended.map_or_else(|it| it.answer(on_error), Answer::from);
            let source = authenticate(&guard, broker.as_deref(), connection, &request);
            match source.and_then(|source| handler(&edge, source, request)) {
                Ok((completion, AnswerOrder::Any)) => Reply::later(completion.map(answer)),
                Ok((completion, AnswerOrder::Log)) => Reply::in_turn(completion.map(answer)),
                Err(failure) => Reply::now(failure.answer(on_error)),
            }
        });
        let busy = Failure::Transient(format!("this connection has too many requests with code {code} in flight"));
        route.when_busy(busy.answer(on_error(code, Language::Other)))
    }
}

fn authenticate(guard: &Guard, broker: Option<&Broker>, connection: &Connection, request: &Frame) -> Result<Source> {
    let origin = Origin { address: connection.peer_addr(), is_encrypted: connection.is_encrypted() };
    if !guard.is_caught_up() {
        return Err(Failure::Unknown);
    }
    let signer = request.signer();
    if request.code == request::GET_ROUTEINFO_BY_TOPIC
        && let Some(caller) = guard.open_route(origin).filter(|_| signer.is_none())
    {
        return Ok(Source { connection: connection.clone(), caller });
    }
    let proves = |secret: &Secret| signer.as_ref().is_some_and(|signer| signer.proves(secret));
    let credentials = signer.as_ref().map(|signer| Credentials { access_key: signer.access_key, proves: &proves });
    match guard.authenticate(origin, credentials, format_args!("request {}", request.code)) {
        Ok(caller) => {
            connection.requests().set_untrusted(false);
            Ok(Source { connection: connection.clone(), caller })
        }
        // A node that is out of touch with its group may not know of the newest users.
        Err(_) if broker.is_some_and(|broker| !broker.is_ready()) => Err(Failure::Unknown),
        Err(denied) => Err(denied.into()),
    }
}

fn on_error(code: i32, language: Language) -> OnError {
    match code {
        request::CONSUMER_SEND_MSG_BACK if language == Language::Go => OnError::Ignores,
        request::CONSUMER_SEND_MSG_BACK
        | request::QUERY_CONSUMER_OFFSET
        | request::GET_CONSUMER_LIST_BY_GROUP
        | request::GET_MAX_OFFSET
        | request::GET_MIN_OFFSET
        | request::SEARCH_OFFSET_BY_TIMESTAMP
        | request::CHECK_CLIENT_CONFIG => OnError::GivesUp,
        _ => OnError::Retries,
    }
}

struct Log;

impl Hook for Log {
    fn after(&self, connection: &Connection, request: i32, response: &mut Frame, elapsed: Duration) {
        let (peer, code) = (connection.peer_addr(), response.code);
        match &response.remark {
            Some(remark) if code != response::SUCCESS => {
                tracing::debug!(%peer, request, code, remark, ?elapsed, "refused")
            }
            _ => tracing::trace!(%peer, request, code, ?elapsed, "answered"),
        }
    }
}

/// Marks a new connection as untrusted until one of its requests is authenticated.
pub(crate) struct Untrusted;

impl Observer for Untrusted {
    fn connected(&self, connection: &Connection) {
        connection.requests().set_untrusted(true);
    }
}
