//! The verbs behind the admin API.

use std::ops::ControlFlow;

use ferrymq_model::{QueueOffset, Timestamp, digest, names};
use ferrymq_state::{DeliveryStatus, PendingStatus, Placement, Queue};

use super::Script;
use super::args::Args;
use super::output::{joined, optional, time};
use crate::replica::Command;

impl Script {
    /// redrive GROUP OFFSET... to=TOPIC,...: each letter goes to the next of the topics, in turn.
    pub(super) fn redrive(&self, args: &mut Args<'_>) -> Command {
        let (queue, topics) = (self.dead_letter_queue(args), args.list("to"));
        let slots = self.replica.slots(queue);
        let letters = args.rest().into_iter().zip(topics.into_iter().cycle()).map(|(offset, topic)| {
            let offset = offset.parse().unwrap();
            let slot = slots.iter().find(|slot| slot.placement.offset == Some(QueueOffset(offset)));
            (offset, topic, slot.map_or("stray", |slot| self.replica.text(slot.placement.location)).to_owned())
        });
        Command::redrive(queue, letters)
    }

    pub(super) fn operator_query(&self, verb: &str, args: &mut Args<'_>) -> Option<Vec<String>> {
        let state = self.replica.state();
        Some(match verb {
            // dead GROUP
            "dead" => {
                let ranges = state.dead_letters(self.dead_letter_queue(args)).unwrap();
                vec![joined(ranges.iter().map(|range| format!("{}..{}", range.start, range.end)))]
            }
            // trace KEY [reads=N]: in all topics.
            "trace" => {
                let topics = Vec::from_iter(state.catalog().topics().map(|(_, topic)| topic.id));
                let (digests, reads_max) = ([digest::short(&args.word())], args.get("reads").unwrap_or(usize::MAX));
                let mut lines = Vec::new();
                let visit = |position| {
                    lines.push(self.describe_copy(&state.placement(position).unwrap().unwrap()));
                    ControlFlow::Continue(())
                };
                let cut_at = state.find_digests(&topics, &digests, reads_max, visit).unwrap().break_value().flatten();
                lines.extend(cut_at.map(|at| format!("cut at {}", time(at))));
                lines
            }
            "outlasting" => {
                let placements = state.pending_below_floor().map(|it| state.placement(it.unwrap()).unwrap().unwrap());
                placements.map(|placement| self.describe_copy(&placement)).collect()
            }
            // standing GROUP MESSAGE...
            "standing" => {
                let group = args.word();
                let placements = args.rest().into_iter().map(|it| state.placement(self.labelled(&it).0).unwrap());
                placements.map(|it| standing(state.delivery_status(&group, &it.unwrap()).unwrap())).collect()
            }
            "totals" => {
                let lines = state.topic_totals().unwrap().into_iter().map(|it| {
                    format!("{} end={} retained={} timers={}", it.name, it.end, it.retained, it.pending.timers)
                });
                lines.collect()
            }
            _ => return None,
        })
    }

    fn dead_letter_queue(&self, args: &mut Args<'_>) -> Queue {
        self.queue(&format!("{}/0", names::dead_letter_topic(&args.word())))
    }

    fn describe_copy(&self, placement: &Placement) -> String {
        let (text, queue) = (self.replica.text(placement.location), self.queue_name(placement.queue));
        let status = placement.offset.is_none().then(|| self.replica.state().pending_status(placement).unwrap());
        let status = status.map(|status| match status {
            PendingStatus::Undecided => "undecided".to_owned(),
            PendingStatus::Timer(due, cause) => format!("{},{}", cause.as_str_name().to_lowercase(), time(due)),
            PendingStatus::Over => "over".to_owned(),
        });
        format!("{text} in {queue}{}{}", optional("offset", placement.offset), optional("parked", status))
    }
}

fn standing(standing: Option<DeliveryStatus>) -> String {
    match standing {
        None => "not for it".to_owned(),
        Some(DeliveryStatus::Untaken) => "untaken".to_owned(),
        Some(DeliveryStatus::Passed) => "passed".to_owned(),
        Some(DeliveryStatus::Skipped(cause)) => format!("skipped by {}", cause.as_str_name().to_lowercase()),
        Some(DeliveryStatus::Leased(lease)) => {
            let until = optional("until", lease.visible_millis.map(Timestamp).map(time));
            format!("leased attempts={}{until}{}", lease.attempts, if lease.failed { " failed" } else { "" })
        }
    }
}
