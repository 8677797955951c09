//! The verbs of where consumers start, how they are moved, and what they skip.

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer::Start;
use ferrymq_state::{OffsetOrigin, pb};

use super::Script;
use super::args::{Args, group_queue};
use super::commands::creation;
use super::output::{joined, time};

impl Script {
    pub(super) fn consuming_command(&self, verb: &str, args: &mut Args<'_>) -> Option<Kind> {
        let id = |name: &str| self.replica.state().catalog().find_topic(name).map_or(0, |topic| topic.id.0);
        Some(match verb {
            // commit GROUP (QUEUE OFFSET)... [served=START [jumped-from=N] [before-reset]] [outsider] [no-create]
            "commit" => {
                let (is_outsider, groups) = (args.flag("outsider"), creation(args));
                let reset_index = if args.flag("before-reset") { 0 } else { u64::MAX };
                let (group, start, jumped_from) = (args.word(), args.get("served"), args.get::<u64>("jumped-from"));
                let pairs = args.rest();
                let offsets = pairs.chunks(2).map(|pair| {
                    let (queue, offset) = (group_queue(&group, &pair[0]), pair[1].parse().unwrap());
                    let served = start.map(|start| pb::commit::Served {
                        topic: id(&queue.topic),
                        start,
                        end: offset,
                        gaps: Vec::from_iter(jumped_from.map(|from| pb::commit::Gap { start: from, end: start })),
                        reset_index,
                    });
                    pb::commit::Offset { queue: Some(queue), offset, served, is_outsider }
                });
                Kind::Commit(pb::Commit { offsets: offsets.collect(), groups })
            }
            // resume GROUP QUEUE OFFSET [running]
            "resume" => {
                let was_running = args.flag("running");
                let (groups, queue) = (creation(args), group_queue(&args.word(), &args.word()));
                let (offset, topic) = (args.word().parse().unwrap(), id(&queue.topic));
                Kind::Resume(pb::Resume { queue: Some(queue), offset, topic, groups, was_running })
            }
            // introduce TOPIC GROUP... [since=TIME] [unknown=BOOL]
            "introduce" => {
                let (groups, topic, since_millis) =
                    (creation(args), id(&args.word()), args.millis("since").unwrap_or(0));
                let readers =
                    args.rest().into_iter().map(|it| pb::introduce::Reader { consumer_group: it, since_millis });
                Kind::Introduce(pb::Introduce {
                    topic,
                    readers: readers.collect(),
                    groups,
                    has_unknown: args.get("unknown"),
                })
            }
            "retire" => Kind::RetireQueues(pb::RetireQueues { topic: id(&args.word()) }),
            "restored" => Kind::Restored(pb::Restored { index: self.replica.end() }),
            _ => return None,
        })
    }

    pub(super) fn consuming_query(&self, verb: &str, args: &mut Args<'_>) -> Option<Vec<String>> {
        let state = self.replica.state();
        Some(match verb {
            // start GROUP QUEUE [wish=LAST|FIRST|TIMESTAMP]
            "start" => {
                let wish = args.get::<String>("wish").map(|name| Start::from_str_name(&name).unwrap());
                let start = state.start(&args.word(), self.queue(&args.word()), wish).unwrap();
                vec![start.map_or("as it likes".to_owned(), |offset| format!("at {offset}"))]
            }
            // pull GROUP QUEUE OFFSET (led | outdated | pushed | pulled | browsed)
            "pull" => {
                let (group, queue, offset) = (args.word(), self.queue(&args.word()), args.word().parse().unwrap());
                let (word, all) = (
                    args.word(),
                    [
                        OffsetOrigin::Led,
                        OffsetOrigin::Outdated,
                        OffsetOrigin::Pushed,
                        OffsetOrigin::Pulled,
                        OffsetOrigin::Browsed,
                    ],
                );
                let held = all.into_iter().find(|held| format!("{held:?}").eq_ignore_ascii_case(&word)).unwrap();
                let topic = state.catalog().topic_by_id(queue.topic).unwrap().1;
                let moved =
                    state.corrected_offset(&group, &topic, queue, (QueueOffset(offset), held), self.now).unwrap();
                vec![moved.map_or("served".to_owned(), |offset| format!("moved to {offset}"))]
            }
            // behind GROUP
            "behind" => {
                let all = state.progress(Some(&args.word()), self.now).unwrap().into_iter();
                all.map(|it| format!("{}: ready={} in-flight={}", it.topic, it.behind().ready, it.behind().in_flight))
                    .collect()
            }
            "past-the-end" => {
                let all = state.offsets_past_the_end(usize::MAX).unwrap().into_iter();
                all.map(|it| format!("{} in {}/{}", it.consumer_group, it.topic, it.queue)).collect()
            }
            // skips GROUP
            "skips" => {
                let mut lines = Vec::new();
                for progress in state.progress(Some(&args.word()), self.now).unwrap() {
                    let (topic, name) = (&progress.topic, |it: pb::skip::Cause| it.as_str_name().to_lowercase());
                    lines.extend(progress.skipped.skips.iter().map(|(queue, it)| {
                        let (cause, at) = (name(it.cause()), time(Timestamp(it.time_millis)));
                        format!("{topic}/{queue} {}..{}: {} by {cause} at {at}", it.start, it.end, it.count)
                    }));
                    let totals =
                        progress.skipped.totals.iter().map(|(&cause, count)| format!("{}={count}", name(cause)));
                    lines.extend((totals.len() > 0).then(|| format!("{topic} in all: {}", joined(totals))));
                }
                lines
            }
            _ => return None,
        })
    }
}
