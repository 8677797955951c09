//! The task behind a connection.
//!
//! This one task reads, runs the handlers, polls their replies, writes and keeps time. So a request costs neither a
//! task nor a timer, and whatever became ready during one turn leaves in one write. While too much output is unwritten,
//! nothing is done that could produce more.

mod dispatch;
mod inbox;
mod intake;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use ferrymq_model::budget::Charge;
use ferrymq_net::AddressPair;
use ferrymq_net::flow::{Flow, Inflow, check_output_stall};
use ferrymq_net::tls::Stream;
use tokio::io::AsyncWrite;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use self::dispatch::{Cost, Dispatcher};
use self::inbox::Inbox;
use self::intake::{Intake, Next};
use crate::connection::after;
use crate::connection::outbox::{Batch, Outbox};
use crate::{CloseReason, Connection, ConnectionOptions, Flags, Frame, Router};

/// One turn does the work and one finds that there is no more. After that, other tasks get the thread.
const TURNS_PER_POLL: usize = 2;
/// The most frames that one turn handles in each direction. With longer turns, a client's whole window moves through
/// the node in one lump, and each stage waits idle for the one before.
const FRAMES_PER_TURN: usize = 64;
/// A connection that brings more frames in one read takes turns with the others when the node is overloaded.
const QUIET_FRAMES_MAX: usize = 3;
/// After this long without traffic a connection gives its buffers back.
const SHRINK_AFTER: Duration = Duration::from_secs(1);
/// How long a closing connection waits for the peer to take what was already queued.
const LINGER: Duration = Duration::from_secs(1);
/// A retiring connection that is silent for this long is taken to be unused.
const QUIET: Duration = Duration::from_millis(250);
/// This much leaves in one packet, so a reset right behind it does not cut it short.
const SHORT_BYTES_MAX: usize = 1200;
/// The most that a closing connection still reads. It is more than a kernel's receive buffer holds, but keeps a peer
/// that goes on sending from putting off the close.
const LAST_READ_BYTES_MAX: u64 = 32 << 20;

/// However little memory is free, a connection may have this much unwritten.
const UNWRITTEN_BYTES_MIN: usize = 4 << 10;

/// Whether a step got anything done, or why the connection is over.
type Step = Result<bool, CloseReason>;

pub struct Driver {
    stream: Stream,
    state: State,
}

struct State {
    connection: Connection,
    intake: Intake,
    dispatcher: Dispatcher,
    batch: Batch,
    /// How much of the batch, counted from its end, was responses when it was formed.
    batch_response_bytes: usize,
    /// The charge for all output that is unwritten.
    output: Charge,
    traffic_at: Instant,
    /// When the batch was formed or last advanced.
    written_at: Instant,
    is_shrunk: bool,
    timer: Pin<Box<Sleep>>,
}

/// This also runs if a handler panics or the runtime stops, so that no caller waits for ever.
impl Drop for State {
    fn drop(&mut self) {
        self.connection.close();
        self.connection.shared.outgoing.lock().requests = Outbox::default();
        self.connection.shared.finished.cancel();
    }
}

impl Driver {
    pub fn new(
        stream: Stream,
        addresses: AddressPair,
        router: Arc<Router>,
        options: ConnectionOptions,
        flow: &Flow,
    ) -> Self {
        let (connection, now) = (Connection::new(addresses, options, flow), Instant::now());
        let inbox = Inbox::new(connection.requests().clone(), options.request_bytes_max.max(1), now);
        let state = State {
            intake: Intake { inbox, inflow: Inflow::new(flow), waiting: None },
            dispatcher: Dispatcher::new(connection.clone(), router),
            output: connection.responses().take(0),
            connection,
            batch: Batch::default(),
            batch_response_bytes: 0,
            traffic_at: now,
            written_at: now,
            is_shrunk: true,
            timer: Box::pin(sleep_until(after(now, options.idle_timeout))),
        };
        Self { stream, state }
    }

    /// Has every request answered as busy, with this remark.
    pub fn refuse_all(&mut self, remark: Arc<str>) {
        self.state.dispatcher.refusal = Some(remark);
    }

    pub fn connection(&self) -> &Connection {
        &self.state.connection
    }

    /// Serves the connection to its end. `on_close` runs after the last call of a handler.
    pub async fn run(self, on_close: impl FnOnce(&Connection, &CloseReason)) {
        // The driver rations its own turns. Under tokio's budget, all but the first 128 of a thousand ready replies
        // would be polled in vain, again and again.
        unconstrained(self.serve(on_close)).await;
    }

