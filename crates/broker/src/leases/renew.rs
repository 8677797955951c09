//! A push consumer never extends its leases, so the node that gave them does, while the session is open.
//!
//! No other node takes that over. After a crash nobody knows whether the answer reached the client, and a message
//! that did not must come back.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::Timestamp;
use ferrymq_state::pb::extend::Reason;
use ferrymq_state::{ITEMS_MAX, pb};

use super::Leases;
use crate::{Lane, Reader, Result, Session, millis};

/// A listener that hangs keeps its message for no longer than this.
const HELD_MAX: Duration = Duration::from_hours(3);
const DISOWNED_MAX: usize = 256;
/// The allowance for the difference between this node's time and the leader's.
const SKEW_MILLIS: u64 = 1000;

impl Session {
    pub(super) fn renew_in(&self, of: &pb::GroupTopic) -> pb::ConnectionId {
        let mut renewed = self.renewed.lock();
        if !renewed.contains(of) {
            renewed.insert(of.clone());
        }
        self.id
    }

    /// Stops renewing the leases that were granted at that time. The client may not have been told of them, so they
    /// must be left to expire.
    pub(super) fn disown(&self, time: Range<Timestamp>) {
        let mut disowned = self.disowned.lock();
        disowned.truncate(DISOWNED_MAX - 1);
        disowned.push_front(Timestamp(time.start.0.saturating_sub(SKEW_MILLIS))..time.end.plus_millis(SKEW_MILLIS));
    }
}

impl Leases {
    pub(crate) async fn keep_renewing(self: Arc<Self>) -> Infallible {
        let (lease, sessions) = (self.options.push_lease, &self.sessions);
        loop {
            tokio::time::sleep(lease / 6).await;
            let mut renewed = HashSet::new();
            sessions.all().iter().for_each(|session| renewed.extend(session.renewed.lock().iter().cloned()));
            for of in renewed {
                let now = self.log.now();
                let ending = Timestamp(now.0.saturating_sub(millis(lease)))..now + lease * 2 / 3;
                for (holder, held) in self.holdings(&of, ending).await.unwrap_or_default() {
                    let Some(session) = sessions.get(holder) else { continue };
                    let disowned = session.disowned.lock().clone();
                    let is_owned =
                        |since| now.since(since) < HELD_MAX && !disowned.iter().any(|it| it.contains(&since));
                    let receipts = Vec::from_iter(held.into_iter().filter(|it| is_owned(it.1)).map(|it| it.0));
                    for receipts in receipts.chunks(ITEMS_MAX) {
                        drop(self.propose_extend(&of, receipts.to_vec(), lease, Reason::Renew, Some(holder)));
                    }
                }
            }
        }
    }

    /// Gives back all that a terminating client still holds, so that it goes to the others at once.
    pub async fn end_leases(&self, session: &Session) -> Result<()> {
        let renewed = std::mem::take(&mut *session.renewed.lock());
        for of in renewed {
            let mut holdings = self.holdings(&of, Timestamp(0)..Timestamp::MAX).await?;
            for held in holdings.remove(&session.id).unwrap_or_default().chunks(ITEMS_MAX) {
                self.give_back(&of, held.iter().map(|it| it.0).collect());
            }
        }
        Ok(())
    }

    async fn holdings(&self, of: &pb::GroupTopic, ending: Range<Timestamp>) -> Result<Holdings> {
        let of = of.clone();
        self.log.read(Lane::Cold, move |reader| holdings(reader, &of, ending)).await
    }
}

/// The receipts that each connection holds, each with when it was leased.
type Holdings = BTreeMap<pb::ConnectionId, Vec<(pb::Receipt, Timestamp)>>;

fn holdings(reader: &Reader, of: &pb::GroupTopic, ending: Range<Timestamp>) -> Result<Holdings> {
    let mut holdings = Holdings::new();
    for expiry in reader.state.expiries(of, ending.start) {
        let expiry = expiry?;
        if expiry.time >= ending.end {
            break;
        }
        let (queue, offset) = (expiry.queue, expiry.offset.0);
        if let Some(record) = reader.state.lease(of, queue, offset)?
            && let Some(holder) = record.holder
        {
            let receipt = pb::Receipt { queue, offset, token: record.token };
            holdings.entry(holder).or_default().push((receipt, Timestamp(record.leased_millis)));
        }
    }
    Ok(holdings)
}
