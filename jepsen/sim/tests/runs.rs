//! Runs of the simulator's own program.

use std::process::Command;

struct Run {
    has_passed: bool,
    report: String,
    trace: String,
}

impl Run {
    fn of(arguments: &str) -> Self {
        let output = Command::new(env!("CARGO_BIN_EXE_ferrymq-sim")).args(arguments.split(' ')).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { has_passed: output.status.success(), report: text(output.stdout), trace: text(output.stderr) }
    }

    /// Of every byte that was sent or written, with its time.
    fn digest(&self) -> &str {
        self.report.lines().find(|line| line.starts_with("digest")).expect(&self.report)
    }
}

#[test]
fn seeds_pass() {
    let run = Run::of("--seeds 0..4");
    assert!(run.has_passed && run.report.contains("4 of 4 seeds"), "{}", run.report);
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second, quiet] = ["--seeds 4 --trace", "--seeds 4 --trace", "--seeds 4"].map(Run::of);
    assert!(first.trace.contains("fault: ") && first.trace.contains("the group has a leader"), "{}", first.trace);
    assert_eq!(first.trace, second.trace);
    assert_eq!([first.digest(), second.digest()], [quiet.digest(); 2]);
}

#[test]
fn sabotage_is_caught() {
    let cases = [
        ("secret-recall", "lost write"),
        ("lying-disks", "no service"),
        ("rollback", "inconsistent offset"),
        ("no-barrier", "stale read"),
        ("resend", "duplicate"),
        ("fast-clocks", "early timer"),
        ("no-heal", "no service"),
        ("idle", "too little"),
    ];
    let check = |(sabotage, anomaly)| {
        let Run { has_passed, report, .. } = Run::of(&format!("--seeds 1 --sabotage {sabotage}"));
        assert!(!has_passed && report.starts_with(&format!("seed 1: {anomaly}")), "{sabotage}: {report}");
    };
    std::thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(move || check(case))));
}