    async fn serve(self, on_close: impl FnOnce(&Connection, &CloseReason)) {
        let Self { mut stream, mut state } = self;
        let reason = poll_fn(|context| state.poll(context, &mut stream)).await;
        // New calls are refused, but the pending ones stay: their responses may be among the bytes still unread.
        state.connection.shared.outgoing.lock().closing = true;
        let (id, peer) = (state.connection.id(), state.connection.peer_addr());
        match &reason {
            CloseReason::BadFrame(cause) => tracing::warn!(id, %peer, %cause, "closing a connection over a bad frame"),
            CloseReason::Stalled => tracing::warn!(id, %peer, %reason, "closing a connection"),
            reason => tracing::debug!(id, %peer, %reason, "connection closed"),
        }

        let is_reset = matches!(reason, CloseReason::Retired | CloseReason::Stalled);
        // A write can fail before the peer's last frames are read.
        state.intake.inbox.append(&stream.read_arrived(LAST_READ_BYTES_MAX));
        if let Some(socket) = stream.socket().filter(|_| is_reset) {
            _ = socket.set_zero_linger();
        }
        let stream = (!is_reset).then_some(stream);
        state.dispatch_last(&reason);
        state.intake.inbox.clear();
        state.connection.close();
        on_close(&state.connection, &reason);
        if let Some(mut stream) = stream {
            _ = timeout(LINGER, poll_fn(|context| state.poll_flush(context, &mut stream))).await;
        }
    }
}

