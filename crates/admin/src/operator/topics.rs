//! Topics, with their figures.

use std::sync::Arc;

use ferrymq_model::{Permissions, names};
use ferrymq_state::{Extent, GUARDED_LEVEL, Topic, TopicTotals, pb};

use ferrymq_broker::{Error, Lane, TEMPLATE_QUEUES, group_of};

/// What is absent stays as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicChange {
    pub queues: Option<u32>,
    pub readable: Option<bool>,
    pub writable: Option<bool>,
    pub message_type: Option<pb::MessageType>,
    pub dedup_window_millis: Option<u64>,
}

pub struct TopicFacts {
    pub config: pb::TopicConfig,
    /// By id, from 0.
    pub queues: Vec<Extent>,
    /// Each consumer group, with its lag.
    pub readers: Vec<(String, u64)>,
}

impl TopicChange {
    fn applied_to(self, old: pb::TopicConfig) -> pb::TopicConfig {
        let mut permissions = Permissions(old.permissions);
        for (wanted, bit) in [(self.readable, Permissions::READ), (self.writable, Permissions::WRITE)] {
            match wanted {
                Some(true) => permissions.0 |= bit.0,
                Some(false) => permissions = permissions.without(bit),
                None => {}
            }
        }
        pb::TopicConfig {
            read_queues: self.queues.unwrap_or(old.read_queues),
            write_queues: self.queues.unwrap_or(old.write_queues),
            permissions: permissions.0,
            ordered: old.ordered,
            dedup_window_millis: self.dedup_window_millis,
            message_type: self.message_type.map(Into::into),
            shrink: None,
        }
    }
}

impl super::Operator {
    /// The first `count` of those whose names are wanted, by name.
    pub async fn list_topics(
        &self,
        with_internal: bool,
        count: usize,
        is_wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Vec<(TopicTotals, pb::TopicConfig)>, Error> {
        self.barrier().await?;
        let built_in = self.broker.topics.built_in();
        let is_internal =
            move |name: &str| built_in.contains_key(name) || names::is_reserved(name) || group_of(name).is_some();
        let listed = self.read(Lane::Cold, move |reader| {
            let mut all = reader.state.topic_totals()?;
            all.retain(|it| (with_internal || !is_internal(&it.name)) && is_wanted(&it.name));
            all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
            let config = |name: &str| Some(reader.state.catalog().find_topic(name)?.config);
            Ok(all.into_iter().filter_map(|it| config(&it.name).map(|config| (it, config))).take(count).collect())
        });
        listed.await
    }

    pub async fn describe_topic(&self, name: &str) -> Result<TopicFacts, Error> {
        self.barrier_for(None).await?;
        let (topic, name, now) = (self.state().catalog().topic(name)?, Arc::from(name), self.broker.now());
        let described = self.read(Lane::Cold, move |reader| {
            let progress = reader.state.progress_of_topic(&name, &topic, now)?;
            let readers = progress.iter().map(|it| (it.consumer_group.clone(), it.behind().total())).collect();
            Ok(TopicFacts { config: topic.config, queues: reader.state.extents(&topic)?, readers })
        });
        described.await
    }

    /// Returns `false`, and changes nothing, if there is such a topic.
    pub async fn create_topic(&self, name: &str, change: TopicChange) -> Result<bool, Error> {
        self.barrier().await?;
        if self.state().catalog().find_topic(name).is_some() {
            return Ok(false);
        }
        let config = change.applied_to(Topic::plain_config(TEMPLATE_QUEUES, Permissions::READ_WRITE));
        self.store_topic(name, config, true).await.map(|()| true)
    }

    /// A queue that the topic loses takes no more sends, but stays readable until it is drained.
    pub async fn update_topic(&self, name: &str, change: TopicChange) -> Result<(), Error> {
        self.barrier().await?;
        let old = self.state().catalog().topic(name)?.config;
        let level = self.replica().level();
        // An earlier release would strand what the queue holds.
        if change.queues.is_some_and(|queues| queues < old.read_queues) && level < GUARDED_LEVEL {
            return Err(Error::Level { needed: GUARDED_LEVEL, level });
        }
        self.store_topic(name, change.applied_to(old), false).await
    }
}
