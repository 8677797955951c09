//! What `dev` prints on stdout. Scripts parse the lines that start with `node`.

use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{self, PathBuf};
use std::time::Duration;

use ferrymq_node::settings::{Settings, host_port};
use tokio::sync::watch;
use tokio::time::timeout;

use super::roster::{Role, Roster};

/// How often a slow start is explained.
const PATIENCE: Duration = Duration::from_secs(10);

/// Prints a line and ignores a failure, so that the cluster goes on when nobody reads its output.
pub fn print(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}

pub fn node_line(id: u32, pid: u32, ip: IpAddr, state: &str) -> String {
    format!("node {id}  pid {pid}  {ip}  {state}")
}

pub fn banner(settings: &Settings, logs: Option<&str>) -> String {
    let host = settings.group_address.as_ref().unwrap_or(&settings.advertise);
    let (name_server, http) = (host_port(host, settings.ports.name), host_port(host, settings.ports.http));
    let grpc = host_port(host, settings.ports.grpc);
    let data_dir = path::absolute(&settings.data_dir).unwrap_or_else(|_| settings.data_dir.clone());
    let logs = logs.map_or(String::new(), |files| format!("  logs         {}\n", data_dir.join(files).display()));
    // The program is named as it was typed, since it may not be on the PATH.
    let program = PathBuf::from(std::env::args_os().next().unwrap_or("ferrymq".into()));
    format!(
        "FerryMQ is ready. Ctrl-C stops it; the data is kept.\n\n  \
           name server  {name_server}\n  \
           gRPC         {grpc}\n  \
           console      http://{http}/\n  \
           health       http://{http}/health/ready\n  \
           data         {}\n{logs}  \
           try          {} bench produce --server {name_server} --size 1024 --in-flight 64 --seconds 5\n",
        data_dir.display(),
        program.display(),
    )
}

/// Prints the banner once all `count` nodes are ready, and then each new leader.
pub async fn narrate(settings: Settings, count: usize, mut roster: watch::Receiver<Roster>) {
    let Some(first) = all_ready(count, &mut roster).await else { return };
    let mut leaders = Leaders::default();
    leaders.news(&first);
    let leader = first.leader().map(|(_, id, _)| id);
    let nodes = first.0.iter().map(|(&id, process)| {
        node_line(id, process.pid, process.ip, if leader == Some(id) { "leader" } else { "follower" })
    });
    print(&format!("{}\n{}", banner(&settings, Some("node-*.log")), Vec::from_iter(nodes).join("\n")));

    while roster.changed().await.is_ok() {
        let news = leaders.news(&roster.borrow_and_update());
        news.inspect(|line| print(line));
    }
}

async fn all_ready(count: usize, roster: &mut watch::Receiver<Roster>) -> Option<Roster> {
    loop {
        let ready = roster.wait_for(|roster| roster.ready().len() == count && roster.leader().is_some());
        if let Ok(ready) = timeout(PATIENCE, ready).await {
            return ready.ok().map(|roster| roster.clone());
        }
        for (id, process) in &roster.borrow().0 {
            if let Role::Unready { reason } = &process.role {
                tracing::warn!("still waiting for node {id}: {reason}");
            }
        }
    }
}

/// The last leader that was printed.
#[derive(Default)]
struct Leaders {
    term: u64,
    pid: Option<u32>,
}

impl Leaders {
    fn news(&mut self, roster: &Roster) -> Option<String> {
        let (term, id, process) = roster.leader().filter(|(term, ..)| *term >= self.term)?;
        self.term = term;
        (self.pid.replace(process.pid) != Some(process.pid)).then(|| node_line(id, process.pid, process.ip, "leader"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::roster::Process;
    use super::*;

    #[test]
    fn each_new_leader_is_printed_once() {
        let mut leaders = Leaders::default();
        let mut news = |claims: &[(u32, u32, u64)]| {
            let process = |pid, term| Process { pid, ip: [127, 0, 0, 2].into(), role: Role::Leader { term } };
            leaders.news(&Roster(claims.iter().map(|&(id, pid, term)| (id, process(pid, term))).collect()))
        };
        assert_eq!(news(&[(1, 1234, 1)]).unwrap(), "node 1  pid 1234  127.0.0.2  leader");
        assert_eq!(news(&[]), None);
        assert_eq!(news(&[(1, 1234, 2)]), None);
        assert_eq!(news(&[(1, 1234, 2), (2, 20, 3)]).unwrap(), "node 2  pid 20  127.0.0.2  leader");
        assert_eq!(news(&[(1, 1234, 2)]), None, "a deposed leader");
        assert_eq!(news(&[(2, 21, 4)]).unwrap(), "node 2  pid 21  127.0.0.2  leader");
    }
}
