//! Chooses the filter for a pull, and keeps a bounded cache of parsed filters.
//!
//! A pull never gets a filter that may drop a message which its consumer has subscribed to.

use std::collections::HashMap;
use std::sync::Arc;

use bytestring::ByteString;
use ferrymq_model::{Filter, FilterKind, names};
use ferrymq_state::{Roster, pb};
use parking_lot::Mutex;

use crate::{Error, Log, Result, Session};

/// The most bytes of expressions whose parsed form is kept.
const CACHE_LEN: usize = 1 << 20;
const CACHE_ENTRY_COST: usize = 256;

#[derive(Clone, Debug)]
pub enum PullFilter {
    Expression(FilterKind, ByteString),
    /// An expression from a client that does not say of which kind it is.
    Unlabelled(ByteString),
    /// What a heartbeat has subscribed to, in this version or a later one.
    Subscription {
        /// The kind of the expression, if the client says.
        kind: Option<FilterKind>,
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
    pub fn get(&self, kind: FilterKind, expression: &str) -> Result<Arc<Filter>> {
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

    pub fn of(&self, subscription: &pb::Subscription) -> Result<Arc<Filter>> {
        self.get(if subscription.sql { FilterKind::Sql } else { FilterKind::Tag }, &subscription.expression)
    }

    /// Returns the pull's filter, and fails where only a heartbeat can tell. A guess would hand the application what it
    /// has not asked for, or move its offset past what it has asked for.
    pub async fn of_pull(
        &self,
        log: &Log,
        session: &Session,
        consumer_group: &str,
        topic: &str,
        wanted: &PullFilter,
    ) -> Result<Arc<Filter>> {
        if let PullFilter::Expression(kind, expression) = wanted {
            return self.get(*kind, expression);
        }
        let chosen = log.confirmed(|| async {
            let presence = session.presence.lock();
            let own = presence.client.as_ref().and_then(|client| client.consumers.get(consumer_group));
            let roster = log.state.roster();
            Subscriptions { roster: &roster, consumer_group, topic, own }.choose(wanted)
        });
        self.of(&chosen.await?)
    }
}

/// What is known of the subscriptions of a consumer that pulls.
struct Subscriptions<'a> {
    roster: &'a Roster,
    consumer_group: &'a str,
    topic: &'a str,
    /// The consumer as the last heartbeat on its connection has described it. After a reconnect there is none for up to
    /// half a minute.
    own: Option<&'a pb::Consumer>,
}

impl<'a> Subscriptions<'a> {
    fn choose(&self, wanted: &PullFilter) -> Result<pb::Subscription> {
        let given = |sql, expression: &str| pb::Subscription { expression: expression.to_owned(), sql, version: 0 };
        let (consumer_group, topic) = (|| self.consumer_group.to_owned(), || self.topic.to_owned());
        let unknown = || Error::NoSubscription { consumer_group: consumer_group(), topic: topic() };
        match *wanted {
            PullFilter::Expression(kind, ref expression) => Ok(given(kind == FilterKind::Sql, expression)),
            PullFilter::Unlabelled(ref expression) => {
                Ok(given(self.is_sql(expression).ok_or_else(unknown)?, expression))
            }
            PullFilter::Subscription { kind, version } => match self.subscription(version) {
                Some(found) if found.version >= version => Ok(found.clone()),
                // Clients filter by tag again, and take all of their retries, so these need not wait for a heartbeat.
                _ if kind == Some(FilterKind::Tag) || names::retried_group(self.topic) == Some(self.consumer_group) => {
                    Ok(given(false, "*"))
                }
                Some(_) => Err(Error::StaleSubscription { consumer_group: consumer_group(), topic: topic() }),
                None => Err(unknown()),
            },
        }
    }

    fn subscription(&self, version: i64) -> Option<&'a pb::Subscription> {
        match self.own {
            Some(own) if own.broadcasting => self.own_subscription(),
            None if self.roster.members(self.consumer_group).any(|member| member.consumer.broadcasting) => {
                // The consumer may be none of the members. But a version is a time that one client has taken, and so
                // identifies its subscription.
                let mut same = self.subscriptions().filter(|it| version != 0 && it.version == version);
                same.next().filter(|&first| same.all(|other| other == first))
            }
            _ => {
                let members = self.roster.members(self.consumer_group).filter(|member| !member.consumer.broadcasting);
                let shared = members.filter_map(|member| member.consumer.subscriptions.get(self.topic));
                shared.chain(self.own_subscription()).max_by_key(|subscription| subscription.version)
            }
        }
    }

    /// Whether the expression is SQL, or `None` if it could be either kind.
    fn is_sql(&self, expression: &str) -> Option<bool> {
        let mut known = self.own_subscription().into_iter().chain(self.subscriptions());
        let same = known.find(|it| it.expression == expression).map(|it| it.sql);
        // A lone word would parse too, as a property that is true or false.
        let is_condition =
            || expression.contains([' ', '=', '<', '>']) && Filter::parse(FilterKind::Sql, expression).is_ok();
        same.or_else(|| (self.own_subscription().is_some() || !is_condition()).then_some(false))
    }

    fn own_subscription(&self) -> Option<&'a pb::Subscription> {
        self.own?.subscriptions.get(self.topic)
    }

    fn subscriptions(&self) -> impl Iterator<Item = &'a pb::Subscription> + use<'a> {
        let topic = self.topic;
        self.roster.members(self.consumer_group).filter_map(move |member| member.consumer.subscriptions.get(topic))
    }
}
