//! Passes the cluster's metadata between this group's log and the control plane: the document of users, quotas and
//! key-value config, the names of the other groups, and who reads this group's topics there.
//!
//! Only the node has this handle. Whoever asks for a change has been checked by the node that took the request.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_model::names;
use ferrymq_proto::document::LINEAGE_LEVEL;
use ferrymq_state::pb::change_document::Change;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, pb};
use tokio::sync::watch;

use crate::apply::Signals;
use crate::introductions::news;
use crate::{Error, Lane, Log, OtherBrokers, Readers, Result, Topics, again};

/// What routes are made of, as far as this node has applied.
pub struct Outline<T> {
    pub topics_index: u64,
    /// The topics, or `None` if they have not changed.
    pub topics: Option<Vec<(Arc<str>, T)>>,
    pub neighbours: Vec<String>,
    pub is_read_only: bool,
}

/// What the node passes between this group's log and the control plane.
pub struct Metadata {
    pub(crate) log: Arc<Log>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) signals: Arc<Signals>,
}

impl Metadata {
    /// Changes the document. Apply refuses an edit, and new users and quotas, unless this group is the document's home
    /// or the document has none yet. Users and quotas must also be the next revision. Any group may name a new home.
    pub async fn change_document(&self, change: Change) -> Result<()> {
        let command = pb::ChangeDocument { broker_group: self.log.name().to_owned(), change: Some(change) };
        self.log.propose(Kind::ChangeDocument(command)).await.map(drop)
    }

    /// Takes another group's document, if it [replaces](pb::Document::replaces) this group's.
    pub async fn adopt_document(&self, document: pb::Document) -> Result<()> {
        if !self.wants(&document) {
            return Ok(());
        }
        // The log may hold a document of another lineage that this node has yet to replay.
        self.log.catch_up().await?;
        let is_later = document.supersedes(self.log.catalog().document());
        match self.log.replica.level() {
            _ if !self.wants(&document) => Ok(()),
            // Apply would pass over it without a word.
            level @ ..LINEAGE_LEVEL if !is_later => Err(Error::Level { needed: LINEAGE_LEVEL, level }),
            _ => self.change_document(Change::Copy(document)).await,
        }
    }

    /// Sets whom to ask about a new topic's readers. Until then, a new topic has no readers from elsewhere.
    pub fn set_other_brokers(&self, others: impl OtherBrokers + 'static) {
        self.topics.other_brokers.get_or_init(|| Box::new(others));
    }

    /// Records the names of the other broker groups, unless the log has them.
    pub async fn set_neighbours(&self, names: Vec<String>) -> Result<()> {
        if self.log.replica.level() < GUARDED_LEVEL || self.log.catalog().neighbours() == names {
            return Ok(());
        }
        let groups = names.join(",");
        self.log.propose(Kind::SetNeighbours(pb::SetNeighbours { names })).await?;
        tracing::info!(groups, "noted the cluster's other groups");
        Ok(())
    }

    /// Records those of the readers on other brokers that the log does not have yet.
    pub async fn introduce(&self, all: Vec<Readers>) -> Result<()> {
        if self.log.replica.level() < GUARDED_LEVEL {
            return Ok(());
        }
        let (groups, now) = (self.log.group_creation, self.log.now());
        let commands = self.log.read(Lane::Duty, move |reader| {
            let each = all.iter().map(|readers| again(|| news(&reader.state, readers, groups, now)));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        });
        for command in commands.await? {
            self.log.propose(Kind::Introduce(command)).await?;
        }
        Ok(())
    }

    /// Whether [`adopt_document`](Self::adopt_document) would take the document.
    pub fn wants(&self, document: &pb::Document) -> bool {
        document.replaces(self.log.catalog().document())
    }

    /// Describes the group to the control plane, which has its topics as of `known_topics_index`.
    pub fn outline<T>(&self, known_topics_index: Option<u64>, route: impl Fn(pb::TopicConfig) -> T) -> Outline<T> {
        let catalog = self.log.catalog();
        let topics_index = catalog.topics_index();
        let topics = || catalog.topics().map(|(name, topic)| (name.clone(), route(topic.config))).collect();
        let topics = (known_topics_index != Some(topics_index)).then(topics);
        let neighbours = catalog.neighbours().to_vec();
        Outline { topics_index, topics, neighbours, is_read_only: catalog.is_read_only() }
    }

    /// Returns those of the names that are topics here, and whose readers on other brokers matter.
    pub fn shared_topics<'a>(&self, names: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let (built_in, catalog) = (self.topics.built_in(), self.log.catalog());
        let names = names.filter(|&name| !built_in.contains_key(name) && names::retried_group(name).is_none());
        names.filter(|name| catalog.find_topic(name).is_some()).map(str::to_owned).collect()
    }

    /// A number that rises with each change of the topics.
    pub fn topics_index(&self) -> u64 {
        self.log.catalog().topics_index()
    }

    pub fn topic_changes(&self) -> watch::Receiver<()> {
        self.signals.topics.subscribe()
    }

    pub fn document_changes(&self) -> watch::Receiver<()> {
        self.signals.document.subscribe()
    }
}
