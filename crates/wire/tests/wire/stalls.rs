//! Peers that hold memory and do not move on.

use ferrymq_model::budget::Budget;
use ferrymq_net::Admission;
use ferrymq_net::flow::Flow;
use ferrymq_wire::{CloseReason, Frame};

use crate::codec::encoded;
use crate::loopback::{Fixture, LARGE, RawPeer, echo, large_answers, next, until};

const LIMIT: usize = 64 << 20;

struct Stalled {
    fixture: Fixture,
    budget: Budget,
    _peer: RawPeer,
    /// It is silent too, but holds nothing.
    bystander: RawPeer,
}

impl Stalled {
    async fn start(input: &[u8], budget_of: fn(&Flow) -> &Budget) -> Self {
        let flow = Flow { requests: Budget::new(LIMIT), responses: Budget::new(LIMIT), ..Flow::default() };
        let budget = budget_of(&flow).clone();
        let fixture = Fixture::with_admission(large_answers().0, Admission::new(10, flow, None)).await;
        let (mut bystander, mut peer) = (fixture.raw_client().await, fixture.raw_client().await);
        bystander.write(&encoded([&echo("late")])[..10]).await;
        peer.write(input).await;
        until(|| budget.used() >= 1 << 20).await;
        Self { fixture, budget, _peer: peer, bystander }
    }

    async fn assert_closed_once_tight(&mut self) {
        assert!(self.fixture.closed.is_empty());
        let others = self.budget.share().take(LIMIT / 2);
        assert_eq!(next(&mut self.fixture.closed).await, CloseReason::Stalled);
        self.bystander.write(&encoded([&echo("late")])[10..]).await;
        assert_eq!(self.bystander.receive().await.unwrap().body, "late");
        drop(others);
        until(|| self.budget.used() == 0).await;
        assert_eq!(self.budget.refusals(), 1);
    }
}

async fn is_closed_only_when_memory_is_tight(input: &[u8], budget_of: fn(&Flow) -> &Budget) {
    let mut earlier = Stalled::start(input, budget_of).await;
    // Once a later stall has lasted too long, so has the earlier one.
    Stalled::start(input, budget_of).await.assert_closed_once_tight().await;
    earlier.assert_closed_once_tight().await;
}

#[tokio::test]
async fn a_peer_that_does_not_read() {
    is_closed_only_when_memory_is_tight(&encoded(&vec![Frame::request(LARGE); 100]), |flow| &flow.responses).await;
}

#[tokio::test]
async fn a_peer_that_sends_half_a_frame() {
    let input = encoded([&echo("").with_body(vec![0; 2 << 20])]);
    is_closed_only_when_memory_is_tight(&input[..1 << 20], |flow| &flow.requests).await;
}

#[tokio::test]
async fn readers_that_overdraw_the_budget_together_are_closed() {
    let responses = Budget::new(2 << 20);
    let admission = Admission::new(100, Flow { responses: responses.clone(), ..Flow::default() }, None);
    let fixture = Fixture::with_admission(large_answers().0, admission).await;
    let mut peers = Vec::new();
    for _ in 0..20 {
        peers.push(fixture.raw_client().await);
        peers.last_mut().unwrap().send(&vec![Frame::request(LARGE); 20]).await;
        fixture.let_it_run().await;
        assert!(responses.used() <= 3 * responses.limit(), "{responses:?}");
    }
    assert!(responses.refusals() > 0);
}
