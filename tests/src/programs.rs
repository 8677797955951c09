//! Finds the programs that the tests run. One that is missing fails the test.

pub mod sdks;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::hosts;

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

pub fn library(name: &str) -> PathBuf {
    existing(target().join(name), "make drivers")
}

pub fn go_driver(directory: &Path) -> Command {
    command(&existing(target().join("go/driver"), "make drivers"), directory)
}

/// `program` is a profile of tests/java/pom.xml. The caller adds the main class.
pub fn java(program: &str, directory: &Path) -> Command {
    java_with(program, directory, JVM_FLAGS)
}

pub fn java_with(program: &str, directory: &Path, jvm_flags: &[&str]) -> Command {
    let jars = existing(target().join("java").join(program), "make drivers");
    let mut java = command(&existing(target().join("java/java"), "make drivers"), directory);
    // With a hosts file of its own, the JVM asks no DNS server, and can reach no outside host by name.
    if directory.join(hosts::FROM_FOLDER).is_file() {
        java.arg(format!("-Djdk.net.hosts.file={}", hosts::FROM_FOLDER));
        // The JVM and its gRPC library would each keep an address for 30 s.
        java.args(["-Dsun.net.inetaddr.ttl=0", "-Dsun.net.inetaddr.negative.ttl=0", "-Dnetworkaddress.cache.ttl=0"]);
    } else {
        let names = format!("127.0.0.1 localhost {}", hosts::own_name());
        fs::write(directory.join("hosts"), names).expect("cannot write a hosts file");
        java.arg("-Djdk.net.hosts.file=hosts");
    }
    java.args(jvm_flags).args(["-Djava.io.tmpdir=.", "-cp"]).arg(jars.join("*"));
    java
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
