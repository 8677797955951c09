//! A host, container or pod, as a loopback address and a folder.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrymq_tests::{Caller, HTTP_PORT, Hosts, Process, Sandbox, programs, wait};
use rustix::process::{Pid, Signal, kill_process};

use super::{output, read_shipped, shipped};

/// In commands, variables and files, these paths are moved into the machine's folder.
const MOVED: [&str; 4] = ["/etc/ferrymq", "/var/lib/ferrymq", "/usr/bin/ferrymq", "/usr/local/etc/haproxy"];

/// Its programs know the sandbox's [`Hosts`], and no other name.
pub struct Machine {
    pub ip: Ipv4Addr,
    pub variables: BTreeMap<String, String>,
    pub command: Vec<String>,
    process: Option<Process>,
    folder: PathBuf,
}

impl Machine {
    pub fn new(sandbox: &Sandbox, name: &str) -> Self {
        let (variables, command, process) = Default::default();
        let machine = Self { ip: sandbox.addresses(1)[0], variables, command, process, folder: sandbox.folder(name) };
        machine.mount(Path::new(programs::ferrymq(&machine.folder).get_program()), "/usr/bin/ferrymq");
        machine
    }

    /// With the programs, the variables and the command that the Dockerfile's last stage gives it.
    pub fn from_image(sandbox: &Sandbox, name: &str) -> Self {
        let (mut machine, dockerfile) = (Self::new(sandbox, name), read_shipped("Dockerfile"));
        for line in dockerfile.rsplit("\nFROM ").next().unwrap().lines() {
            match line.split_once(' ') {
                Some(("ENV", pair)) => {
                    machine.variables.extend(pair.split_once('=').map(|(name, value)| (name.into(), value.into())));
                }
                Some(("ENTRYPOINT" | "CMD", words)) => {
                    machine.command.extend(serde_json::from_str::<Vec<String>>(words).unwrap());
                }
                Some(("COPY", paths)) => {
                    let (sources, directory) = paths.rsplit_once(' ').unwrap();
                    for name in sources.split(' ').filter_map(|source| source.strip_prefix("deploy/image/")) {
                        machine.mount(&shipped("image").join(name), &format!("{directory}{name}"));
                    }
                }
                _ => {}
            }
        }
        machine
    }

    /// Where one of its absolute paths really is.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.folder.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn mount(&self, source: &Path, target: &str) {
        symlink(source, self.path(target)).unwrap();
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), self.moved(text)).unwrap();
    }

    fn moved(&self, text: &str) -> String {
        MOVED.iter().fold(text.to_owned(), |text, path| text.replace(path, &format!("{}{path}", self.folder.display())))
    }

    fn prepare(&self, words: &[impl AsRef<str>]) -> Command {
        let wrapper = Hosts::wrapper();
        let mut command = Command::new(&wrapper[0]);
        command.args(&wrapper[1..]).args(words.iter().map(|word| self.moved(word.as_ref())));
        command.current_dir(&self.folder).env_clear();
        command.env("PATH", format!("{}/usr/bin:/usr/bin:/bin", self.folder.display()));
        command.envs(self.variables.iter().map(|(name, value)| (name, self.moved(value))));
        command
    }

    /// Runs a program to its end, as `docker exec` does.
    pub fn run(&self, words: &[impl AsRef<str>]) -> Result<String, String> {
        output(&mut self.prepare(words))
    }

    /// Runs its own command to its end, with further arguments that are split at spaces.
    pub fn run_command(&self, arguments: &str) -> Result<String, String> {
        self.run(&Vec::from_iter(self.command.iter().map(String::as_str).chain(arguments.split_whitespace())))
    }

    /// Runs a line of shell, which may fail while leaders change, until it succeeds.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        wait::for_ok(line, || self.run(&["sh", "-c", line]))
    }

    pub fn start(&mut self, arguments: &[String]) {
        let log = self.folder.join("machine.log");
        self.process = Some(Process::spawn(self.prepare(&self.command).args(arguments), &log));
    }

    /// Its settings must pass the checks of a node on a network. It then listens on its own address alone.
    #[track_caller]
    pub fn start_node(&mut self) {
        let settings = self.run_command("--check").unwrap();
        assert!(settings.lines().any(|line| line.starts_with(r#"listen = "0.0.0.0""#)), "{settings}");
        // Segments are written in full before use.
        let own = [&format!("--listen={}", self.ip), "--set=segment_size=8MiB", "--stop-with-stdin"];
        self.start(&own.map(String::from));
    }

    pub fn passes(&self, probe: &str) -> bool {
        Caller::nobody().get((self.ip, HTTP_PORT), probe).is_ok_and(|(code, _)| code == 200)
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        wait::until(&format!("{} to be ready", self.folder.display()), || self.passes("/health/ready"));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// SIGTERM must reach the node through whatever has started it, and end it in good order.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let mut process = self.process.take().unwrap();
        let status = wait::for_some("a node to stop", || process.try_wait().unwrap());
        assert!(status.success(), "{status}");
    }
}

#[track_caller]
pub fn leader(nodes: &mut [Machine]) -> &mut Machine {
    let place = wait::for_some("a leader", || nodes.iter().position(|node| node.passes("/health/leader")));
    &mut nodes[place]
}
