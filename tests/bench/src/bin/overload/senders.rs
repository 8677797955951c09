//! Remoting senders that copy encoded frames, and never wait for an answer.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferrymq_net::tls::Stream;
use ferrymq_tests::Raw;
use ferrymq_wire::{Frame, HeaderFormat, response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::ledger::{BODY_BYTES, Ledger, Outcome, QUEUES};

/// So many sends go to one connection at a time, since a system call for each would take a core.
const BURST: u64 = 16;
const WRITE_FRAMES_MAX: u64 = 64;
const TICK: Duration = Duration::from_millis(2);
const READ_BYTES: usize = 4 << 10;
/// The offset of the opaque in a frame with a binary header.
const OPAQUE_AT: usize = 13;

pub struct Senders {
    backlogs: Vec<Rc<Backlog>>,
    offered: u64,
    ledger: Rc<Ledger>,
}

/// The sends that one connection has yet to write.
#[derive(Default)]
struct Backlog {
    count: Cell<u64>,
    grown: Notify,
}

impl Senders {
    pub fn start(streams: Vec<Stream>, topic: &str, ledger: &Rc<Ledger>) -> Self {
        let frame = |queue| encoded(Raw::send_request(topic, queue, vec![b'x'; BODY_BYTES]));
        let (frames, mut backlogs) = (Vec::from_iter((0..QUEUES).map(frame)), Vec::new());
        for (stream, frame) in streams.into_iter().zip(frames.into_iter().cycle()) {
            let (backlog, ledger) = (Rc::new(Backlog::default()), ledger.clone());
            backlogs.push(backlog.clone());
            spawn_local(async move {
                let (input, output) = tokio::io::split(stream);
                _ = tokio::join!(read_answers(input, &ledger), write_sends(output, &frame, &backlog, &ledger));
            });
        }
        Self { backlogs, offered: 0, ledger: ledger.clone() }
    }

    /// `due` says how many sends there should have been in all, by the time since this call.
    pub async fn offer(&mut self, end: Instant, due: impl Fn(Duration) -> u64) {
        let start = Instant::now();
        while Instant::now() < end {
            let due = due(start.elapsed());
            while self.offered + BURST <= due {
                let backlog = &self.backlogs[(self.offered / BURST) as usize % self.backlogs.len()];
                backlog.count.update(|count| count + BURST);
                backlog.grown.notify_one();
                self.offered += BURST;
                self.ledger.offer(BURST);
            }
            sleep(TICK).await;
        }
        self.backlogs.iter().for_each(|backlog| backlog.count.set(0));
    }
}

pub fn encoded(frame: Frame) -> Bytes {
    let mut out = BytesMut::new();
    frame.with_format(HeaderFormat::Binary).encode(&mut out).expect("it is within the limit");
    out.freeze()
}

pub fn set_opaque(frame: &mut [u8], number: u32) {
    frame[OPAQUE_AT..][..4].copy_from_slice(&number.to_be_bytes());
}

async fn write_sends(
    mut output: impl AsyncWrite + Unpin,
    frame: &[u8],
    backlog: &Backlog,
    ledger: &Ledger,
) -> io::Result<()> {
    loop {
        let count = backlog.count.get().min(WRITE_FRAMES_MAX);
        if count == 0 {
            backlog.grown.notified().await;
            continue;
        }
        backlog.count.update(|left| left - count);
        let mut frames = frame.repeat(count as usize);
        for frame in frames.chunks_mut(frame.len()) {
            let number = ledger.next_number();
            set_opaque(frame, number);
            *frame.last_chunk_mut().expect("it has a body") = number.to_be_bytes();
        }
        output.write_all(&frames).await?;
        output.flush().await?;
    }
}

/// Returns when the node has closed the connection.
pub async fn read_answers(mut input: impl AsyncRead + Unpin, ledger: &Ledger) {
    let mut buffer = BytesMut::with_capacity(READ_BYTES);
    while input.read_buf(&mut buffer).await.is_ok_and(|bytes| bytes > 0) {
        while let Some(answer) = Frame::decode(&mut buffer).expect("a node writes only frames") {
            let outcome = match answer.code {
                _ if !answer.flags.is_response() => continue,
                response::SUCCESS => Outcome::Acknowledged,
                response::SERVICE_NOT_AVAILABLE | response::SYSTEM_BUSY => Outcome::Busy,
                _ => Outcome::Unknown,
            };
            ledger.answer(answer.opaque as u32, outcome, answer.remark.as_deref().unwrap_or_default());
        }
        buffer.reserve(READ_BYTES / 2);
    }
    ledger.note_dropped();
}
