//! Measures acknowledged publishes to a three-replica JetStream stream: the yardstick for `ferrymq bench produce`.
//!
//! NATS gets its best case: a connection straight to the stream's leader, no headers, and coalesced writes.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use clap::Parser;
use ferrymq_tests::now_ms;
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{interval, sleep, timeout};

const STREAM: &str = "bench";
const REPLICAS: usize = 3;
const FORMATION_TIMEOUT: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const ACK_TIMEOUT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 64 * 1024;

#[derive(Parser)]
struct Args {
    /// The client addresses of all the servers.
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST:PORT")]
    servers: Vec<String>,
    /// Bytes in each message.
    #[arg(long)]
    size: usize,
    /// Publishes awaiting their acknowledgement at any time.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    in_flight: u32,
    /// How long to measure.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Seconds of load before measuring starts.
    #[arg(long, default_value_t = 1)]
    warmup: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut leader = connect_to_stream_leader(&args.servers).await?;
    println!("{}", measure(&mut leader, &args).await?);
    Ok(())
}

/// Keeps trying, because servers that have just started must first elect their leaders.
async fn connect_to_stream_leader(servers: &[String]) -> Result<Connection> {
    let deadline = Instant::now() + FORMATION_TIMEOUT;
    loop {
        let attempt = timeout(REQUEST_TIMEOUT, create_stream(servers)).await;
        match attempt.context("JetStream did not answer").flatten() {
            Ok(leader) => return Ok(leader),
            Err(error) if Instant::now() >= deadline => return Err(error.context("cannot create the stream")),
            Err(_) => sleep(TICK).await,
        }
    }
}

/// Creates the stream. It is safe to repeat, since creating a stream that exists with the same settings succeeds.
async fn create_stream(servers: &[String]) -> Result<Connection> {
    let mut connections = Vec::new();
    for address in servers {
        connections.push(Connection::open(address).await.with_context(|| format!("cannot connect to {address}"))?);
    }
    let settings = json!({ "name": STREAM, "subjects": [STREAM], "storage": "file", "num_replicas": REPLICAS });
    connections[0].request(&format!("$JS.API.STREAM.CREATE.{STREAM}"), settings.to_string().as_bytes()).await?;
    let info = connections[0].request(&format!("$JS.API.STREAM.INFO.{STREAM}"), b"").await?;

    let cluster = &info["cluster"];
    let followers = cluster["replicas"].as_array().into_iter().flatten();
    ensure!(followers.filter(|it| it["current"] == true).count() == REPLICAS - 1, "replicas are not ready: {cluster}");
    let leader = connections.into_iter().find(|it| cluster["leader"] == it.server_name);
    leader.with_context(|| format!("the stream's leader is not among --servers: {cluster}"))
}

async fn measure(connection: &mut Connection, args: &Args) -> Result<Value> {
    let body = vec![b'x'; args.size];
    let start = Instant::now() + Duration::from_secs(args.warmup.into());
    let started_unix_ms = now_ms() + 1000 * u64::from(args.warmup);
    let end = start + Duration::from_secs(args.seconds.into());
    let mut sent_at = BTreeMap::new();
    let mut latency_micros = Histogram::<u64>::new(3)?;
    let mut failed = 0;
    let mut tick = interval(TICK);

    loop {
        let now = Instant::now();
        while sent_at.len() < args.in_flight as usize {
            sent_at.insert(connection.publish(STREAM, &body)?, now);
        }
        tokio::select! {
            result = connection.transfer() => result?,
            _ = tick.tick() => {}
        }

        let now = Instant::now();
        if now >= end {
            break;
        }
        while let Some((id, reply)) = connection.next_reply()? {
            let Some(sent) = sent_at.remove(&id) else { continue };
            if !is_positive_ack(&reply) {
                failed += 1;
            } else if now >= start {
                latency_micros.record((now - sent).as_micros() as u64)?;
            }
        }
        while let Some(oldest) = sent_at.first_entry().filter(|oldest| now - *oldest.get() > ACK_TIMEOUT) {
            oldest.remove();
            failed += 1;
        }
    }

    ensure!(!latency_micros.is_empty(), "nothing was acknowledged; {failed} publishes failed");
    Ok(json!({
        "messages_per_second": latency_micros.len() as f64 / f64::from(args.seconds),
        "latency_ms": {
            "p50": latency_micros.value_at_quantile(0.5) as f64 / 1e3,
            "p99": latency_micros.value_at_quantile(0.99) as f64 / 1e3,
            "p999": latency_micros.value_at_quantile(0.999) as f64 / 1e3,
        },
        "started_unix_ms": started_unix_ms,
        "measured_seconds": args.seconds,
        "failed": failed,
    }))
}

