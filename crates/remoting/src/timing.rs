//! Measures the requests of a broker port.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Latency, RequestKind};
use ferrymq_wire::request::name_of;
use ferrymq_wire::response::*;
use ferrymq_wire::{Connection, Frame, Hook, Load, Router};

const PROTOCOL: &str = "remoting";

pub(crate) struct Timing {
    broker: Arc<Broker>,
    /// The histogram of each request code, sorted by code.
    latencies: Vec<(i32, Arc<Latency>)>,
}

impl Timing {
    /// Measures the codes that the router serves at this point.
    pub fn new(broker: Arc<Broker>, router: &Router) -> Self {
        let latencies = router.codes().map(|(code, load)| {
            let name = name_of(code).map_or_else(|| code.to_string(), str::to_lowercase);
            let kind = RequestKind { protocol: PROTOCOL, code: name.into(), is_poll: load == Load::Parks };
            (code, broker.latencies.of(kind))
        });
        Self { latencies: latencies.collect(), broker }
    }
}

impl Hook for Timing {
    fn after(&self, _: &Connection, request: i32, response: &mut Frame, elapsed: Duration) {
        if let Ok(index) = self.latencies.binary_search_by_key(&request, |(code, _)| *code) {
            self.latencies[index].1.record(elapsed);
        }
        if !matches!(
            response.code,
            SUCCESS | PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY | QUERY_NOT_FOUND | POLLING_TIMEOUT
        ) {
            self.broker.latencies.count_error(PROTOCOL, response.code);
        }
    }
}
