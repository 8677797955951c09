//! An application on rocketmq-spring-boot-starter.

use std::sync::Arc;

use super::link::{Handle, Link};
use super::{LiteConsumer, Producer, PushConsumer, Site, Tuning};
use crate::programs;

pub struct Spring(Arc<Link>);

impl Spring {
    /// Each is read by a consumer group of the same name. In order, by annotated listeners: plain, the tags
    /// `red || green`, the filter `amount > 10`, orderly, and one that replies. The template polls the last.
    pub const TOPICS: [&str; 6] =
        ["spring-plain", "spring-tags", "spring-sql", "spring-orderly", "spring-requests", "spring-polled"];

    #[track_caller]
    pub(crate) fn start(site: Site, tuning: Tuning) -> Self {
        let folder = site.sandbox.folder("spring");
        Self(site.open(programs::java("spring", &folder).arg("ferrymq.Application"), &folder, tuning))
    }

    /// Its `RocketMQTemplate`, which offers each kind of send, `request` and the checks.
    pub fn template(&self) -> Producer {
        Producer(Handle { link: self.0.clone(), name: "template".into() })
    }

    /// The template's `receive`, which offers the polls. It tells only the text of a message.
    pub fn receiver(&self) -> LiteConsumer {
        LiteConsumer(Handle { link: self.0.clone(), name: "template".into() })
    }

    /// The listener of one of [`Self::TOPICS`], which offers its deliveries and the waits for them.
    #[track_caller]
    pub fn listener(&self, topic: &str) -> PushConsumer {
        assert!(Self::TOPICS.contains(&topic), "the application does not listen to {topic}");
        PushConsumer(Handle { link: self.0.clone(), name: topic.into() })
    }
}
