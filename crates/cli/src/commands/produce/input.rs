//! Turns standard input into batches of messages.
//!
//! A batch holds whatever has arrived, and waits for no more. Reading ahead is bounded, and ends at the first bad line.

use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use encoding_rs::{Encoding, UTF_8};
use ferrymq_broker::PAGE_MESSAGES_MAX;
use ferrymq_model::limits::{self, BODY_LEN_MAX, INFLATED_LEN_MAX};
use ferrymq_node::text;
use ferrymq_proto::admin as pb;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::json_line;
use crate::output::note;

/// A batch ends with the message that takes it past this, so it stays well within one request.
const BATCH_LEN: usize = 1 << 20;
/// The most bytes of messages that are read ahead.
const AHEAD_LEN_MAX: usize = 8 << 20;
/// The longest line. JSON may take six characters for one byte of a body.
const LINE_LEN_MAX: usize = 7 * INFLATED_LEN_MAX;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Input {
    /// Each line is a body, in UTF-8 or UTF-16
    Text,
    /// Each line is an object with body or body_base64, and any of tag, key, keys, properties, delay, message_group, flag
    Json,
    /// Each line is a body, in any encoding
    Bytes,
}

pub struct Line {
    pub number: u64,
    pub draft: pb::Draft,
    _permit: OwnedSemaphorePermit,
}

enum Read {
    Line(Line),
    /// The end of the input, with the number of empty lines that were skipped.
    End(anyhow::Result<u64>),
}

pub struct Batches {
    read: mpsc::Receiver<Read>,
    end: Option<anyhow::Result<u64>>,
}

impl Batches {
    /// Starts to read. Without an `input`, the first line decides the form. Every message starts as `template`.
    pub fn from_stdin(input: Option<Input>, template: pb::Draft) -> anyhow::Result<Self> {
        let ((sender, read), runtime) = (mpsc::channel(2 * PAGE_MESSAGES_MAX), Handle::current());
        let permits = Arc::new(Semaphore::new(AHEAD_LEN_MAX));
        // A thread of the runtime would hold up the exit while it waits for a line.
        let reader = std::thread::Builder::new().spawn(move || {
            let end = read_all(input, &template, |number, draft| {
                let len = draft.encoded_len().min(AHEAD_LEN_MAX) as u32;
                let _permit = runtime.block_on(permits.clone().acquire_many_owned(len))?;
                sender.blocking_send(Read::Line(Line { number, draft, _permit })).ok().context("the command has ended")
            });
            _ = sender.blocking_send(Read::End(end));
        });
        reader.context("cannot start to read standard input")?;
        Ok(Self { read, end: None })
    }

    /// Waits for at least one line. The batch is empty at the end of the input, and at a bad line.
    pub async fn next_batch(&mut self) -> Vec<Line> {
        let (mut batch, mut len) = (Vec::new(), 0);
        while self.end.is_none() && batch.len() < PAGE_MESSAGES_MAX && len < BATCH_LEN {
            match if batch.is_empty() { self.read.recv().await } else { self.read.try_recv().ok() } {
                Some(Read::Line(line)) => {
                    len += line.draft.encoded_len();
                    batch.push(line);
                }
                Some(Read::End(end)) => self.end = Some(end),
                None => break,
            }
        }
        batch
    }

    /// Returns the number of empty lines, or what was wrong with the last line.
    pub fn end(self) -> anyhow::Result<u64> {
        self.end.context("standard input was not read to its end")?
    }
}

fn read_all(
    mut input: Option<Input>,
    template: &pb::Draft,
    mut pass: impl FnMut(u64, pb::Draft) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    // A terminal sends no byte order mark, and looking for one would hold back a first line of one character.
    let mut stdin = io::stdin().lock();
    let is_utf16 = Encoding::for_bom(stdin.fill_buf()?).is_some_and(|(encoding, _)| encoding != UTF_8);
    let stdin: Box<dyn BufRead> = if stdin.is_terminal() { Box::new(stdin) } else { Box::new(text::decode(stdin)) };
    let mut empty = 0;
    for (number, line) in (1..).zip(text::lines(stdin, LINE_LEN_MAX)) {
        let line = line?;
        // The decoder marks what is broken, and a body that it has altered must not be stored.
        let is_broken = is_utf16 && String::from_utf8_lossy(&line).contains(char::REPLACEMENT_CHARACTER);
        ensure!(!is_broken, "line {number} is not valid UTF-16; save the text as UTF-8");
        if line.is_empty() || input != Some(Input::Bytes) && line.trim_ascii().is_empty() {
            empty += 1;
            continue;
        }
        let input = *input.get_or_insert_with(|| guess(&line));
        pass(number, parse_line(input, line, template.clone()).with_context(|| format!("line {number}"))?)?;
    }
    Ok(if input == Some(Input::Json) { 0 } else { empty })
}

/// Chooses JSON only for the output of `consume --json`, since an application's own body may look like a JSON message.
fn guess(first_line: &[u8]) -> Input {
    if json_line::is_from_consume(first_line) {
        return Input::Json;
    }
    if json_line::is_message(first_line) {
        note("warning: each whole line becomes a body; pass --json to read its keys, or --input text to keep this");
    }
    Input::Text
}

fn parse_line(input: Input, line: Vec<u8>, template: pb::Draft) -> anyhow::Result<pb::Draft> {
    // Otherwise a file whose lines end in CR alone would be one message.
    ensure!(
        input == Input::Bytes || !line.trim_ascii_end().contains(&b'\r'),
        "it holds a CR without an LF; end the lines with LF or CRLF, or pass --input bytes to store it as it is"
    );
    // A zero is most likely half of a character in UTF-16.
    let text = str::from_utf8(&line).ok().filter(|text| !text.contains('\0'));
    let draft = match input {
        Input::Json => json_line::read(text.context("it is not UTF-8 text; save the input as UTF-8")?, template)?,
        Input::Text | Input::Bytes => {
            ensure!(
                text.is_some() || input == Input::Bytes,
                "it is not UTF-8 text; save the input as UTF-8, or pass --input bytes to store it as it is"
            );
            pb::Draft { body: line.into(), ..template }
        }
    };
    limits::check("the body's length in bytes", draft.body.len(), BODY_LEN_MAX)?;
    limits::check("the message's length in bytes", draft.encoded_len(), BODY_LEN_MAX + BATCH_LEN)?;
    Ok(draft)
}
