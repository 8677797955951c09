//! The language of the scenario files. Its verbs are here, in [`commands`], [`consuming`], [`leases`], [`retention`], [`operator`]
//! and [`queries`].
//!
//! Positions are called `m1`, `m2` and so on, in the order in which sends return them.

mod args;
mod commands;
mod consuming;
mod leases;
mod operator;
mod output;
mod queries;
mod retention;

use ferrymq_model::{Position, Timestamp};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Queue, pb};

use self::args::Args;
use crate::replica::{Command, Replica};

pub struct Script {
    replica: Replica,
    now: Timestamp,
    /// The position of each message that was sent, with its due time if it is delayed.
    sent: Vec<(Position, Option<Timestamp>)>,
    receipts: Vec<pb::Receipt>,
    /// The first words of the effects to print.
    watched: Vec<String>,
    /// A duty that a leader has prepared, but that has not reached the log.
    held: Option<Command>,
}

impl Script {
    pub fn new() -> Self {
        Self {
            replica: Replica::new(),
            now: Timestamp(0),
            sent: Vec::new(),
            receipts: Vec::new(),
            watched: Vec::new(),
            held: None,
        }
    }

    pub fn run(&mut self, line: &str) -> Vec<String> {
        let (mut args, mut output) = (Args::new(line), Vec::new());
        match &*args.word() {
            "advance" => self.now = self.now.plus_millis(args::millis(&args.word())),
            "rewind" => self.now = Timestamp(self.now.0 - args::millis(&args.word())),
            "flush" => self.replica.flush(),
            "restart" => drop(self.replica.restart()),
            "level" => self.replica.level = args.word().parse().unwrap(),
            "watch" => self.watched = args.rest(),
            // hold COMMAND: prepares it now, for each later `land` to apply.
            "hold" => self.held = self.command(&args.word(), &mut args),
            "land" => output = self.apply(self.held.clone().expect("a held command")),
            verb => match self.command(verb, &mut args) {
                Some(command) => output = self.apply(command),
                None => output = self.query(verb, &mut args),
            },
        }
        args.finish();
        output
    }

    fn apply(&mut self, command: Command) -> Vec<String> {
        let (outcomes, effects) = self.replica.apply(self.now, std::slice::from_ref(&command));
        let [outcome] = &outcomes[..] else { panic!("one command gave {outcomes:?}") };
        if let Ok(Done::Sent(sent)) = outcome {
            for &position in &sent.positions {
                // Positions rise, so any other is the answer to a repeated send.
                if self.sent.last().is_none_or(|last| last.0 < position) {
                    self.sent.push((position, sent.due));
                }
            }
        }
        let lines = match (&command.kind, outcome) {
            (Kind::Lease(lease), Ok(Done::Leased(grants))) => self.note_grants(lease.of.as_ref().unwrap(), grants),
            _ => Vec::from_iter(self.outcome(outcome)),
        };
        let is_watched = |line: &String| self.watched.iter().any(|word| line.starts_with(word));
        let effects = effects.iter().map(|effect| self.effect(effect)).filter(is_watched);
        lines.into_iter().chain(effects.map(|line| format!("-> {line}"))).collect()
    }

    fn label(&self, position: Position) -> String {
        format!("m{}", 1 + self.sent.iter().position(|known| known.0 == position).expect("a send has returned it"))
    }

    fn labelled(&self, label: &str) -> (Position, Option<Timestamp>) {
        self.sent[label[1..].parse::<usize>().unwrap() - 1]
    }

    fn queue(&self, text: &str) -> Queue {
        let (topic, id) = args::topic_and_queue(text);
        self.replica.state().catalog().topic(&topic).unwrap().queue(id.unwrap())
    }
}
