//! Ends a test that takes too much memory, before the kernel ends something else.

use std::time::Duration;
use std::{fs, process, thread};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// The nodes and the drivers end with this process.
pub fn cap_memory(mebibytes_max: u64) {
    thread::spawn(move || {
        loop {
            let mebibytes = resident_kibibytes(process::id()) >> 10;
            if mebibytes > mebibytes_max {
                eprintln!("the test's processes hold {mebibytes} MiB, and --memory-max is {mebibytes_max}");
                process::exit(1);
            }
            thread::sleep(LOOK_INTERVAL);
        }
    });
}

/// Returns the resident size of a process and all its descendants.
fn resident_kibibytes(root: u32) -> u64 {
    let read = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let number =
            |name| status.lines().find_map(|it| it.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
        Some([number("Pid:")?, number("PPid:")?, number("VmRSS:")?])
    };
    let all: Vec<[u64; 3]> = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect();
    let (mut family, mut sum) = (vec![u64::from(root)], 0);
    while let Some(member) = family.pop() {
        sum += all.iter().find(|[pid, ..]| *pid == member).map_or(0, |[.., resident]| *resident);
        family.extend(all.iter().filter(|[_, parent, _]| *parent == member).map(|[pid, ..]| pid));
    }
    sum
}
