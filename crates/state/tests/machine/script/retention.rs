//! The verbs of retention.

use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Lag, Sweeper, pb};

use super::Script;
use super::args::Args;
use super::output::joined;
use crate::replica::Command;

const IDLE_MAX_MILLIS: u64 = 3_600_000;

impl Script {
    pub(super) fn retention_command(&self, verb: &str, args: &mut Args<'_>) -> Option<Command> {
        Some(match verb {
            // trim [through=MESSAGE] [steps=N] [kept-before=TIME]
            "trim" => {
                let (floor, steps_max) = (self.floor(args), args.get("steps").unwrap_or(u32::MAX));
                Kind::Trim(pb::Trim { floor, steps_max, kept_before_millis: args.millis("kept-before").unwrap_or(0) })
                    .into()
            }
            // carry [through=MESSAGE]
            "carry" => self.replica.carry(&self.replica.pending_bodies(self.floor(args))),
            // keep [through=MESSAGE]
            "keep" => self.replica.keep(self.replica.wanted(self.floor(args))),
            // abandon [through=MESSAGE]
            "abandon" => {
                let bodies = self.replica.pending_bodies(self.floor(args)).iter().map(|body| body.carry(0)).collect();
                Kind::AbandonBodies(pb::AbandonBodies { bodies }).into()
            }
            "note-broadcasts" => Kind::NoteBroadcasts(
                self.replica.state().broadcast_changes(self.now, true).unwrap().unwrap_or_default(),
            )
            .into(),
            "retime" => Kind::Retime(pb::Retime {}).into(),
            "sweep" => Kind::Sweep(self.litter().unwrap_or_default()).into(),
            _ => return None,
        })
    }

    pub(super) fn retention_query(&self, verb: &str, args: &mut Args<'_>) -> Vec<String> {
        let state = self.replica.state();
        match verb {
            "bounds" => {
                let bounds = state.bounds(self.queue(&args.word())).unwrap();
                vec![format!("{}..{}", bounds.start, bounds.end)]
            }
            "bodies" => {
                let bodies = self.replica.pending_bodies(self.floor(args));
                vec![joined(bodies.iter().map(|body| self.replica.text(body.location)))]
            }
            "wanted" => {
                let wanted = self.replica.wanted(self.floor(args)).into_iter();
                wanted.map(|it| format!("{}: {:?}", self.replica.text(it.record.location.unwrap()), it.want)).collect()
            }
            "lost" => vec![state.lost().0.to_string()],
            "pending" => {
                let pb::Tally { timers, halves, len } = state.pending();
                vec![format!("timers={timers} halves={halves} bytes={len}")]
            }
            "timer-counts" => {
                let [set, ended] = state.timer_counts();
                vec![format!("set={set} ended={ended}")]
            }
            "messages" => {
                let summary = state.summary().unwrap();
                vec![format!("retained={} expired={}", summary.retained, summary.expired)]
            }
            "lags" => {
                let lines =
                    state.lags().unwrap().into_iter().map(|Lag { consumer_group, topic, unconsumed, missed }| {
                        format!("{consumer_group} on {topic}: unconsumed={unconsumed} missed={missed}")
                    });
                lines.collect()
            }
            "committing" => vec![state.is_committing(self.labelled(&args.word()).0).unwrap().to_string()],
            "news" => {
                vec![state.has_new_messages(&mut (state.floor()..self.replica.end()), usize::MAX).unwrap().to_string()]
            }
            "litter" => vec![self.litter().is_some().to_string()],
            // keys LETTERS: how many each of these tables has.
            "keys" => {
                let tables = self.replica.tables();
                vec![joined(args.word().chars().map(|it| format!("{it}={}", tables.get(&it).unwrap_or(&0))))]
            }
            _ => panic!("{verb} is not a verb"),
        }
    }

    /// Returns the floor just above the entry in which a message was sent, or else above all entries.
    fn floor(&self, args: &mut Args<'_>) -> u64 {
        args.get::<String>("through").map_or(self.replica.end(), |label| self.labelled(&label).0.index() + 1)
    }

    fn litter(&self) -> Option<pb::Sweep> {
        Sweeper::default().look(self.replica.state(), self.now, IDLE_MAX_MILLIS).unwrap()
    }
}
