//! Dead letters stay in their queue until they expire. A record for each queue says which have been redriven.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use ferrymq_model::QueueOffset;

use crate::apply::Apply;
use crate::keys::Table;
use crate::outcome::{Applied, Stop};
use crate::pb::redriven_record::Run;
use crate::{Done, Error, Queue, State, TopicId, pb};

impl Apply<'_> {
    /// Appends a copy of each letter and marks the letter in one step, so that none is lost or redriven twice. It takes
    /// every letter that it can, and answers with the last refusal.
    pub fn redrive(&mut self, command: &pb::Redrive) -> Applied {
        let (mut records, mut honoured, mut refused) = (BTreeMap::new(), Vec::new(), None);
        for letter in &command.letters {
            let copy = letter.copy.as_ref().ok_or(Error::UnknownCommand(self.index))?;
            let queue = Queue { topic: TopicId(command.topic), id: letter.queue };
            let (bounds, runs) = match records.entry(queue) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(vacant) => vacant.insert((self.state.bounds(queue)?, self.state.redriven(queue)?)),
            };
            let is_dead = bounds.contains(&QueueOffset(letter.offset)) && !is_marked(runs, letter.offset);
            honoured.push(is_dead);
            if !is_dead {
                copy.messages.iter().try_for_each(|attached| self.locate(attached).map(drop))?;
                continue;
            }
            match self.append(copy) {
                Ok(_) => mark(runs, letter.offset),
                Err(Stop::Refused(refusal)) => refused = Some(refusal),
                Err(failure) => return Err(failure),
            }
        }
        for (queue, (bounds, mut runs)) in records.into_iter().filter(|(_, (bounds, _))| !bounds.is_empty()) {
            runs.retain(|run| run.end > bounds.start.0);
            self.store.put(queue.key(Table::Redriven), &pb::RedrivenRecord { runs });
        }
        refused.map_or(Ok(Done::Honoured(honoured)), |refusal| Err(refusal.into()))
    }
}

impl State {
    /// The offsets of the letters that have not been redriven, in order. No range is empty.
    pub fn dead_letters(&self, queue: Queue) -> Result<Vec<Range<QueueOffset>>, Error> {
        let bounds = self.bounds(queue)?;
        let gaps = gaps(bounds.start.0..bounds.end.0, &self.redriven(queue)?);
        Ok(gaps.into_iter().map(|gap| QueueOffset(gap.start)..QueueOffset(gap.end)).collect())
    }

    fn redriven(&self, queue: Queue) -> Result<Vec<Run>, Error> {
        Ok(self.store.get::<pb::RedrivenRecord>(&queue.key(Table::Redriven))?.unwrap_or_default().runs)
    }
}

fn is_marked(runs: &[Run], offset: u64) -> bool {
    runs.get(runs.partition_point(|run| run.end <= offset)).is_some_and(|run| run.start <= offset)
}

fn mark(runs: &mut Vec<Run>, offset: u64) {
    let touching = runs.partition_point(|run| run.end < offset)..runs.partition_point(|run| run.start <= offset + 1);
    let join = |all: Run, run: &Run| Run { start: all.start.min(run.start), end: all.end.max(run.end) };
    let joined = runs[touching.clone()].iter().fold(Run { start: offset, end: offset + 1 }, join);
    runs.splice(touching, [joined]);
}

fn gaps(bounds: Range<u64>, runs: &[Run]) -> Vec<Range<u64>> {
    let starts = [bounds.start].into_iter().chain(runs.iter().map(|run| run.end.max(bounds.start)));
    let ends = runs.iter().map(|run| run.start.min(bounds.end)).chain([bounds.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_join_in_any_order_and_leave_the_rest() {
        let (mut runs, mut marked) = (Vec::new(), Vec::new());
        for offset in [5, 3, 9, 4, 0, 8, 1, 7, 2, 6] {
            mark(&mut runs, offset);
            marked.push(offset);
            let left = Vec::from_iter((2..9).filter(|offset| !marked.contains(offset)));
            assert_eq!(Vec::from_iter(gaps(2..9, &runs).into_iter().flatten()), left);
            assert!((0..11).all(|offset| is_marked(&runs, offset) == marked.contains(&offset)));
        }
        assert_eq!(runs, [Run { start: 0, end: 10 }]);
    }
}
