//! Takes a connection's requests from the hooks through the handler to the encoded response.
//!
//! Handlers are called in the order of arrival. A request's memory is charged until it is answered.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use ferrymq_model::budget::Charge;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;

use crate::connection::outbox::Outbox;
use crate::{Answer, Connection, Flags, Frame, HeaderFormat, Language, Load, Reply, Router, VERSION, response};

/// The memory that a request in flight takes beside its own bytes.
const REQUEST_COST: usize = 512;
/// Parked polls up to this size are bounded by count alone, so that they never use up the room of sends.
const PARKED_FREE_BYTES: usize = 4 << 10;

/// The memory that a request holds until it is answered.
#[derive(Default)]
pub struct Cost {
    pub bytes: usize,
    /// The charge for the read buffer that its body lies in.
    _buffer: Option<Arc<Charge>>,
}

/// What answering needs to know of a request.
#[derive(Clone, Copy)]
struct Ticket {
    code: i32,
    opaque: i32,
    flags: Flags,
    format: HeaderFormat,
    received_at: Instant,
}

impl Ticket {
    fn of(request: &Frame, received_at: Instant) -> Self {
        let Frame { code, opaque, flags, format, .. } = *request;
        Self { code, opaque, flags, format, received_at }
    }
}

struct InFlight {
    answer: BoxFuture<'static, Answer>,
    ticket: Ticket,
    route: usize,
    cost: Cost,
}

impl Future for InFlight {
    type Output = (Answer, Ticket, usize, usize);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(context).map(|answer| (answer, self.ticket, self.route, self.cost.bytes))
    }
}

pub struct Dispatcher {
    connection: Connection,
    router: Arc<Router>,
    in_flight: FuturesUnordered<InFlight>,
    in_turn: VecDeque<InFlight>,
    /// The number of unanswered requests of each route, indexed like the router's routes.
    in_flight_counts: Vec<usize>,
    /// The charge for the requests in flight, without their read buffers.
    charge: Charge,
    /// The remark with which every request is refused, on a connection that is over the limit.
    pub refusal: Option<Arc<str>>,
    pub responses: Outbox,
}

impl Dispatcher {
    pub fn new(connection: Connection, router: Arc<Router>) -> Self {
        let in_flight_counts = vec![0; router.routes.len()];
        let ((in_flight, in_turn, responses), charge) = (Default::default(), connection.requests().take(0));
        Self { connection, router, in_flight, in_turn, in_flight_counts, charge, refusal: None, responses }
    }

    /// `buffer` is the charge for the buffer that the request was read into, if that has one.
    pub fn cost(&self, request: &Frame, buffer: Option<&Arc<Charge>>) -> Cost {
        let buffer = buffer.filter(|_| !request.body.is_empty()).cloned();
        let header_bytes = request.fields.memory_bytes() + request.remark.as_ref().map_or(0, String::len);
        let bytes = REQUEST_COST + header_bytes + if buffer.is_none() { request.body.len() } else { 0 };
        let is_free = request.body.is_empty() && bytes <= PARKED_FREE_BYTES && self.load(request) == Load::Parks;
        Cost { bytes: if is_free { 0 } else { bytes }, _buffer: buffer }
    }

    /// Whether an answer will give memory back.
    pub fn is_holding(&self) -> bool {
        self.charge.amount() > 0
    }

    /// Whether the request may be refused for lack of room. A one-way request may not, since it could not be told.
    pub fn may_shed(&self, request: &Frame) -> bool {
        !request.flags.is_oneway() && self.load(request) == Load::Sheds
    }

    fn load(&self, request: &Frame) -> Load {
        self.router.search(request.code).map(|route| self.router.routes[route].load).unwrap_or_default()
    }

    /// Answers as the request's route does when it is busy, with this remark. The handler never sees it.
    pub fn refuse(&mut self, request: &Frame, code: Option<i32>, remark: impl ToString, received_at: Instant) {
        let busy = self.router.search(request.code).map(|route| &self.router.routes[route].busy);
        let answer = match busy {
            Ok(Answer::Close) => Answer::Close,
            Ok(Answer::Respond(busy)) => Frame::error(code.unwrap_or(busy.code), remark.to_string()).into(),
            Err(_) => Frame::error(code.unwrap_or(response::SYSTEM_BUSY), remark.to_string()).into(),
        };
        self.answer(Ticket::of(request, received_at), answer);
    }

