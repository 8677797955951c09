//! Which filter a pull gets.

use std::collections::HashMap;
use std::sync::Arc;

use bytestring::ByteString;
use ferrymq_model::{Filter, FilterKind};
use ferrymq_state::pb;
use parking_lot::Mutex;

use crate::{Broker, Error, Session};

/// Of the expressions whose parsed form is kept.
const CACHE_LEN: usize = 1 << 20;
const CACHE_ENTRY_COST: usize = 256;

#[derive(Clone, Debug)]
pub enum Wanted {
    Expression(FilterKind, ByteString),
    /// What the group subscribes to, in this version or a later one.
    Subscription {
        kind: FilterKind,
        version: i64,
    },
}

#[derive(Default)]
pub(crate) struct Filters(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    parsed: [HashMap<String, Arc<Filter>>; 2],
    len: usize,
}

impl Filters {
    pub fn get(&self, kind: FilterKind, expression: &str) -> Result<Arc<Filter>, Error> {
        if let Some(filter) = self.0.lock().parsed[kind as usize].get(expression) {
            return Ok(filter.clone());
        }
        let filter = Arc::new(Filter::parse(kind, expression)?);
        let mut cache = self.0.lock();
        if cache.len > CACHE_LEN {
            *cache = Cache::default();
        }
        cache.len += CACHE_ENTRY_COST + expression.len();
        cache.parsed[kind as usize].insert(expression.to_owned(), filter.clone());
        Ok(filter)
    }

    pub fn of(&self, subscription: &pb::Subscription) -> Result<Arc<Filter>, Error> {
        self.get(if subscription.sql { FilterKind::Sql } else { FilterKind::Tag }, &subscription.expression)
    }
}

impl Broker {
    pub(crate) async fn filter(
        &self,
        _session: &Session,
        consumer_group: &str,
        topic: &str,
        wanted: &Wanted,
    ) -> Result<Arc<Filter>, Error> {
        match *wanted {
            Wanted::Expression(kind, ref expression) => self.filters.get(kind, expression),
            Wanted::Subscription { kind, version } => {
                match self.confirmed(|| async { self.subscribed(consumer_group, topic, version) }).await {
                    // Clients filter by tag again, so they need not wait for their next heartbeat.
                    Err(Error::NoSubscription { .. } | Error::StaleSubscription { .. }) if kind == FilterKind::Tag => {
                        Ok(Arc::new(Filter::all()))
                    }
                    found => found,
                }
            }
        }
    }

    fn subscribed(&self, consumer_group: &str, topic: &str, version: i64) -> Result<Arc<Filter>, Error> {
        let found = self.state.roster().subscription(consumer_group, topic).cloned();
        match found {
            Some(found) if found.version >= version => self.filters.of(&found),
            Some(_) => Err(Error::StaleSubscription { consumer_group: consumer_group.into(), topic: topic.into() }),
            None => Err(Error::NoSubscription { consumer_group: consumer_group.into(), topic: topic.into() }),
        }
    }
}
