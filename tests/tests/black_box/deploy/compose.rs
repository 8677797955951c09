//! The services of the Compose file, as `docker-compose config` gives them.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use ferrymq_tests::grpc::Forwarder;
use ferrymq_tests::{
    BROKER_PORT, Caller, Client, Consume, Driver, HTTP_PORT, Hosts, Message, NAME_PORT, Sandbox, wait,
};
use serde_json::Value;
use yaml_rust2::YamlLoader;

use super::dns::Dns;
use super::machine::Machine;
use super::{read_shipped, render, tool, wait_for_routes};

const NODES: [&str; 3] = ["ferrymq-1", "ferrymq-2", "ferrymq-3"];

struct Project {
    services: Value,
    volumes: BTreeMap<String, PathBuf>,
    hosts: Hosts,
    dns: Dns,
    sandbox: Arc<Sandbox>,
}

/// The output keeps the file's escapes.
fn text(value: &Value) -> String {
    value.as_str().unwrap().replace("$$", "$")
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Project {
    fn new(sandbox: &Arc<Sandbox>, host_ip: Ipv4Addr) -> Self {
        let variables = [("MQ_HOST_IP", host_ip.to_string())];
        let config = render(sandbox, "docker-compose --profile * config --format json", &variables);
        let mut config: Value = serde_json::from_str(&config).unwrap();
        let volumes = config["volumes"].as_object().unwrap().keys().map(|name| (name.clone(), sandbox.folder(name)));
        let (volumes, hosts, dns) = (volumes.collect(), Hosts::new(sandbox), Dns::start(sandbox.addresses(1)[0]));
        Self { services: config["services"].take(), volumes, hosts, dns, sandbox: sandbox.clone() }
    }

    /// A new container, at a new address, with nothing of an earlier one but its volumes.
    fn create(&mut self, name: &str) -> Machine {
        let service = &self.services[name];
        let is_ours = service["image"] == self.services["secrets"]["image"];
        let mut container = if is_ours { Machine::from_image } else { Machine::new }(&self.sandbox, name);
        if service["entrypoint"].is_array() {
            container.command = items(&service["entrypoint"]).chain(items(&service["command"])).map(text).collect();
        }
        let variables = service["environment"].as_object().into_iter().flatten();
        container.variables.extend(variables.map(|(name, value)| (name.clone(), text(value))));
        for volume in items(&service["volumes"]) {
            let source = text(&volume["source"]);
            let source = if volume["type"] == "bind" { source.into() } else { self.volumes[&source].clone() };
            assert!(source.exists(), "{volume}");
            container.mount(&source, &text(&volume["target"]));
        }
        for name in items(&service["networks"]["default"]["aliases"]).map(text).chain([name.to_owned()]) {
            self.hosts.set(&name, container.ip);
            self.dns.set(&name, container.ip);
        }
        container
    }

    fn start_node(&mut self, name: &str) -> Machine {
        let mut node = self.create(name);
        node.start_node();
        node
    }

    /// With its published ports.
    fn start_haproxy(&mut self) -> (Machine, Vec<Forwarder>) {
        let mut haproxy = self.create("haproxy");
        haproxy.command = vec![tool("haproxy"), "-f".into(), "/usr/local/etc/haproxy/haproxy.cfg".into()];
        haproxy.variables.insert("MQ_BIND".into(), haproxy.ip.to_string());
        haproxy.variables.insert("MQ_DNS".into(), self.dns.address.to_string()).expect("it is to use Docker's DNS");
        haproxy.start(&[]);
        let ports = Vec::from_iter(items(&self.services["haproxy"]["ports"]).map(|port| {
            let published = format!("{}:{}", text(&port["host_ip"]), text(&port["published"]));
            let target = (haproxy.ip, port["target"].as_u64().unwrap() as u16);
            Forwarder::at(published.parse().unwrap(), [target.into()], b"")
        }));
        (haproxy, ports)
    }

    /// Runs the service that makes them, and returns the administrator.
    fn make_secrets(&mut self) -> Caller {
        let maker = self.create("secrets");
        maker.run_command("").unwrap();
        Caller::nobody().signing("admin", &fs::read_to_string(maker.path("/etc/ferrymq/secrets/admin.secret")).unwrap())
    }
}

fn health_check(node: &Machine) -> Result<String, String> {
    node.run(&["env", &format!("FERRYMQ_LISTEN={}", node.ip), "ferrymq-ready"])
}

#[test]
fn the_services_serve_the_host_and_other_containers_and_outlast_their_containers() {
    let sandbox = Arc::new(Sandbox::new());
    let host_ip = sandbox.addresses(1)[0];
    let mut project = Project::new(&sandbox, host_ip);
    let admin = project.make_secrets();
    assert_eq!(admin.secret().len(), 64);

    let first = project.start_node(NODES[0]);
    wait::until("the first node to run", || first.passes("/health/live"));
    assert!(health_check(&first).is_err_and(|answer| answer.contains("reason")), "one node of three is not ready");
    let nodes = [first, project.start_node(NODES[1]), project.start_node(NODES[2])];
    let (haproxy, _published) = project.start_haproxy();
    for node in &nodes {
        wait::for_ok("the image's health check", || health_check(node));
    }
    haproxy.wait_ready();

    let cli = project.create("cli");
    wait::for_ok("a topic", || match cli.run_command("topic create orders --queues 1") {
        Err(error) if !error.contains("exists") => Err(error),
        _ => Ok(()),
    });
    wait_for_routes(&admin, (haproxy.ip, NAME_PORT), "orders", &["ferrymq:10911"]);
    wait_for_routes(&admin, (host_ip, NAME_PORT), "orders", &[&format!("{host_ip}:10911")]);
    wait::for_value("the answer without credentials", Some(401), || {
        Caller::nobody().get((host_ip, HTTP_PORT), "/metrics").ok().map(|(code, _)| code)
    });
    let java = Driver::at(&sandbox, &format!("{host_ip}:{NAME_PORT}"), (host_ip, BROKER_PORT).into(), Client::Java5);
    let java = java.calling_as(&admin);
    let producer = java.producer();
    wait::for_ok("a send from the host", || producer.try_send(Message::text("orders", "from the host")));

    // As after a new image: every node has a new address, and HAProxy runs on.
    drop(nodes);
    assert_eq!(project.make_secrets().secret(), admin.secret());
    let nodes = NODES.map(|name| project.start_node(name));
    nodes.iter().chain([&haproxy]).for_each(Machine::wait_ready);
    let consume = || cli.run_command("consume orders --from start --count 1");
    assert!(wait::for_ok("the message, in a container", consume).contains("from the host"));
    let consumer = java.push_consumer(Consume::group("billing").topic("orders"));
    assert_eq!(consumer.wait_for(1)[0].text.as_deref(), Some("from the host"));

    // Each `up` runs it again.
    let observer = project.create("observer");
    for _ in 0..2 {
        wait::for_ok("Prometheus's user", || observer.run_command(""));
    }
    project.create("grafana");
    let prometheus = project.create("prometheus");
    let job = &YamlLoader::load_from_str(&read_shipped("compose/prometheus.yaml")).unwrap()[0]["scrape_configs"][0];
    let [name, file] = ["username", "password_file"].map(|key| job["basic_auth"][key].as_str().unwrap());
    let scraper = Caller::nobody().signing(name, &fs::read_to_string(prometheus.path(file)).unwrap());
    for (place, node) in nodes.iter().enumerate() {
        assert_eq!(job["static_configs"][0]["targets"][place].as_str().unwrap(), format!("{}:8180", NODES[place]));
        wait::until("a scrape", || scraper.get((node.ip, HTTP_PORT), "/metrics").is_ok_and(|(code, _)| code == 200));
    }
}
