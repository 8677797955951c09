//! The two shapes of handler, and what all of them share.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Credentials, Guard, Origin};
use ferrymq_model::signature::Secret;
use ferrymq_wire::{Answer, Connection, Frame, Hook, Language, Load, Reply, Route, Router, request, response};
use futures::FutureExt;

use crate::failure::{Failure, Reader, Result};

/// What a handler has left to do.
pub(crate) trait Pending: Future<Output = Result<Frame>> + Send + 'static {}

impl<F: Future<Output = Result<Frame>> + Send + 'static> Pending for F {}

/// Where a request has come from, and who has signed it.
pub(crate) struct Asker {
    pub connection: Connection,
    pub caller: Caller,
}

/// What the handlers of one port share.
pub(crate) trait Port: Send + Sync + 'static {
    fn guard(&self) -> &Guard;

    /// A node that is out of touch may not know of the newest users.
    fn is_ready(&self) -> bool;
}

pub(crate) enum Turn {
    Any,
    /// It only waits for a command that has been proposed, and those end in their order.
    OfTheLog,
}

/// No handler is called before its request is authenticated.
pub(crate) struct Handlers<E> {
    edge: Arc<E>,
    pub router: Router,
}

impl<E: Port> Handlers<E> {
    pub fn new(edge: &Arc<E>) -> Self {
        let mut router = Router::new();
        router.hook(Log);
        Self { edge: edge.clone(), router }
    }

    /// For a request that must take effect in its order of arrival, even if the connection closes next. The handler
    /// starts the work, and returns the wait for its end.
    pub fn ordered<F: Pending>(&mut self, code: i32, handler: fn(&Arc<E>, Asker, Frame) -> Result<F>) {
        self.add(code, move |edge, asker, request| Ok((handler(edge, asker, request)?, Turn::Any)));
    }

    pub fn plain<F: Pending>(&mut self, code: i32, handler: fn(Arc<E>, Asker, Frame) -> F) {
        self.add(code, move |edge, asker, request| Ok((handler(edge.clone(), asker, request), Turn::Any)));
    }

    /// For a request that may wait for messages.
    pub fn parked<F: Pending>(&mut self, code: i32, handler: fn(&Arc<E>, Asker, Frame) -> Result<F>) {
        let route = self.add(code, move |edge, asker, request| match request.body.is_empty() {
            true => Ok((handler(edge, asker, request)?, Turn::Any)),
            // It would hold its memory for as long as the request waits.
            false => Err(Failure::invalid(format_args!("request {code} takes no body"))),
        });
        route.load(Load::Parks);
    }

    /// As [`ordered`](Self::ordered), for a handler that says when each request is answered.
    pub fn add<F: Pending>(
        &mut self,
        code: i32,
        handler: impl Fn(&Arc<E>, Asker, Frame) -> Result<(F, Turn)> + Send + Sync + 'static,
    ) -> &mut Route {
        let edge = self.edge.clone();
        let route = self.router.handle(code, move |connection, request| {
            let reader = reader(code, request.language);
            let answer = move |ended: Result<Frame>| ended.map_or_else(|it| it.answer(reader), Answer::from);
            match authenticate(&*edge, connection, &request).and_then(|asker| handler(&edge, asker, request)) {
                Ok((pending, Turn::Any)) => Reply::later(pending.map(answer)),
                Ok((pending, Turn::OfTheLog)) => Reply::in_turn(pending.map(answer)),
                Err(failure) => Reply::now(failure.answer(reader)),
            }
        });
        let busy = Failure::Passing(format!("this connection has too many requests with code {code} in flight"));
        route.when_busy(busy.answer(reader(code, Language::Other)))
    }
}

fn authenticate(port: &impl Port, connection: &Connection, request: &Frame) -> Result<Asker> {
    let origin = Origin { address: connection.peer_addr(), is_encrypted: connection.is_encrypted() };
    if !port.guard().is_caught_up() {
        return Err(Failure::Unknown);
    }
    let signer = request.signer();
    if request.code == request::GET_ROUTEINFO_BY_TOPIC
        && let Some(caller) = port.guard().open_route(origin).filter(|_| signer.is_none())
    {
        return Ok(Asker { connection: connection.clone(), caller });
    }
    let proves = |secret: &Secret| signer.as_ref().is_some_and(|signer| signer.proves(secret));
    let credentials = signer.as_ref().map(|signer| Credentials { access_key: signer.access_key, proves: &proves });
    match port.guard().authenticate(origin, credentials, format_args!("request {}", request.code)) {
        Ok(caller) => {
            connection.requests().set_untrusted(false);
            Ok(Asker { connection: connection.clone(), caller })
        }
        Err(_) if !port.is_ready() => Err(Failure::Unknown),
        Err(denied) => Err(denied.into()),
    }
}

fn reader(code: i32, language: Language) -> Reader {
    match code {
        request::CONSUMER_SEND_MSG_BACK if language == Language::Go => Reader::Blind,
        request::CONSUMER_SEND_MSG_BACK
        | request::QUERY_CONSUMER_OFFSET
        | request::GET_CONSUMER_LIST_BY_GROUP
        | request::GET_MAX_OFFSET
        | request::GET_MIN_OFFSET
        | request::SEARCH_OFFSET_BY_TIMESTAMP
        | request::CHECK_CLIENT_CONFIG => Reader::Hasty,
        _ => Reader::Careful,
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
