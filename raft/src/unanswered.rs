//! Keeps openraft from taking an old answer for a fresh one.
//!
//! It credits an acknowledgement to every request in flight that ends at the same entry, and dates its leadership
//! from the newest of them. A leader that was paused and deposed could then pass a read barrier on an answer from
//! before the pause. So of such a run of requests, only the last one's answer is passed on.

use std::collections::VecDeque;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::append_response::Result as AppendResult;
use parking_lot::Mutex;

/// Where each request in flight on one stream ends, oldest first.
#[derive(Default)]
pub(crate) struct Unanswered(Mutex<VecDeque<u64>>);

impl Unanswered {
    pub fn push(&self, request: &pb::AppendRequest) {
        let start = request.previous.map_or(0, |previous| previous.index + 1);
        self.0.lock().push_back(start + request.entries.len() as u64);
    }

    /// Takes the answer to the oldest request, and returns whether openraft may see it.
    pub fn answer(&self, response: &pb::AppendResponse) -> bool {
        let mut ends = self.0.lock();
        let repeated = ends.pop_front().is_some_and(|end| ends.front() == Some(&end));
        !(repeated && matches!(response.result, Some(AppendResult::Accepted(_))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acknowledgement_never_vouches_for_a_later_request() {
        let unanswered = Unanswered::default();
        for (index, len) in [(4, 2), (6, 1), (7, 0), (7, 0), (7, 3), (10, 0)] {
            let previous = Some(pb::LogId { index, ..Default::default() });
            unanswered.push(&pb::AppendRequest {
                previous,
                entries: vec![Default::default(); len],
                ..Default::default()
            });
        }
        let answer = |result| unanswered.answer(&pb::AppendResponse { result: Some(result), clock_millis: 0 });
        let passed = [(); 4].map(|()| answer(AppendResult::Accepted(Default::default())));
        assert_eq!(passed, [true, false, false, true]);
        assert!(answer(AppendResult::HigherVote(Default::default())), "a refusal is never held back");
    }
}
