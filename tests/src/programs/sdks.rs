//! Finds the programs that use the gRPC SDKs.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{command, existing, repository, target};
use crate::grpc::Sdk;

pub(crate) fn driver(sdk: Sdk, directory: &Path) -> Command {
    match sdk {
        Sdk::Java => java("ferrymq.Driver".as_ref(), directory),
        Sdk::Go => command(&built("go/driver"), directory),
        Sdk::Python => python(&source("python/driver.py"), directory),
        Sdk::Node => node(&source("node/driver.cjs"), directory),
        Sdk::Rust => command(&built("rust/debug/driver"), directory),
    }
}

pub(crate) fn stubs(directory: &Path) -> Command {
    python(&source("python/stubs.py"), directory)
}

/// The SDK's program in examples/grpc.
pub fn example(sdk: Sdk, directory: &Path) -> Command {
    let examples = repository().join("examples/grpc");
    match sdk {
        Sdk::Java => java(&examples.join("Hello.java"), directory),
        Sdk::Go => command(&built("go/hello"), directory),
        Sdk::Python => python(&examples.join("hello.py"), directory),
        Sdk::Node => node(&examples.join("hello.cjs"), directory),
        Sdk::Rust => command(&built("rust/debug/hello"), directory),
    }
}

fn java(main: &Path, directory: &Path) -> Command {
    let mut java = super::java("grpc", directory);
    // The SDK has a worker for each processor, and a check from each group can block one on an answer that needs
    // another. So with two of both it can deadlock.
    java.arg("-XX:ActiveProcessorCount=4");
    // The SDK logs under the home directory, which the JVM does not take from HOME.
    java.arg("-Duser.home=.").arg(main);
    java
}

fn python(script: &Path, directory: &Path) -> Command {
    let mut python = command(&built("python/bin/python"), directory);
    python
        .env("PYTHONPATH", source("python/offline"))
        .env("PYTHONPYCACHEPREFIX", target().join("grpc/python/bytecode"));
    // The system's resolver finds localhost without a DNS server.
    python.env("GRPC_DNS_RESOLVER", "native").arg(script);
    python
}

fn node(script: &Path, directory: &Path) -> Command {
    let mut node = command(&built("node/node"), directory);
    node.env("NODE_PATH", built("node/node_modules")).arg("--require").arg(source("node/offline.cjs")).arg(script);
    node
}

fn built(path: &str) -> PathBuf {
    existing(target().join("grpc").join(path), "make drivers")
}

fn source(path: &str) -> PathBuf {
    repository().join("tests/grpc").join(path)
}