    /// Whether `request` is one-way and over its code's limit: refusing it would lose it without a trace.
    pub fn must_wait(&self, request: &Frame) -> bool {
        request.flags.is_oneway() && self.router.search(request.code).is_ok_and(|route| self.is_full(route))
    }

    pub fn dispatch(&mut self, request: Frame, cost: Cost, received_at: Instant) {
        if let Some(refusal) = self.refusal.clone() {
            return self.refuse(&request, None, refusal, received_at);
        }
        let ticket @ Ticket { code, format, .. } = Ticket::of(&request, received_at);
        self.connection.shared.peer_uses_binary.store(format == HeaderFormat::Binary, Ordering::Relaxed);

        for hook in &self.router.hooks {
            if let Err(refusal) = hook.before(&self.connection, &request) {
                return self.answer(ticket, refusal.into());
            }
        }
        let Ok(route) = self.router.search(code) else {
            let remark = format_args!("request code {code} is not supported");
            return self.answer(ticket, Frame::error(response::REQUEST_CODE_NOT_SUPPORTED, remark).into());
        };
        if self.is_full(route) {
            return self.answer(ticket, self.router.routes[route].busy.clone());
        }
        match (self.router.routes[route].handler)(&self.connection, request) {
            Reply::Now(answer) => self.answer(ticket, answer),
            Reply::Later(answer) => {
                self.count_in(route, &cost);
                self.in_flight.push(InFlight { answer, ticket, route, cost });
            }
            Reply::InTurn(mut answer) => match (&mut answer).now_or_never() {
                Some(answer) => self.answer(ticket, answer),
                None => {
                    self.count_in(route, &cost);
                    self.in_turn.push_back(InFlight { answer, ticket, route, cost });
                }
            },
        }
    }

    /// Answers a ready request of each kind, so that neither starves the other, and says whether there was any.
    pub fn answer_next(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_answered = false;
        if let Some(Poll::Ready(ready)) = self.in_turn.front_mut().map(|first| first.poll_unpin(context)) {
            self.in_turn.pop_front();
            self.finish(ready);
            has_answered = true;
        }
        if !self.in_flight.is_empty()
            && let Poll::Ready(Some(ready)) = self.in_flight.poll_next_unpin(context)
        {
            self.finish(ready);
            has_answered = true;
        }
        has_answered
    }

    /// Whether every request has been answered, and the responses have been taken.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.in_turn.is_empty() && self.responses.len() == 0
    }

    /// Drops the replies that are still pending.
    pub fn abandon(&mut self) {
        self.in_flight.clear();
        self.in_turn.clear();
        self.in_flight_counts.fill(0);
        self.charge.resize(0);
    }

    pub fn shrink(&mut self) {
        self.in_turn.shrink_to_fit();
        self.responses.shrink();
    }

    fn is_full(&self, route: usize) -> bool {
        self.in_flight_counts[route] >= self.router.routes[route].in_flight_max
    }

    fn count_in(&mut self, route: usize, cost: &Cost) {
        self.in_flight_counts[route] += 1;
        self.charge.resize(self.charge.amount() + cost.bytes);
    }

    fn finish(&mut self, (answer, ticket, route, bytes): (Answer, Ticket, usize, usize)) {
        self.charge.resize(self.charge.amount() - bytes);
        self.in_flight_counts[route] -= 1;
        self.answer(ticket, answer);
    }

    fn answer(&mut self, ticket: Ticket, answer: Answer) {
        let Answer::Respond(mut response) = answer else { return self.connection.close() };
        for hook in &self.router.hooks {
            hook.after(&self.connection, ticket.code, &mut response, ticket.received_at.elapsed());
        }
        if ticket.flags.is_oneway() {
            return;
        }
        let addressed = |response| Frame {
            opaque: ticket.opaque,
            flags: Flags::RESPONSE,
            format: ticket.format,
            language: Language::Java,
            version: VERSION,
            ..response
        };
        if let Err(error) = self.responses.push(&addressed(response)) {
            tracing::error!(peer = %self.connection.peer_addr(), code = ticket.code, %error, "cannot send a response");
            let substitute = Frame::error(response::SYSTEM_ERROR, format_args!("cannot send the response: {error}"));
            self.responses.push(&addressed(substitute)).expect("one short remark fits in a frame");
        }
    }
}
