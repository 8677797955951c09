//! The verbs that only read. Each prints `none` where it finds nothing.

use std::ops::ControlFlow;

use ferrymq_model::{QueueOffset, Timestamp, digest};

use super::Script;
use super::args::{Args, millis};
use super::output::{connection, joined, optional, time};

impl Script {
    pub(super) fn query(&self, verb: &str, args: &mut Args<'_>) -> Vec<String> {
        let state = self.replica.state();
        let (catalog, roster) = (state.catalog(), state.roster());
        let lines: Vec<String> = match verb {
            "read" => self.read(args),
            "search" => {
                let offset = state.search(self.queue(&args.word()), Timestamp(millis(&args.word()))).unwrap();
                vec![format!("offset={offset}")]
            }
            "unsettled" => self.unsettled(args),
            "lite" => self.lite_topics(args),
            "find" => vec![self.find(args)],
            "view" => Vec::from_iter(state.placement(self.labelled(&args.word()).0).unwrap().map(|found| {
                let (text, queue) = (self.replica.text(found.location), self.queue_name(found.queue));
                format!("{text} in {queue}{} stored={}", optional("offset", found.offset), time(found.stored))
            })),
            "topics" => {
                let lines = catalog.topics().map(|(name, topic)| {
                    let (id, config) = (topic.id.0, topic.config);
                    let dedup = optional("dedup", config.dedup_window_millis.map(Timestamp).map(time));
                    let (read, write, permissions) = (config.read_queues, config.write_queues, config.permissions);
                    format!("{name} id={id} read={read} write={write} permissions={permissions}{dedup}")
                });
                lines.collect()
            }
            "groups" => {
                let lines = catalog.consumer_groups().iter().map(|(name, config)| {
                    let queues = catalog.retry_queues(name);
                    format!("{name} retry-queues={queues}{}", optional("retries", config.retries_max))
                });
                lines.collect()
            }
            "config" => {
                let document = catalog.document();
                let namespaces = document.namespaces.iter().map(|(name, namespace)| {
                    format!("{name}: {}", joined(namespace.values.iter().map(|(key, value)| format!("{key}={value}"))))
                });
                [format!("version={}", document.version)].into_iter().chain(namespaces).collect()
            }
            "whose" => vec![format!("home={}", catalog.document().home)],
            "offset" => {
                let committed = state.committed(&args.word(), self.queue(&args.word())).unwrap();
                Vec::from_iter(
                    committed.map(|it| format!("offset={}{}", it.offset, if it.fenced { " fenced" } else { "" })),
                )
            }
            "orderly" => vec![state.holds_a_lock(&args.word(), self.now).unwrap().to_string()],
            "timers" => {
                let lines = self.replica.timers().into_iter().map(|timer| {
                    let (label, cause) = (self.label(timer.due.position), timer.cause.as_str_name().to_lowercase());
                    let checks = optional("checks", Some(timer.checks).filter(|&checks| checks > 0));
                    format!("{label} due={} {cause}{checks}", time(timer.due.time))
                });
                lines.collect()
            }
            "halves" => {
                let lines = self.replica.checks().into_iter().map(|due| {
                    let checks = state.half(due.position).unwrap().unwrap().checks;
                    format!("{} next={} checks={checks}", self.label(due.position), time(due.time))
                });
                lines.collect()
            }
            "members" => vec![joined(roster.member_ids(&args.word()))],
            "processes" => Vec::from_iter(
                roster.processes(&args.word()).map(|it| format!("{} on {}", it.client.id, connection(it.connection))),
            ),
            "filter" => Vec::from_iter(roster.subscription(&args.word(), &args.word()).map(|it| it.expression.clone())),
            "connections" => {
                let until = |end: Option<u64>| optional("detached until", end.map(Timestamp).map(time));
                roster.connections().map(|(id, end)| format!("{}{}", connection(id), until(end))).collect()
            }
            _ => {
                let found = self.operator_query(verb, args).or_else(|| self.consuming_query(verb, args));
                found.unwrap_or_else(|| self.retention_query(verb, args))
            }
        };
        if lines.is_empty() { vec!["none".to_owned()] } else { lines }
    }

    /// read QUEUE [from=N] [to=N]: a line for each page, behind its first offset.
    fn read(&self, args: &mut Args<'_>) -> Vec<String> {
        let (state, queue) = (self.replica.state(), self.queue(&args.word()));
        let bounds = state.bounds(queue).unwrap();
        let (mut next, end) = (args.get("from").unwrap_or(bounds.start.0), args.get("to").unwrap_or(bounds.end.0));
        let mut lines = Vec::new();
        while next < end {
            let slots = state.slots(queue, QueueOffset(next)..QueueOffset(end)).unwrap();
            let texts = slots.iter().map(|slot| self.replica.text(slot.placement.location));
            lines.push(format!("{next}: {}", joined(texts)));
            next += slots.len() as u64;
        }
        lines
    }

    /// find TOPIC KEY [from=TIME] [to=TIME] [limit=N]
    fn find(&self, args: &mut Args<'_>) -> String {
        let (state, mut found) = (self.replica.state(), Vec::new());
        let (topic, digest) = (state.catalog().topic(&args.word()).unwrap().id, digest::short(&args.word()));
        let times = Timestamp(args.millis("from").unwrap_or(0))..=Timestamp(args.millis("to").unwrap_or(u64::MAX));
        let limit = args.get("limit");
        let visit = |position| {
            found.push(self.replica.text(state.placement(position).unwrap().unwrap().location));
            if Some(found.len()) == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        state.find_digest(topic, digest, &times, visit).unwrap();
        joined(found)
    }
}
