//! Records what `consumer describe` says of the applications.

use std::collections::BTreeSet;

use ferrymq_proto::admin::NameRequest;
use ferrymq_proto::admin::consumers_client::ConsumersClient;
use prost::Message;

use super::TestContext;
use crate::application::Application;
use crate::client::topic_name;
use crate::history::{Cause, Event, QueueLag, Status};
use crate::names::{Queue, Topic};

/// The skips that are in the history, as the admin API encodes them.
#[derive(Default)]
pub(super) struct Watch(BTreeSet<(Application, Vec<u8>)>);

impl TestContext<'_> {
    /// The error is that of the last application which could not be described.
    pub fn look_at_all(&self) -> Result<(), String> {
        Application::all()
            .map(|application| self.look_at(application))
            .reduce(|all, one| one.and(all))
            .unwrap_or(Ok(()))
    }

    pub fn look_at(&self, application: Application) -> Result<(), String> {
        let request = NameRequest { name: application.to_string(), ..Default::default() };
        let start = self.recorder.now();
        let answer =
            self.groups[0].call(async |channel| ConsumersClient::new(channel).describe_consumer_group(request).await);
        let times = [start, self.recorder.now()];
        let detail = answer.map_err(|status| format!("cannot describe {application}: {}", status.message()))?;
        let queue = |topic: &str, group: &str, id| {
            let topic = if topic == topic_name(application.topic()) { application.topic() } else { Topic::Retries };
            let group = self.groups.iter().position(|it| it.cluster.group() == group);
            Queue { group: group.expect("a node has named a broker group that does not exist"), topic, id }
        };
        for skip in &detail.skips {
            if self.applications.watch.lock().0.insert((application, skip.encode_to_vec())) {
                let cause = match &*skip.cause {
                    "seek" => Cause::Seek,
                    "retention" => Cause::Retention,
                    other => Cause::Other(other.to_owned()),
                };
                let (queue, offsets) = (queue(&skip.topic, &skip.group, skip.queue), skip.start..skip.end);
                self.note(0, times, Status::Ok, Event::Skip { application, queue, offsets, cause });
            }
        }
        if !detail.missing.is_empty() {
            return Err(format!("cannot describe {application}: {:?}", detail.missing));
        }
        let lags = detail.queues.iter().map(|it| QueueLag {
            queue: queue(&it.topic, &it.group, it.queue),
            offset: it.offset,
            end: it.end,
            lag: it.lag.map_or(0, |lag| lag.ready + lag.in_flight),
        });
        self.note(0, times, Status::Ok, Event::Lag { application, queues: lags.collect() });
        Ok(())
    }
}
