//! The task behind a connection.

use std::future::poll_fn;
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use ferrymq_listener::Ends;
use tokio::net::TcpStream;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::dispatch::Dispatcher;
use super::inbox::{Charges, Inbox};
use super::outbox::{Batch, Outbox};
use super::{CloseReason, Connection, ConnectionOptions, after};
use crate::{DecodeError, Flags, Frame, Router};

/// One turn to do the work and one to find that there is no more; after that, other tasks get the thread.
const TURNS_PER_POLL: usize = 2;
/// In each direction. With longer turns, a client's whole window moves through the node in one lump, and each stage
/// waits idle for the one before.
const FRAMES_PER_TURN: usize = 64;
/// After this long without traffic a connection gives its buffers back.
const SHRINK_AFTER: Duration = Duration::from_secs(1);
/// How long a closing connection waits for the peer to take what was already queued.
const LINGER: Duration = Duration::from_secs(1);
/// A retiring connection that is silent for this long is taken to be unused.
const QUIET: Duration = Duration::from_millis(250);
/// This much leaves in one packet, so a reset right behind it does not cut it short.
const SHORT_BYTES_MAX: usize = 1200;
/// More than a kernel's receive buffer holds, but a peer that keeps sending cannot put off the close.
const LAST_READ_BYTES_MAX: u64 = 32 << 20;

/// Whether a step got anything done, or why the connection is over.
type Step = Result<bool, CloseReason>;

pub struct Driver {
    stream: TcpStream,
    state: State,
}

struct State {
    connection: Connection,
    options: ConnectionOptions,
    inbox: Inbox,
    /// A request that has to wait for room under its code's limit. Nothing is read meanwhile.
    waiting: Option<Frame>,
    dispatcher: Dispatcher,
    batch: Batch,
    /// How much of the batch, counted from its end, was responses when it was formed.
    batch_response_bytes: usize,
    traffic_at: Instant,
    /// When the batch was formed or last advanced.
    written_at: Instant,
    is_shrunk: bool,
    timer: Pin<Box<Sleep>>,
}

/// Also runs if a handler panics or the runtime stops, so that no caller waits for ever.
impl Drop for State {
    fn drop(&mut self) {
        self.connection.close();
        self.connection.shared.outgoing.lock().requests = Outbox::default();
        self.connection.shared.finished.cancel();
    }
}

impl Driver {
    pub fn new(stream: TcpStream, ends: Ends, router: Arc<Router>, options: ConnectionOptions) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let connection = Connection::new(ends, options);
        let now = Instant::now();
        let state = State {
            dispatcher: Dispatcher::new(connection.clone(), router),
            connection,
            options,
            inbox: Inbox::new(now),
            waiting: None,
            batch: Batch::default(),
            batch_response_bytes: 0,
            traffic_at: now,
            written_at: now,
            is_shrunk: true,
            timer: Box::pin(sleep_until(after(now, options.idle_timeout))),
        };
        Ok(Self { stream, state })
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
        // No new calls, but the pending ones stay: their responses may be among the bytes still unread.
        state.connection.shared.outgoing.lock().closing = true;
        let (id, peer) = (state.connection.id(), state.connection.peer_addr());
        match &reason {
            CloseReason::BadFrame(cause) => tracing::warn!(id, %peer, %cause, "closing a connection over a bad frame"),
            reason => tracing::debug!(id, %peer, %reason, "connection closed"),
        }

        let is_retired = reason == CloseReason::Retired;
        let stream = state.read_last(stream).ok().filter(|stream| !(is_retired && stream.set_zero_linger().is_ok()));
        state.dispatch_last(is_retired);
        state.connection.close();
        on_close(&state.connection, &reason);
        if let Some(mut stream) = stream {
            _ = timeout(LINGER, poll_fn(|context| state.poll_flush(context, &mut stream))).await;
        }
    }
}

