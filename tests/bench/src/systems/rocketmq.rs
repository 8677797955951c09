//! Apache RocketMQ: a name server, three brokers, and for gRPC a proxy.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;

use ferrymq_tests::{BROKER_PORT, GRPC_PORT, NAME_PORT, Process, Raw, Sandbox, programs, wait};
use ferrymq_wire::body::{ClusterInfo, JsonBody};
use ferrymq_wire::{Frame, request};
use serde_json::json;

use super::Servers;
use super::endpoints::{Endpoints, GROUP};
use crate::generator::{JVM_FLAGS, Outcome};
use crate::workload::{Pace, Workload};

/// Some of a broker's ports are bound on every address, so the brokers differ by port.
const IP: Ipv4Addr = Ipv4Addr::LOCALHOST;
const PORT_STEP: u16 = 10;
const DLEDGER_PORT: u16 = 40911;
/// The warm-up for code that the first one has not run, which includes the whole proxy.
const PREPARE_SECONDS: u32 = 50;

/// A full queue is to slow the sends down, and not to fail them.
const SETTINGS: &str = "
brokerFastFailureEnable=false
osPageCacheBusyTimeOutMills=10000
transactionTimeOut=60000
";

#[derive(Clone, Copy)]
pub enum Mode {
    Dledger,
    DledgerSync,
    /// Each thread that releases timers waits for its majority, so the default of three caps them. More seem to
    /// slow plain sends.
    DledgerTimers,
    MasterSlave,
}

impl Mode {
    fn settings(self, node: u16) -> String {
        let peers = Vec::from_iter((0..3).map(|node| format!("n{node}-{IP}:{}", DLEDGER_PORT + node))).join(";");
        let identity = format!("dLegerGroup={GROUP}\ndLegerPeers={peers}\ndLegerSelfId=n{node}\n");
        let dledger = format!("enableDLegerCommitLog=true\n{identity}enableBatchPush=true\n");
        let role = if node == 0 { "SYNC_MASTER" } else { "SLAVE" };
        match self {
            Self::Dledger => dledger,
            Self::DledgerSync => dledger + "flushDiskType=SYNC_FLUSH",
            Self::DledgerTimers => dledger + "timerPutMessageThreadNum=64",
            Self::MasterSlave => {
                format!(
                    "brokerId={node}\nbrokerRole={role}\nflushDiskType=SYNC_FLUSH\ntotalReplicas=3\ninSyncReplicas=2"
                )
            }
        }
    }
}

pub struct RocketMq {
    brokers: Vec<Process>,
    /// The name server, and the proxy once it is needed.
    others: Vec<Process>,
    sandbox: Arc<Sandbox>,
}

impl RocketMq {
    pub fn start(sandbox: Arc<Sandbox>, mode: Mode) -> Self {
        let others = vec![spawn(&sandbox, "namesrv.NamesrvStartup", "-c", &format!("bindAddress={IP}"))];
        wait_for_port(NAME_PORT);
        let broker = |node: u16| {
            let port = BROKER_PORT + PORT_STEP * node;
            let identity = format!("brokerName={GROUP}\nbrokerIP1={IP}\nbrokerIP2={IP}\nlistenPort={port}\n");
            let identity = format!("{identity}haListenPort={}\nnamesrvAddr={IP}:{NAME_PORT}", port + 1);
            spawn(&sandbox, "broker.BrokerStartup", "-c", &format!("{identity}{SETTINGS}{}", mode.settings(node)))
        };
        let this = Self { brokers: (0..3).map(broker).collect(), others, sandbox };
        wait::until("a first send to be replicated", || {
            let flags = ["--messages=1", "--read=never"].map(str::to_owned).into();
            this.endpoints().produce("Probe", flags).is_ok()
        });
        this
    }

    fn endpoints(&self) -> Endpoints<'_> {
        let name_server = SocketAddr::from((IP, NAME_PORT));
        let broker = wait::for_some("three brokers, and a master among them", || {
            let answer = Raw::connect(name_server).call(Frame::request(request::GET_BROKER_CLUSTER_INFO));
            let group = ClusterInfo::decode(&answer.body).ok()?.broker_addr_table.remove(GROUP)?;
            group.master().filter(|_| group.broker_addrs.len() == 3)?.parse().ok()
        });
        Endpoints { sandbox: &self.sandbox, name_server, broker, grpc: (IP, GRPC_PORT).into() }
    }
}

impl Servers for RocketMq {
    fn pids(&self) -> Vec<u32> {
        self.brokers.iter().chain(&self.others).map(|process| process.id()).collect()
    }

    fn prepare(&mut self, workload: Workload) -> anyhow::Result<()> {
        if workload == Workload::Grpc {
            let settings = json!({
                "rocketMQClusterName": "DefaultCluster",
                "namesrvAddr": format!("{IP}:{NAME_PORT}"),
                "enableTopicMessageTypeCheck": false,
            });
            self.others.push(spawn(&self.sandbox, "proxy.ProxyStartup", "-pc", &settings.to_string()));
            wait_for_port(GRPC_PORT);
        }
        if matches!(workload, Workload::Grpc | Workload::Timers) {
            self.generate(workload, Pace::unmeasured(PREPARE_SECONDS))?;
        }
        Ok(())
    }

    fn generate(&mut self, workload: Workload, pace: Pace) -> anyhow::Result<Outcome> {
        if workload != Workload::Pause {
            return self.endpoints().generate(workload, pace);
        }
        let leader = (self.endpoints().broker.port() - BROKER_PORT) / PORT_STEP;
        let leader = self.brokers.remove(leader.into());
        self.endpoints().pause(pace, || drop(leader))
    }
}

/// `flag` is the one that names the file of `settings`.
fn spawn(sandbox: &Sandbox, class: &str, flag: &str, settings: &str) -> Process {
    let folder = sandbox.folder(class);
    fs::write(folder.join("settings"), settings).expect("cannot write RocketMQ's settings");
    let mut java = programs::java_with("rocketmq", &folder, JVM_FLAGS);
    java.args(programs::STOCK_BROKER_FLAGS).env("ROCKETMQ_HOME", &folder);
    // The store and the logs go under user.home. Without an address, RocketMQ's own clients ask a public host for one.
    java.args([format!("-Duser.home={}", folder.display()), format!("-Drocketmq.namesrv.addr={IP}:{NAME_PORT}")]);
    java.arg(format!("org.apache.rocketmq.{class}")).args([flag, "settings"]);
    Process::spawn(&mut java, &folder.join("output.log"))
}

fn wait_for_port(port: u16) {
    wait::for_ok(&format!("RocketMQ to listen on port {port}"), || TcpStream::connect((IP, port)));
}
