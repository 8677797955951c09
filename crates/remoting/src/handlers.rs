//! The two shapes of handler, and what all of them share.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_wire::{Answer, Connection, Frame, Hook, Language, Reply, Router, request, response};
use futures::FutureExt;

use crate::failure::{Failure, Reader, Result};

/// What a handler has left to do.
pub(crate) trait Pending: Future<Output = Result<Frame>> + Send + 'static {}

impl<F: Future<Output = Result<Frame>> + Send + 'static> Pending for F {}

pub(crate) enum Turn {
    Any,
    /// It only waits for a command that has been proposed, and those end in their order.
    OfTheLog,
}

/// `E` is what the handlers of one port share.
pub(crate) struct Handlers<E> {
    edge: Arc<E>,
    pub router: Router,
}

impl<E: Send + Sync + 'static> Handlers<E> {
    pub fn new(edge: &Arc<E>) -> Self {
        let mut router = Router::new();
        router.hook(Log);
        Self { edge: edge.clone(), router }
    }

    /// For a request that must take effect in its order of arrival, even if the connection closes next. The handler
    /// starts the work, and returns the wait for its end.
    pub fn ordered<F: Pending>(&mut self, code: i32, handler: fn(&Arc<E>, &Connection, Frame) -> Result<F>) {
        self.add(code, move |edge, connection, request| Ok((handler(edge, connection, request)?, Turn::Any)));
    }

    pub fn plain<F: Pending>(&mut self, code: i32, handler: fn(Arc<E>, Connection, Frame) -> F) {
        self.add(code, move |edge, connection, request| {
            Ok((handler(edge.clone(), connection.clone(), request), Turn::Any))
        });
    }

    /// As [`ordered`](Self::ordered), for a handler that says when each request is answered.
    pub fn add<F: Pending>(
        &mut self,
        code: i32,
        handler: impl Fn(&Arc<E>, &Connection, Frame) -> Result<(F, Turn)> + Send + Sync + 'static,
    ) {
        let edge = self.edge.clone();
        let route = self.router.handle(code, move |connection, request| {
            let reader = reader(code, request.language);
            let answer = move |ended: Result<Frame>| ended.map_or_else(|it| it.answer(reader), Answer::from);
            match handler(&edge, connection, request) {
                Ok((pending, Turn::Any)) => Reply::later(pending.map(answer)),
                Ok((pending, Turn::OfTheLog)) => Reply::in_turn(pending.map(answer)),
                Err(failure) => Reply::now(failure.answer(reader)),
            }
        });
        let busy = Failure::Passing(format!("this connection has too many requests with code {code} in flight"));
        route.when_busy(busy.answer(reader(code, Language::Other)));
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
