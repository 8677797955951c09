//! Writes to standard output and standard error, asks questions and shows progress. Only [`write`] escapes nothing.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;

use super::escape;

/// The least time between two lines of progress, where there is no terminal on which one line can be redrawn.
const LINE_INTERVAL: Duration = Duration::from_secs(2);
const SPIN_INTERVAL: Duration = Duration::from_millis(100);

/// Prints a result and a line break. It is not an error if the reader has gone away.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    write(escape::lines(&format!("{text}\n")).as_bytes()).map(drop)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(escape::json(&serde_json::to_string_pretty(value)?))
}

/// Writes bytes to standard output as they are, and returns whether there is still a reader.
pub fn write(bytes: &[u8]) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("cannot print"),
    }
}

pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", escape::line(text));
}

pub fn confirm(question: &str, force: bool) -> anyhow::Result<()> {
    if force {
        return Ok(());
    }
    let question = escape::line(question);
    // A question that goes to a file would look like a hang.
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "nothing was changed: there is no terminal to confirm on, so pass --force to say yes to this: {question}"
    );
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// One line that says how far a long task has got. It is cleared on drop.
pub struct Progress {
    bar: ProgressBar,
    said: Mutex<(String, Instant)>,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, said: Mutex::new((String::new(), Instant::now())) }
    }

    /// Shows the text on a terminal, and nowhere else.
    pub fn show(&self, text: String) {
        let is_first = self.bar.message().is_empty();
        self.bar.set_message(escape::line(&text));
        if is_first && !self.bar.is_hidden() {
            self.bar.enable_steady_tick(SPIN_INTERVAL);
        }
    }

    /// Shows the text on a terminal, and otherwise prints it now and then, so that a script's log has it too.
    pub fn say(&self, text: String) {
        let mut said = self.said.lock();
        if self.bar.is_hidden() && said.0 != text && said.1.elapsed() >= LINE_INTERVAL {
            note(&text);
            *said = (text.clone(), Instant::now());
        }
        self.show(text);
    }

    pub fn count(&self, progress: ferrymq_raft::Progress) {
        self.say(format!("{} of {} {}", progress.done, progress.total, progress.step));
    }
}
