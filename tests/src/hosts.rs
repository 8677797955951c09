//! Host names that only the processes of one sandbox know.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::{Sandbox, programs};

const LINE_LEN: usize = 128;
const MOUNT: &str =
    r#"mount --bind ../hosts /etc/hosts && mount --bind ../nsswitch.conf /etc/nsswitch.conf && exec "$@""#;

/// A hosts file for the JVMs that start later, and for the nodes that have [`Hosts::wrapper`]. Neither asks DNS.
pub struct Hosts {
    path: PathBuf,
    names: BTreeMap<String, Ipv4Addr>,
}

impl Hosts {
    pub fn new(sandbox: &Sandbox) -> Self {
        fs::write(sandbox.directory().join("nsswitch.conf"), "hosts: files\n").expect("cannot write nsswitch.conf");
        let mut hosts = Self { path: sandbox.directory().join("hosts"), names: BTreeMap::new() };
        hosts.set("localhost", Ipv4Addr::LOCALHOST);
        hosts.set(programs::host_name().trim(), Ipv4Addr::LOCALHOST);
        hosts
    }

    /// Adds a name, or moves it.
    pub fn set(&mut self, name: &str, ip: Ipv4Addr) {
        self.names.insert(name.to_owned(), ip);
        // The file is written in place and never shrinks, since a mount keeps to the file, and it may be read at any
        // moment.
        let lines = self.names.iter().map(|(name, ip)| format!("{:LINE_LEN$}\n", format!("{ip} {name}")));
        let file = File::options().create(true).write(true).truncate(false).open(&self.path);
        file.and_then(|mut file| file.write_all(String::from_iter(lines).as_bytes())).expect("cannot write the hosts");
    }

    /// Returns the wrapper of a [`Launch`](crate::Launch) that gives the node a mount namespace of its own, with this
    /// file as /etc/hosts.
    pub fn wrapper() -> Vec<String> {
        programs::unshare_with("--mount", MOUNT)
    }
}
