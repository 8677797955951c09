//! An Apache RocketMQ broker, from its published jars.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustix::process::Signal;

use crate::driver::Site;
use crate::process::{self, Process};
use crate::sandbox::Sandbox;
use crate::{BROKER_PORT, Client, Driver, NAME_PORT, Queue, Raw, Tuning, programs, wait};

/// Killed on drop, so it does not unregister.
pub struct StockBroker {
    process: Process,
    ip: Ipv4Addr,
    name_server: String,
    sandbox: Arc<Sandbox>,
}

impl StockBroker {
    /// The stock broker's broker name.
    pub const NAME: &str = "stock";

    /// A broker with a stock name server and no FerryMQ, which shows what upstream does. `settings` are `KEY=VALUE`.
    #[track_caller]
    pub fn standalone(settings: &[&str]) -> Self {
        Self::start(Arc::new(Sandbox::new()), None, settings)
    }

    #[track_caller]
    pub(crate) fn start(sandbox: Arc<Sandbox>, name_server: Option<String>, settings: &[&str]) -> Self {
        let (ip, folder) = (sandbox.addresses(1)[0], sandbox.folder("stock-broker"));
        let name_server = name_server.unwrap_or(format!("{ip}:{NAME_PORT}"));
        let mut java = programs::java("broker", &folder);
        java.args(programs::STOCK_BROKER_FLAGS);
        java.args(["ferrymq.Broker", &ip.to_string(), &name_server]).args(settings);
        let log = folder.join("output.log");
        let mut process = Process::spawn(&mut java, &log);
        wait::until("the stock broker to start", || {
            assert!(!process.has_ended(), "the stock broker has ended");
            std::fs::read_to_string(&log).is_ok_and(|log| log.lines().any(|line| line.starts_with("The broker[")))
        });
        let broker = Self { process, ip, name_server, sandbox };
        // RocketMQ gives each broker a topic of its own name, so that route shows that it has registered.
        broker.wait_for_route(Self::NAME);
        broker
    }

    /// Begins a planned stop, by SIGTERM.
    pub fn stop(&self) {
        process::signal(self.process.id(), Signal::TERM).expect("cannot signal the stock broker");
    }

    pub fn address(&self) -> SocketAddr {
        (self.ip, BROKER_PORT).into()
    }

    #[track_caller]
    pub fn raw(&self) -> Raw {
        Raw::connect(self.address())
    }

    /// Creates a topic on this broker, waits for its route, and returns its queues here.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, queues: u32) -> Vec<Queue> {
        self.raw().create_topic(topic, queues);
        self.wait_for_route(topic);
        Queue::all(topic, Self::NAME, queues)
    }

    /// Stock clients of this broker's name server, whose admin calls go to this broker.
    #[track_caller]
    pub fn driver(&self, client: Client) -> Driver {
        let site =
            Site { sandbox: self.sandbox.clone(), name_server: self.name_server.clone(), broker: self.address() };
        Driver::start(site, client, Tuning::default())
    }

    #[track_caller]
    fn wait_for_route(&self, topic: &str) {
        for name_server in self.name_server.split(';') {
            Raw::connect(name_server.parse::<SocketAddr>().expect("an IP address")).wait_for_route(topic, Self::NAME);
        }
    }
}
