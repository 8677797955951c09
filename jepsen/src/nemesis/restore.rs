//! A group is lost, and comes back from a backup while its applications keep running.

use std::fs;

use ferrymq_tests::programs;
use rand::prelude::*;
use rustix::process::Signal;

use super::topics::outcome;
use super::{ActiveFault, Target, storage};
use crate::history::{Event, Status};
use crate::testbed::{PATIENCE, PEER_SECRET, within};

/// About as many messages as the restore takes back, so that queues may pass the offsets that consumers hold.
const BURST_MAX: u32 = 100;

pub(super) fn restore<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    outcome(try_restore(target))
}

fn try_restore(target: &mut Target<'_>) -> Result<String, String> {
    let (context, group, cluster) = (target.context, target.group, &target.group.cluster);
    let index = context.groups.iter().position(|it| it.cluster.group() == cluster.group()).expect("it is one of them");
    let streams = || context.applications.streams.iter().filter(|((_, of), _)| *of == index).map(|(_, stream)| stream);
    // The commands run in the cluster's folder, which is beside this one.
    let folder = cluster.sandbox().folder("backup");
    let path = format!("../{}", folder.file_name().unwrap_or_default().display());
    fs::write(folder.join("secret"), PEER_SECRET).map_err(|cause| format!("cannot write the peer secret: {cause}"))?;

    let start = context.recorder.now();
    cluster.try_run(1, &format!("backup {path}/data --group {} --peer-secret-file {path}/secret", cluster.group()))?;
    streams().for_each(|stream| stream.burst(target.rng.random_range(0..BURST_MAX)));
    target.pause(1.0..6.0);
    // The records of skips go back too.
    within(PATIENCE, || context.look_at_all().is_ok());
    group.end(&group.nodes(), Signal::KILL);
    context.note(index, [start, context.recorder.now()], Status::Ok, Event::Restore {});

    group.nodes().into_iter().for_each(|node| _ = storage::wipe(&cluster.data_dir(node), &mut target.rng));
    let mut command = programs::ferrymq(&folder);
    command.args(["restore", "data", "--node-id=1", "--peers", &cluster.launch(1).peers]);
    let output = command.arg("--data-dir").arg(cluster.data_dir(1)).output().expect("cannot run ferrymq restore");
    assert!(output.status.success(), "cannot restore a backup: {}", String::from_utf8_lossy(&output.stderr));
    _ = fs::remove_dir_all(folder);
    streams().for_each(|stream| stream.burst(target.rng.random_range(0..2 * BURST_MAX)));
    // Until the others have joined, what the group acknowledges has one copy, which the next fault could destroy.
    group.wait_until_whole(PATIENCE)?;
    Ok(cluster.group().to_owned())
}
