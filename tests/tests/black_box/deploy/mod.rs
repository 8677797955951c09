//! What `deploy/` ships, started as plain processes. No container engine, kubelet or systemd takes part.

mod chart;
mod compose;
mod dns;
mod hosts;
mod machine;
mod monitoring;

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use ferrymq_tests::{Caller, Raw, Sandbox, programs, wait};

fn shipped(path: &str) -> PathBuf {
    programs::repository().join("deploy").join(path)
}

fn read_shipped(path: &str) -> String {
    fs::read_to_string(shipped(path)).unwrap()
}

fn tool(name: &str) -> String {
    let path = programs::target().join("deploy").join(name);
    assert!(path.exists(), "{} is missing; run `make drivers`", path.display());
    path.display().to_string()
}

/// The output of Helm or Compose, run in `deploy/` with no variables but those given.
#[track_caller]
fn render(sandbox: &Sandbox, command: &str, variables: &[(&str, String)]) -> String {
    let (name, arguments) = command.split_once(' ').unwrap();
    let mut command = Command::new(tool(name));
    command.args(arguments.split(' ')).current_dir(shipped("")).env_clear().env("HOME", sandbox.folder(name));
    output(command.envs(variables.iter().cloned())).unwrap()
}

fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(out + &error) }
}

/// Waits until a name port routes a topic to these addresses and no others.
#[track_caller]
fn wait_for_routes(caller: &Caller, name_port: impl Into<SocketAddr>, topic: &str, expected: &[&str]) {
    let name_port = Raw::connect_as(caller, name_port);
    wait::for_value("the route", expected.iter().map(|address| address.to_string()).collect(), || {
        let groups = name_port.route(topic).into_iter().flat_map(|route| route.broker_datas);
        BTreeSet::from_iter(groups.flat_map(|group| group.broker_addrs.into_values()))
    });
}
