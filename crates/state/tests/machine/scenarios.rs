//! Runs the files in `tests/scenarios`.
//!
//! A file is a series of blocks: commands, a line of four dashes, the output that they must give, and a blank line.
//! Each command is an entry of its own, and one that succeeds with nothing to tell prints nothing. Time starts at
//! zero. The commands are listed in [`crate::script`].

use std::path::Path;

use crate::script::Script;

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios");

macro_rules! scenarios {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            run(stringify!($name));
        })*

        #[test]
        fn every_file_is_run() {
            let files = std::fs::read_dir(DIR).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
            let mut files: Vec<_> = files.collect();
            files.sort();
            assert_eq!(files, [$(concat!(stringify!($name), ".txt")),*]);
        }
    };
}

scenarios!(
    access,
    breaks,
    carry,
    checks,
    clients,
    config,
    consumer_groups,
    deduplication,
    expiry,
    grace,
    kept,
    key_index,
    leases,
    lite,
    locks,
    lost,
    message_groups,
    message_status,
    mixed_groups,
    offsets,
    queues,
    quota,
    read_only,
    recall,
    redrive,
    replies,
    resets,
    restart,
    retries,
    rewind,
    runs,
    shrinking,
    skips,
    starts,
    stuck_key,
    sweep,
    timer_counts,
    timers,
    topics,
    transactions,
    trim
);

/// Runs a scenario twice, since a restart between any two blocks must change nothing.
fn run(name: &str) {
    let text = std::fs::read_to_string(Path::new(DIR).join(name).with_extension("txt")).unwrap();
    let lines: Vec<_> = (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with('#')).collect();
    for restarts in [false, true] {
        let mut script = Script::new();
        for block in lines.split(|(_, line)| line.is_empty()).filter(|block| !block.is_empty()) {
            let at = format!("{name}.txt:{}{}", block[0].0, if restarts { ", after a restart" } else { "" });
            let block: Vec<_> = block.iter().map(|&(_, line)| line).collect();
            let dashes = block.iter().position(|&line| line == "----").unwrap_or_else(|| panic!("{at}: no dashes"));
            println!("{at}");
            let found: Vec<_> = block[..dashes].iter().flat_map(|command| script.run(command)).collect();
            let expected = &block[dashes + 1..];
            assert!(found == expected, "{at}\n\nexpected:\n{}\n\nfound:\n{}\n", expected.join("\n"), found.join("\n"));
            if restarts {
                script.run("flush");
                script.run("restart");
            }
        }
    }
}
