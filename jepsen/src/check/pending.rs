//! Timers and transactions. That they arrive, and only once, is checked as for any message.

use super::index::{Index, Story};
use super::{Findings, Guarantees, Kind as Anomaly};
use crate::history::{Kind, Micros, SECOND, seconds};
use crate::names::Id;

/// A leader takes its own clock if that is this close to the majority's.
const CLOCK_TOLERANCE: Micros = SECOND;

pub(super) fn check(index: &Index<'_>, guarantees: Guarantees, found: &mut Findings) {
    for (&id, story) in &index.messages {
        match story.kind {
            Kind::Timer { due } => check_timer(id, story, due, guarantees, found),
            Kind::Half { commit } => check_half(id, story, commit, found),
            Kind::Plain | Kind::Keyed(_) => {}
        }
    }
}

fn check_timer(id: Id, story: &Story<'_>, due: Micros, guarantees: Guarantees, found: &mut Findings) {
    let Some(sight) = story.first_sight() else { return };
    if sight.end + if guarantees.has_wrong_clocks { CLOCK_TOLERANCE } else { 0 } < due {
        let summary = format!("was read {:.3} s before it was due", seconds(due - sight.end));
        found.about(id, Anomaly::EarlyTimer, summary, &[story.sends[0], sight]);
    }
    if let Some(recall) = story.recalls.iter().find(|recall| recall.is_ok()) {
        found.about(id, Anomaly::RecalledDelivered, "was recalled, and read", &[recall, sight]);
    }
}

fn check_half(id: Id, story: &Story<'_>, commit: bool, found: &mut Findings) {
    let accepted = |wanted| story.decisions.iter().find(|(op, commit)| op.is_ok() && *commit == wanted);
    if let Some(((commit, _), (rollback, _))) = accepted(true).zip(accepted(false)) {
        found.about(id, Anomaly::TwoOutcomes, "was both committed and rolled back", &[commit, rollback]);
    }
    let Some(sight) = story.first_sight() else { return };
    let is_decided =
        story.decisions.iter().any(|(op, commit)| *commit && op.may_have_happened() && op.start < sight.end);
    if !commit {
        found.about(id, Anomaly::AbortedRead, "was rolled back, and read", &[story.sends[0], sight]);
    } else if !is_decided && story.sends[0].node.is_some() {
        // Stock clients decide out of the history's sight.
        found.about(id, Anomaly::UndecidedRead, "was read before any commit", &[story.sends[0], sight]);
    }
}
