//! An application on rocketmq-spring-boot-starter.

use std::sync::Arc;

use super::link::{Handle, Link};
use super::{Producer, PushConsumer, Site, Tuning};
use crate::programs;

pub struct Spring(Arc<Link>);

impl Spring {
    /// Each has an annotated listener, in a consumer group of the same name. In order: plain, the tags `red || green`,
    /// the filter `amount > 10`, orderly, and one that replies.
    pub const TOPICS: [&str; 5] = ["spring-plain", "spring-tags", "spring-sql", "spring-orderly", "spring-requests"];

    #[track_caller]
    pub(crate) fn start(site: Site, tuning: Tuning) -> Self {
        let folder = site.sandbox.folder("spring");
        Self(site.open(programs::java("spring", &folder).arg("ferrymq.Application"), &folder, tuning))
    }

    /// Its `RocketMQTemplate`, which offers `send`, `try_send`, `send_in_transaction`, `request` and the checks.
    pub fn template(&self) -> Producer {
        Producer(Handle { link: self.0.clone(), name: "template".into() })
    }

    /// The listener of one of [`Self::TOPICS`], which offers its deliveries and the waits for them.
    #[track_caller]
    pub fn listener(&self, topic: &str) -> PushConsumer {
        assert!(Self::TOPICS.contains(&topic), "the application does not listen to {topic}");
        PushConsumer(Handle { link: self.0.clone(), name: topic.into() })
    }
}