impl State {
    fn poll(&mut self, context: &mut Context<'_>, stream: &mut TcpStream) -> Poll<CloseReason> {
        self.connection.shared.driver.register(context.waker());
        for _ in 0..TURNS_PER_POLL {
            match self.turn(context, stream) {
                Ok(true) => {}
                Ok(false) => return Poll::Pending,
                Err(reason) => return Poll::Ready(reason),
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    fn turn(&mut self, context: &mut Context<'_>, stream: &mut TcpStream) -> Step {
        if self.connection.is_closed() {
            return Err(CloseReason::ClosedByUs);
        }
        let now = Instant::now();
        let received = self.receive(context, stream, now)?;
        let answered = self.answer(context, FRAMES_PER_TURN);
        let written = self.write(context, stream, now)?;
        let timer_fired = self.keep_time(context, now, written)?;
        Ok(received || answered || written || timer_fired)
    }

    /// While this holds, nothing is done that could produce another response.
    fn is_backed_up(&self) -> bool {
        let unwritten = self.dispatcher.responses.len() + self.batch.len().min(self.batch_response_bytes);
        unwritten >= self.options.response_bytes_max.max(1)
    }

    fn receive(&mut self, context: &mut Context<'_>, stream: &mut TcpStream, now: Instant) -> Step {
        let taken = self.dispatch_buffered(now)?;
        let dispatched = taken > 0;
        let is_over_budget = self.inbox.charged_bytes() >= self.options.request_bytes_max.max(1);
        let is_overdue = self.connection.shared.retires_by.get().is_some_and(|&at| at <= now);
        if taken == FRAMES_PER_TURN || self.waiting.is_some() || self.is_backed_up() || is_over_budget || is_overdue {
            return Ok(dispatched);
        }
        match self.inbox.poll_read(context, stream, now) {
            Poll::Pending => Ok(dispatched),
            Poll::Ready(Ok(0) | Err(_)) => Err(CloseReason::PeerClosed),
            Poll::Ready(Ok(_)) => {
                self.note_traffic(now);
                self.dispatch_buffered(now)?;
                Ok(true)
            }
        }
    }

    /// Returns how many frames it has disposed of.
    fn dispatch_buffered(&mut self, now: Instant) -> Result<usize, CloseReason> {
        let mut taken = 0;
        while taken < FRAMES_PER_TURN
            && !self.is_backed_up()
            && let Some(frame) = self.next_frame()?
        {
            if frame.flags.is_response() {
                self.complete(frame);
            } else if self.dispatcher.must_wait(&frame) {
                self.waiting = Some(frame);
                break;
            } else {
                let charges = self.inbox.charge(&frame);
                self.dispatcher.dispatch(frame, charges, now);
            }
            taken += 1;
        }
        Ok(taken)
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, DecodeError> {
        self.waiting.take().map_or_else(|| self.inbox.next_frame(), |request| Ok(Some(request)))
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

    fn write(&mut self, context: &mut Context<'_>, stream: &mut TcpStream, now: Instant) -> Step {
        if self.batch.len() == 0 {
            self.written_at = now;
            if !self.form_batch() {
                return Ok(false);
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

    fn keep_time(&mut self, context: &mut Context<'_>, now: Instant, has_written: bool) -> Step {
        // A peer that sends but never reads must not stay for ever.
        let quiet_since = if self.batch.len() > 0 { self.written_at } else { self.traffic_at };
        let mut wake_at = after(quiet_since, self.options.idle_timeout);
        if wake_at <= now {
            return Err(CloseReason::Idle);
        }
        match self.retirement(has_written) {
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
        if !self.dispatcher.is_idle() || self.batch.len() > 0 || self.waiting.is_some() {
            return None;
        }
        let has_answered = has_written && (1..=SHORT_BYTES_MAX).contains(&self.batch_response_bytes);
        let quiet = if has_answered && !shared.is_spared.load(Ordering::Relaxed) { Duration::ZERO } else { QUIET };
        Some(if self.inbox.is_empty() { latest.min(self.traffic_at + quiet) } else { latest })
    }

    fn shrink(&mut self) {
        self.is_shrunk = true;
        self.inbox.shrink();
        self.batch.shrink();
        self.dispatcher.shrink();
        let mut outgoing = self.connection.shared.outgoing.lock();
        outgoing.requests.shrink();
        outgoing.calls.shrink();
    }

    /// Takes in what the kernel has received. A write can fail before the peer's last frames are read.
    fn read_last(&mut self, stream: TcpStream) -> io::Result<TcpStream> {
        // tokio would not read before its next poll of the socket has reported data.
        let stream = stream.into_std()?;
        let mut unread = Vec::new();
        // The socket does not block, and what was read before an error is kept.
        _ = (&stream).take(LAST_READ_BYTES_MAX).read_to_end(&mut unread);
        self.inbox.append(&unread);
        TcpStream::from_std(stream)
    }

    /// Hands the remaining requests to their handlers. Replies that are ready are answered, and the others dropped.
    /// After a retirement only one-way requests are wanted, since the peer repeats the others elsewhere.
    fn dispatch_last(&mut self, is_retired: bool) {
        let mut context = Context::from_waker(Waker::noop());
        let now = Instant::now();
        loop {
            self.answer(&mut context, usize::MAX);
            self.dispatcher.abandon();
            let Ok(Some(mut request)) = self.next_frame() else { return };
            if request.flags.is_response() {
                self.complete(request);
                continue;
            }
            if is_retired && !request.flags.is_oneway() {
                continue;
            }
            if self.is_backed_up() {
                // There is no room for its response.
                request.flags = Flags::ONEWAY;
            }
            self.dispatcher.dispatch(request, Charges::default(), now);
        }
    }

    fn poll_flush(&mut self, context: &mut Context<'_>, stream: &mut TcpStream) -> Poll<io::Result<()>> {
        while self.batch.len() > 0 || self.form_batch() {
            ready!(self.batch.poll_write(context, stream))?;
        }
        Poll::Ready(Ok(()))
    }
}