impl State {
    fn poll(&mut self, context: &mut Context<'_>, stream: &mut Stream) -> Poll<CloseReason> {
        self.connection.shared.driver.register(context.waker());
        let may_receive = self.intake.inflow.has_turn(context);
        for _ in 0..TURNS_PER_POLL {
            match self.turn(context, stream, may_receive) {
                Ok(true) => {}
                Ok(false) => return Poll::Pending,
                Err(reason) => return Poll::Ready(reason),
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    fn turn(&mut self, context: &mut Context<'_>, stream: &mut Stream, may_receive: bool) -> Step {
        if self.connection.is_closed() {
            return Err(CloseReason::ClosedByUs);
        }
        let now = Instant::now();
        let received = may_receive && self.receive(context, stream, now)?;
        let answered = self.answer(context, FRAMES_PER_TURN);
        let written = self.write(context, stream, now)?;
        self.output.resize(self.dispatcher.responses.len() + self.batch.len());
        let timer_fired = self.keep_time(context, now, written, stream.has_unsent())?;
        Ok(received || answered || written || timer_fired)
    }

    /// While this holds, nothing is done that could produce another response.
    fn is_backed_up(&self) -> bool {
        let unwritten = self.dispatcher.responses.len() + self.batch.len().min(self.batch_response_bytes);
        unwritten >= self.connection.shared.options.response_bytes_max.max(1)
            || (unwritten >= UNWRITTEN_BYTES_MIN && unwritten >= self.output.share().budget().free())
    }

    fn receive(&mut self, context: &mut Context<'_>, stream: &mut Stream, now: Instant) -> Step {
        let taken = self.dispatch_buffered(now)?;
        let is_overdue = self.connection.shared.retires_by.get().is_some_and(|&at| at <= now);
        if taken == FRAMES_PER_TURN || self.intake.waiting.is_some() || self.is_backed_up() || is_overdue {
            self.intake.inflow.end_arrival();
            return Ok(taken > 0);
        }
        if !self.intake.read(context, stream, &mut self.dispatcher, now)? {
            return Ok(taken > 0);
        }
        self.connection.shared.is_encrypted.store(stream.is_encrypted(), Ordering::Relaxed);
        self.note_traffic(now);
        if self.dispatch_buffered(now)? > QUIET_FRAMES_MAX {
            self.intake.inflow.note_burst();
        }
        Ok(true)
    }

    /// Returns how many frames it has disposed of.
    fn dispatch_buffered(&mut self, now: Instant) -> Result<usize, CloseReason> {
        let mut taken = 0;
        while taken < FRAMES_PER_TURN && !self.is_backed_up() {
            match self.intake.next(&mut self.dispatcher, now)? {
                Next::Response(response) => self.complete(response),
                Next::Request(request, cost) => self.dispatcher.dispatch(request, cost, now),
                Next::Refused => {}
                Next::Nothing => break,
            }
            taken += 1;
        }
        Ok(taken)
    }

    fn complete(&self, response: Frame) {
        self.connection.shared.outgoing.lock().calls.complete(response);
    }

    fn answer(&mut self, context: &mut Context<'_>, count_max: usize) -> bool {
        let mut count = 0;
        while count < count_max && !self.is_backed_up() && self.dispatcher.answer_next(context) {
            count += 1;
        }
        count > 0
    }

    fn write(&mut self, context: &mut Context<'_>, stream: &mut Stream, now: Instant) -> Step {
        if self.batch.len() == 0 {
            self.written_at = now;
            if !self.form_batch() {
                let flushed = Pin::new(stream).poll_flush(context);
                return if matches!(flushed, Poll::Ready(Err(_))) { Err(CloseReason::PeerClosed) } else { Ok(false) };
            }
        }
        match self.batch.poll_write(context, stream) {
            Poll::Pending => Ok(false),
            Poll::Ready(Err(_)) => Err(CloseReason::PeerClosed),
            Poll::Ready(Ok(())) => {
                self.written_at = now;
                self.note_traffic(now);
                Ok(true)
            }
        }
    }

    /// Fills the empty batch, and says whether there is anything to write.
    fn form_batch(&mut self) -> bool {
        self.batch.append(&mut self.connection.shared.outgoing.lock().requests);
        self.batch_response_bytes = self.dispatcher.responses.len();
        self.batch.append(&mut self.dispatcher.responses);
        self.batch.len() > 0
    }

    fn note_traffic(&mut self, now: Instant) {
        self.traffic_at = now;
        self.is_shrunk = false;
    }

    /// Acts on every deadline that has passed, and sets the one timer to the next.
    fn keep_time(&mut self, context: &mut Context<'_>, now: Instant, has_written: bool, has_unsent: bool) -> Step {
        // A peer that sends but never reads must not stay for ever.
        let quiet_since = if self.batch.len() > 0 { self.written_at } else { self.traffic_at };
        let mut wake_at = after(quiet_since, self.connection.shared.options.idle_timeout);
        if wake_at <= now {
            return Err(CloseReason::Idle);
        }
        if self.batch.len() >= UNWRITTEN_BYTES_MIN && !has_written {
            let check_at = check_output_stall(self.output.share().budget(), self.written_at, now);
            wake_at = wake_at.min(check_at.map_err(|_| CloseReason::Stalled)?);
        }
        let check_at = self.intake.inflow.next_check(self.dispatcher.is_holding(), now);
        wake_at = wake_at.min(check_at.map_err(|_| CloseReason::Stalled)?.unwrap_or(wake_at));
        match self.retirement(has_written).filter(|_| !has_unsent) {
            Some(at) if at <= now => return Err(CloseReason::Retired),
            Some(at) => wake_at = wake_at.min(at),
            None => {}
        }
        if !self.is_shrunk {
            match self.traffic_at + SHRINK_AFTER {
                shrink_at if shrink_at <= now => self.shrink(),
                shrink_at => wake_at = wake_at.min(shrink_at),
            }
        }
        if let Some(sweep_at) = self.connection.shared.outgoing.lock().calls.sweep(now) {
            wake_at = wake_at.min(sweep_at);
        }
        // Traffic moves deadlines later all the time. Firing early now and then is cheaper than following them.
        if self.timer.is_elapsed() || wake_at < self.timer.deadline() {
            self.timer.as_mut().reset(wake_at);
        }
        Ok(self.timer.as_mut().poll(context).is_ready())
    }

    /// When a retiring connection is reset, unless something happens before.
    fn retirement(&self, has_written: bool) -> Option<Instant> {
        let shared = &self.connection.shared;
        let latest = *shared.retires_by.get()?;
        if !self.dispatcher.is_idle() || self.batch.len() > 0 || self.intake.waiting.is_some() {
            return None;
        }
        let has_answered = has_written && (1..=SHORT_BYTES_MAX).contains(&self.batch_response_bytes);
        let quiet = if has_answered && !shared.is_spared.load(Ordering::Relaxed) { Duration::ZERO } else { QUIET };
        Some(if self.intake.inbox.is_empty() { latest.min(self.traffic_at + quiet) } else { latest })
    }

    fn shrink(&mut self) {
        self.is_shrunk = true;
        if self.intake.waiting.is_none() {
            self.intake.inbox.shrink();
        }
        self.batch.shrink();
        self.dispatcher.shrink();
        let mut outgoing = self.connection.shared.outgoing.lock();
        outgoing.requests.shrink();
        outgoing.calls.shrink();
    }

    /// Hands the remaining requests to their handlers. Replies that are ready are answered, and the others dropped.
    /// After a retirement only one-way requests are wanted, since the peer repeats the others elsewhere.
    /// Sends are dropped too if they were being held back, or if this side closes, since they would pass the budget.
    fn dispatch_last(&mut self, reason: &CloseReason) {
        let is_retired = *reason == CloseReason::Retired;
        let sheds = *reason != CloseReason::PeerClosed || self.intake.inflow.is_under_pressure();
        let mut context = Context::from_waker(Waker::noop());
        let now = Instant::now();
        loop {
            self.answer(&mut context, usize::MAX);
            self.dispatcher.abandon();
            let Ok(Some(mut request)) = self.intake.next_frame() else { return };
            if request.flags.is_response() {
                self.complete(request);
                continue;
            }
            if (is_retired && !request.flags.is_oneway()) || (sheds && self.dispatcher.may_shed(&request)) {
                continue;
            }
            if self.is_backed_up() {
                // There is no room for its response.
                request.flags = Flags::ONEWAY;
            }
            self.dispatcher.dispatch(request, Cost::default(), now);
        }
    }

    fn poll_flush(&mut self, context: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        while self.batch.len() > 0 || self.form_batch() {
            ready!(self.batch.poll_write(context, stream))?;
        }
        Pin::new(stream).poll_flush(context)
    }
}