/// A refusal starts with its "error" member. Parsing each reply in full would take processor time from the servers.
fn is_positive_ack(reply: &[u8]) -> bool {
    reply.starts_with(br#"{"stream":"#)
}

/// Enough of the NATS text protocol to publish and to match up the replies.
struct Connection {
    socket: TcpStream,
    server_name: String,
    inbox: String,
    last_id: u64,
    input: BytesMut,
    output: BytesMut,
}

impl Connection {
    async fn open(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let inbox = format!("_INBOX.{}", socket.local_addr()?.port());
        let output = format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox}.* 1\r\n").as_bytes().into();
        let mut this = Self { socket, server_name: String::new(), inbox, last_id: 0, input: BytesMut::new(), output };
        while this.server_name.is_empty() {
            this.transfer().await?;
            this.next_reply()?;
        }
        Ok(this)
    }

    async fn request(&mut self, subject: &str, body: &[u8]) -> Result<Value> {
        let request_id = self.publish(subject, body)?;
        loop {
            match self.next_reply()? {
                Some((id, reply)) if id == request_id => {
                    let reply: Value = serde_json::from_slice(&reply)?;
                    ensure!(reply["error"].is_null(), "{subject} was refused: {}", reply["error"]);
                    return Ok(reply);
                }
                Some(_) => {}
                None => self.transfer().await?,
            }
        }
    }

    /// Queues a message for [`Self::transfer`], and returns the id that its reply will carry.
    fn publish(&mut self, subject: &str, body: &[u8]) -> Result<u64> {
        self.last_id += 1;
        write!((&mut self.output).writer(), "PUB {subject} {}.{} {}\r\n", self.inbox, self.last_id, body.len())?;
        self.output.extend_from_slice(body);
        self.output.extend_from_slice(b"\r\n");
        Ok(self.last_id)
    }

    /// Moves some bytes in whichever direction is ready, so that a full socket never holds up replies.
    async fn transfer(&mut self) -> Result<()> {
        self.input.reserve(READ_BYTES);
        let (mut reader, mut writer) = self.socket.split();
        let moved = tokio::select! {
            read = reader.read_buf(&mut self.input) => read?,
            written = writer.write_buf(&mut self.output), if !self.output.is_empty() => written?,
        };
        ensure!(moved > 0, "the server closed the connection");
        Ok(())
    }

    /// Takes the next whole reply from what has been read, dealing with control lines on the way.
    fn next_reply(&mut self) -> Result<Option<(u64, Bytes)>> {
        while let Some(newline) = self.input.iter().position(|&byte| byte == b'\n') {
            let line = str::from_utf8(&self.input[..newline])?.trim_end();
            match line.split_once(' ').unwrap_or((line, "")) {
                ("MSG", fields) => {
                    let (id, size) = reply_id_and_size(fields).with_context(|| format!("cannot parse {line:?}"))?;
                    let frame_size = newline + 1 + size + 2;
                    if self.input.len() < frame_size {
                        break;
                    }
                    let frame = self.input.split_to(frame_size).freeze();
                    return Ok(Some((id, frame.slice(newline + 1..frame_size - 2))));
                }
                ("INFO", info) => {
                    let info: Value = serde_json::from_str(info)?;
                    self.server_name = info["server_name"].as_str().context("the server gave no name")?.to_owned();
                }
                ("PING", _) => self.output.extend_from_slice(b"PONG\r\n"),
                _ => bail!("the server said {line:?}"),
            }
            self.input.advance(newline + 1);
        }
        Ok(None)
    }
}

/// The subject, which ends in the id, comes first among a `MSG` line's fields, and the size last.
fn reply_id_and_size(fields: &str) -> Option<(u64, usize)> {
    let (subject, rest) = fields.split_once(' ')?;
    Some((subject.rsplit_once('.')?.1.parse().ok()?, rest.rsplit_once(' ')?.1.parse().ok()?))
}
