//! The pods of the Helm chart, as `helm template` gives them.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_tests::{Authority, Caller, HTTP_PORT, Hosts, NAME_PORT, Sandbox, wait};
use yaml_rust2::{Yaml, YamlLoader};

use super::machine::Machine;
use super::{render, wait_for_routes};

const DOMAIN: &str = "shop.svc.cluster.local";

struct Release {
    objects: Vec<Yaml>,
    /// Secrets and claims, by name.
    volumes: BTreeMap<String, PathBuf>,
    hosts: Hosts,
    sandbox: Sandbox,
}

fn text(value: &Yaml) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value:?} is no text"))
}

fn items(value: &Yaml) -> impl Iterator<Item = &Yaml> {
    value.as_vec().into_iter().flatten()
}

#[track_caller]
fn named<'a>(list: &'a Yaml, name: &str) -> &'a Yaml {
    items(list).find(|item| text(&item["name"]) == name).unwrap_or_else(|| panic!("there is no {name} in {list:?}"))
}

impl Release {
    fn new(arguments: &str) -> Self {
        let sandbox = Sandbox::new();
        let rendered = render(&sandbox, &format!("helm template mq helm/ferrymq --namespace shop{arguments}"), &[]);
        let (objects, hosts) = (YamlLoader::load_from_str(&rendered).unwrap(), Hosts::new(&sandbox));
        let mut release = Self { objects, volumes: BTreeMap::new(), hosts, sandbox };
        let secret = release.volume("mq-ferrymq");
        for (key, value) in release.object("Secret", "mq-ferrymq")["data"].as_hash().unwrap() {
            fs::write(secret.join(text(key)), BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
        }
        release
    }

    #[track_caller]
    fn object(&self, kind: &str, name: &str) -> Yaml {
        let is_it = |it: &&Yaml| it["kind"].as_str() == Some(kind) && text(&it["metadata"]["name"]) == name;
        self.objects.iter().find(is_it).unwrap_or_else(|| panic!("there is no {kind} {name}")).clone()
    }

    fn volume(&mut self, name: &str) -> PathBuf {
        self.volumes.entry(name.to_owned()).or_insert_with(|| self.sandbox.folder(name)).clone()
    }

    fn secret(&self, reference: &Yaml) -> String {
        fs::read_to_string(self.volumes[text(&reference["name"])].join(text(&reference["key"]))).unwrap()
    }

    /// Does what the kubelet does.
    fn pod(&mut self, name: &str, owner: &Yaml) -> Machine {
        let (mut pod, spec) = (Machine::from_image(&self.sandbox, name), &owner["spec"]["template"]["spec"]);
        let container = &spec["containers"][0];
        for variable in items(&container["env"]) {
            let source = &variable["valueFrom"];
            let value = match (variable["value"].as_str(), source["fieldRef"]["fieldPath"].as_str()) {
                (Some(value), _) => value.to_owned(),
                (_, Some("metadata.name")) => name.to_owned(),
                _ => self.secret(&source["secretKeyRef"]),
            };
            pod.variables.insert(text(&variable["name"]).to_owned(), value);
        }
        let expand = |word: &Yaml| {
            let variables = pod.variables.iter();
            variables.fold(text(word).to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
        };
        pod.command = items(&container["command"]).chain(items(&container["args"])).map(expand).collect();
        for mount in items(&container["volumeMounts"]) {
            let volume = text(&mount["name"]);
            let source = if owner["spec"]["volumeClaimTemplates"][0]["metadata"]["name"] == mount["name"] {
                self.volume(&format!("{volume}-{name}"))
            } else {
                self.volumes[text(&named(&spec["volumes"], volume)["secret"]["secretName"])].clone()
            };
            pod.mount(&source, text(&mount["mountPath"]));
        }
        pod
    }

    /// A new pod, at a new address. The group's Service leads to the one that was started last.
    fn start_pod(&mut self, id: &str, ordinal: i64) -> Machine {
        let (set, name) = (self.object("StatefulSet", id), format!("{id}-{ordinal}"));
        let (mut pod, peers) = (self.pod(&name, &set), text(&set["spec"]["serviceName"]));
        self.hosts.set(&format!("{name}.{peers}.{DOMAIN}"), pod.ip);
        self.hosts.set(&format!("{id}.{DOMAIN}"), pod.ip);
        pod.start_node();
        pod
    }

    fn start_group(&mut self, id: &str) -> Vec<Machine> {
        let spec = &self.object("StatefulSet", id)["spec"];
        // Without either, a first pod waits for peers that are not started, or cannot be found.
        assert_eq!(text(&spec["podManagementPolicy"]), "Parallel");
        let peers = self.object("Service", text(&spec["serviceName"]));
        assert_eq!(peers["spec"]["publishNotReadyAddresses"].as_bool(), Some(true));
        let labels = &spec["template"]["metadata"]["labels"];
        assert_eq!(peers["spec"]["selector"], *labels);
        assert_eq!(self.object("Service", id)["spec"]["selector"], *labels);
        assert_eq!(self.object("PodDisruptionBudget", id)["spec"]["selector"]["matchLabels"], *labels);

        let pods = Vec::from_iter((0..spec["replicas"].as_i64().unwrap()).map(|ordinal| self.start_pod(id, ordinal)));
        for probe in ["livenessProbe", "readinessProbe"] {
            let get = &spec["template"]["spec"]["containers"][0][probe]["httpGet"];
            assert_eq!(self.container_port(id, &get["port"]), HTTP_PORT);
            wait::until(probe, || pods.iter().all(|pod| pod.passes(text(&get["path"]))));
        }
        pods
    }

    fn container_port(&self, id: &str, name: &Yaml) -> u16 {
        let container = &self.object("StatefulSet", id)["spec"]["template"]["spec"]["containers"][0];
        named(&container["ports"], text(name))["containerPort"].as_i64().unwrap() as u16
    }

    /// The pods' port behind each port of one of a group's Services.
    fn targets(&self, id: &str, suffix: &str) -> BTreeMap<u16, u16> {
        let ports = &self.object("Service", &format!("{id}{suffix}"))["spec"]["ports"];
        let target = |it: &Yaml| (it["port"].as_i64().unwrap() as u16, self.container_port(id, &it["targetPort"]));
        items(ports).map(target).collect()
    }
}

fn administrator(pod: &Machine) -> Caller {
    Caller::nobody().signing(&pod.variables["FERRYMQ_ACCESS_KEY"], &pod.variables["FERRYMQ_SECRET_KEY"])
}

const A: &str = "mq-ferrymq-broker-a";
const B: &str = "mq-ferrymq-broker-b";
const CREATE_TOPIC: &str = "ferrymq topic create orders --queues 1 || ferrymq topic update orders --queues 1";

#[test]
fn without_values_a_group_forms_and_keeps_its_data_through_a_rolling_update() {
    let mut release = Release::new("");
    let mut pods = release.start_group(A);
    assert_eq!(pods.len(), 3);
    assert_eq!(release.targets(A, ""), [8081, 8180, 9876, 10909, 10911].map(|port| (port, port)).into());
    pods[0].shell(CREATE_TOPIC);
    pods[0].shell("echo hello | ferrymq produce orders");
    let admin = administrator(&pods[0]);
    wait_for_routes(&admin, (pods[0].ip, NAME_PORT), "orders", &[&format!("{A}.{DOMAIN}:10911")]);
    wait::for_value("the answer without credentials", Some(401), || {
        Caller::nobody().get((pods[0].ip, HTTP_PORT), "/metrics").ok().map(|(code, _)| code)
    });

    for ordinal in [2, 1, 0] {
        pods[ordinal].stop();
        assert!(release.volume(&format!("data-{A}-{ordinal}")).join("node").is_dir(), "the data is not in the claim");
        pods[ordinal] = release.start_pod(A, ordinal as i64);
        pods.iter().for_each(Machine::wait_ready);
    }
    assert!(pods[1].shell("ferrymq consume orders --from start --count 1").contains("hello"));

    assert_ne!(release.object("Secret", "mq-ferrymq")["data"], Release::new("").object("Secret", "mq-ferrymq")["data"]);
}

#[test]
fn with_every_option_two_groups_serve_both_sides_and_prometheus_over_tls() {
    let mut release = Release::new(" --values ../tests/deploy/values.yaml");
    let authority = Authority::new(&release.sandbox);
    // The harness dials addresses, which the pods have yet to be given.
    let next = release.sandbox.addresses(1)[0].to_bits() + 1;
    let addresses = (next..next + 4).map(|ip| Ipv4Addr::from_bits(ip).to_string());
    let names = Vec::from_iter(addresses.chain([format!("*.{DOMAIN}")]));
    let (files, certificate) = (authority.issue_for("pods", &names), release.volume("certificate"));
    for (file, key) in [(files.chain, "tls.crt"), (files.key, "tls.key"), (authority.path(), "ca.crt")] {
        fs::copy(file, certificate.join(key)).unwrap();
    }
    let (a, b) = (release.start_group(A), release.start_group(B));
    let admin = administrator(&a[0]).over_tls(&authority);

    let settings = b[0].run_command("--check").unwrap();
    for setting in ["limits.connections = 2000000", "topic.auto_create = false", r#"timer.levels = ["1s", "2s"]"#] {
        assert!(settings.contains(setting), "{setting} is not in {settings}");
    }
    for (pod, group) in [(&a[0], "broker-a"), (&b[0], "broker-b")] {
        pod.shell(&CREATE_TOPIC.replace("orders", &format!("orders --group {group}")));
    }
    let inside = [A, B].map(|id| format!("{id}.{DOMAIN}:10911"));
    wait_for_routes(&admin, (b[0].ip, NAME_PORT), "orders", &[&inside[0], &inside[1]]);
    let outside = release.targets(A, "-external");
    assert_eq!(Vec::from_iter(outside.keys().copied()), [8081, 9876, 10909, 10911]);
    wait_for_routes(&admin, (a[0].ip, outside[&NAME_PORT]), "orders", &["a.example.com:10911", "b.example.com:10911"]);
    for port in outside.into_values() {
        TcpStream::connect((a[0].ip, port)).unwrap();
    }

    let job = release.pod("observer", &release.object("Job", "mq-ferrymq-observer"));
    wait::for_ok("Prometheus's user", || job.run_command(""));
    let auth = &release.object("ServiceMonitor", "mq-ferrymq")["spec"]["endpoints"][0]["basicAuth"];
    let scraper = admin.signing(&release.secret(&auth["username"]), &release.secret(&auth["password"]));
    for pod in a.iter().chain(&b) {
        let scrape = |caller: &Caller| caller.get((pod.ip, HTTP_PORT), "/metrics").is_ok_and(|(code, _)| code == 200);
        wait::until("a scrape", || scrape(&scraper));
        assert!(!scrape(&scraper.in_plaintext()));
    }
}
