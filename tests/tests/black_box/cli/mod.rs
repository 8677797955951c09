//! The commands for operators, typed into a shell.

mod consumers;
mod copies;
mod doctor;
mod every_command;
mod messages;
mod timers;
mod topics;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ferrymq_tests::{Cluster, NodeId, Process, programs, wait};
use serde_json::Value;

/// Bash in a folder of its own, with `ferrymq` on its path and one node as its server.
struct Shell {
    folder: PathBuf,
    server: String,
}

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    error: String,
}

impl Shell {
    fn new(cluster: &Cluster, node: NodeId) -> Self {
        Self { folder: cluster.sandbox().folder("shell"), server: cluster.ip(node).to_string() }
    }

    fn prepare(&self, mut command: Command) -> Command {
        let binary = PathBuf::from(programs::ferrymq(&self.folder).get_program());
        command.current_dir(&self.folder).env_clear().env("HOME", &self.folder).env("TERM", "xterm").env("TZ", "UTC");
        command.env("PATH", format!("{}:/usr/bin:/bin", binary.parent().and_then(Path::to_str).unwrap()));
        command.env("FERRYMQ_SERVER", &self.server);
        command
    }

    /// It has no terminal and no input. A hang ends with status 124.
    fn run(&self, script: &str) -> Ran {
        let mut bash = self.prepare(Command::new("timeout"));
        bash.arg(wait::PATIENCE.as_secs().to_string()).args(["bash", "--norc", "-e", "-o", "pipefail", "-c", script]);
        let output = bash.stdin(Stdio::null()).output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), out, error }
    }

    /// One command in the background. Its output goes to the file `name`, and its errors to `name.log`.
    fn start(&self, command: &str, name: &str) -> Process {
        let (mut program, out) = (self.prepare(programs::ferrymq(&self.folder)), self.folder.join(name));
        let stdout = fs::File::create(&out).unwrap().into();
        Process::spawn_with_stdout(program.args(command.split(' ')), stdout, &out.with_extension("log"))
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.code, Some(0), "{script}: {ran:#?}");
        ran.out
    }

    #[track_caller]
    fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{script} --json"))).unwrap()
    }

    /// It succeeds, and prints all of these.
    #[track_caller]
    fn says(&self, script: &str, parts: &[&str]) {
        let out = self.ok(script);
        assert!(has(&out, parts), "{script} does not say {parts:?}:\n{out}");
    }

    #[track_caller]
    fn comes_to_say(&self, script: &str, parts: &[&str]) {
        wait::for_ok(&format!("`{script}` to say {parts:?}"), || {
            let ran = self.run(script);
            if ran.code == Some(0) && has(&ran.out, parts) { Ok(()) } else { Err(ran) }
        });
    }

    /// It exits with 1, and its error has all of these. Returns its output.
    #[track_caller]
    fn fails(&self, script: &str, parts: &[&str]) -> String {
        let ran = self.run(script);
        assert!(ran.code == Some(1) && has(&ran.error, parts), "{script} should fail with {parts:?}: {ran:#?}");
        ran.out
    }

    /// Runs the command on a terminal, and types `answer`. The output is all that the terminal has shown.
    fn on_terminal(&self, command: &str, answer: &str) -> Ran {
        self.run(&format!("echo '{answer}' | script --quiet --return --command '{command}' /dev/null"))
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.folder.join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }
}

/// However wide the columns are.
fn has(text: &str, parts: &[&str]) -> bool {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n");
    let text = String::from_iter(lines);
    parts.iter().all(|part| text.contains(part))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbered_lines(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| format!("{number}\n")).collect()
}
