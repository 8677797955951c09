//! Finds the programs that the tests run. One that is missing fails the test.

pub mod sdks;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Where a JVM finds its sandbox's hosts file, seen from its own folder.
const SANDBOX_HOSTS: &str = "../hosts";

/// Small and quick to start, since several tests share a few cores.
const JVM_FLAGS: &[&str] = &[
    "-Xmx512m",
    "-Xss512k",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    // Standard output belongs to the driver protocol.
    "-XX:+DisplayVMOutputToStderr",
];

/// RocketMQ's store unmaps its files through the JDK's internals.
pub const STOCK_BROKER_FLAGS: [&str; 3] = [
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the repository")
}

pub fn target() -> PathBuf {
    repository().join("target")
}

pub fn ferrymq(directory: &Path) -> Command {
    let path = env::var_os("FERRYMQ_BIN").expect("FERRYMQ_BIN must name the binary to test; `make black-box` sets it");
    command(&existing(repository().join(path), "make build"), directory)
}

/// Another binary than the one under test, if `binary` names one.
pub fn ferrymq_at(binary: Option<&Path>, directory: &Path) -> Command {
    binary.map_or_else(|| ferrymq(directory), |path| command(&existing(path.to_owned(), "make upgrade"), directory))
}

/// The words that run a command as root in a new namespace of some kind, as `--net`.
pub fn unshare(kind: &str) -> Vec<String> {
    // In a user namespace, the real root would lose its rights to other users' files.
    let as_root = (!rustix::process::geteuid().is_root()).then_some("--map-root-user");
    ["unshare", kind].into_iter().chain(as_root).map(String::from).collect()
}

/// The same, by way of a script that ends in `exec "$@"`.
pub fn unshare_with(kind: &str, script: &str) -> Vec<String> {
    [unshare(kind), ["sh", "-c", script, "sh"].map(String::from).into()].concat()
}

pub fn library(name: &str) -> PathBuf {
    existing(target().join(name), "make drivers")
}

pub fn go_driver(directory: &Path, has_tls: bool) -> Command {
    command(&existing(target().join(if has_tls { "go/driver-tls" } else { "go/driver" }), "make drivers"), directory)
}

pub fn cpp_driver(directory: &Path) -> Command {
    let mut python = command(&existing(target().join("cpp/bin/python"), "make drivers"), directory);
    // The Python drivers share the module that speaks the driver protocol.
    python.env("PYTHONPATH", repository().join("tests/grpc/python"));
    python.env("PYTHONPYCACHEPREFIX", target().join("cpp/bytecode")).arg(repository().join("tests/cpp/driver.py"));
    python
}

/// The driver, the Chromium that it is to start, and the library that keeps that on loopback.
pub fn browser_driver(directory: &Path) -> (Command, PathBuf, PathBuf) {
    let built = |name| existing(target().join("console").join(name), "make drivers");
    let mut node = command(&built("node"), directory);
    node.env("NODE_PATH", built("node_modules")).env("TMPDIR", directory);
    node.arg(repository().join("tests/console/driver.cjs"));
    (node, built("chromium"), built("loopback.so"))
}

/// `program` is a profile of tests/java/pom.xml. The caller adds the main class.
pub fn java(program: &str, directory: &Path) -> Command {
    java_with(program, directory, JVM_FLAGS)
}

pub fn java_with(program: &str, directory: &Path, jvm_flags: &[&str]) -> Command {
    let jars = existing(target().join("java").join(program), "make drivers");
    let mut java = command(&existing(target().join("java/java"), "make drivers"), directory);
    // With a hosts file of its own, the JVM asks no DNS server, and can reach no outside host by name.
    if directory.join(SANDBOX_HOSTS).is_file() {
        java.arg(format!("-Djdk.net.hosts.file={SANDBOX_HOSTS}"));
        // The JVM and its gRPC library would each keep an address for 30 s.
        java.args(["-Dsun.net.inetaddr.ttl=0", "-Dsun.net.inetaddr.negative.ttl=0", "-Dnetworkaddress.cache.ttl=0"]);
    } else {
        let names = format!("127.0.0.1 localhost {}", host_name());
        fs::write(directory.join("hosts"), names).expect("cannot write a hosts file");
        java.arg("-Djdk.net.hosts.file=hosts");
    }
    java.args(jvm_flags).args(["-Djava.io.tmpdir=.", "-cp"]).arg(jars.join("*"));
    java
}

pub(crate) fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default()
}

/// The environment is dropped because all of these programs take settings from it.
fn command(program: &Path, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env_clear().env("HOME", directory).env("TZ", "UTC").env("RUST_BACKTRACE", "1");
    command
}

fn existing(path: PathBuf, fix: &str) -> PathBuf {
    assert!(path.exists(), "{} is missing; run `{fix}`", path.display());
    path
}
