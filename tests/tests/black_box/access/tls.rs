//! TLS on each of the ports that clients and operators use.

use std::fmt::Display;
use std::fs;

use ferrymq_tests::grpc::Stubs;
use ferrymq_tests::{Authority, BROKER_PORT, Caller, Cluster, HTTP_PORT, NAME_PORT, Raw, VIP_PORT, wait};
use ferrymq_wire::{request, response};
use serde_json::json;

use super::{encrypted, frame, victim};

struct Ports {
    cluster: Cluster,
    stubs: Stubs,
}

#[test]
fn every_port_follows_the_mode_and_the_certificates() {
    let (cluster, authority) = encrypted("permissive");
    cluster.create_topic("payroll", 1);
    let (other, ports) = (Authority::new(cluster.sandbox()), Ports { stubs: cluster.stubs(), cluster });
    let root = ports.cluster.operator().clone();
    ports.assert_serve(&root);
    ports.assert_serve(&root.in_plaintext());
    ports.assert_refuse(&root.over_tls(&other), "");

    ports.restart_with("tls.mode", "enforced");
    ports.assert_serve(&root);
    ports.assert_refuse(&root.in_plaintext(), "TLS");
    assert_eq!(ports.cluster.http(1, "/health/ready").unwrap().0, 200);

    let (friend, foe) = (root.showing(&other.issue("friend", &[])), root.showing(&authority.issue("foe", &[])));
    ports.restart_with("tls.client_ca", other.path().display());
    ports.assert_serve(&friend);
    ports.assert_refuse(&root, "");
    ports.assert_refuse(&foe, "");
    // A certificate opens the door, and names no user.
    ports.assert_refuse(&friend.unsigned(), "");

    ports.restart_with("tls.client_certificate", "optional");
    ports.assert_serve(&friend);
    ports.assert_serve(&root);

    let open = ports.cluster.raw();
    let (used, new) = (authority.path().with_file_name("node-1"), other.issue("node-1", &[ports.cluster.ip(1)]));
    // For a moment the files do not belong together, as in any renewal.
    fs::copy(new.chain, used.with_extension("pem")).unwrap();
    wait::until("the node to complain", || ports.cluster.log(1).contains("cannot use the changed files"));
    ports.assert_serve(&root);
    fs::copy(new.key, used.with_extension("key")).unwrap();
    ports.assert_serve(&root.over_tls(&other));
    ports.assert_refuse(&root, "");
    assert!(open.try_call(Raw::send_request("payroll", 0, "hello")).is_ok_and(|it| it.code == response::SUCCESS));
}

impl Ports {
    fn restart_with(&self, key: &str, value: impl Display) {
        self.cluster.stop(&[1]);
        self.cluster.configure(1, |launch| launch.set(key, value));
        self.cluster.restart(&[1]);
        self.cluster.wait_ready();
    }

    /// How a request on a new connection fares, for each port and each kind of client there.
    fn ask(&self, caller: &Caller) -> Vec<(&'static str, Result<(), String>)> {
        let (ip, stubs) = (self.cluster.ip(1), self.stubs.calling_as(caller));
        let remoting = |port, code| {
            let raw = Raw::try_connect_as(caller, (ip, port)).map_err(|error| error.to_string())?;
            let answer = raw.try_call(frame(code, "topic=payroll queueId=0")).map_err(|error| error.to_string())?;
            if answer.code == response::SUCCESS { Ok(()) } else { Err(format!("{answer:?}")) }
        };
        let messaging = match stubs.try_stream("QueryOffset", json!({"message_queue": victim::queue()})) {
            Ok(responses) if responses[0]["status"]["code"] == "OK" => Ok(()),
            other => Err(format!("{other:?}")),
        };
        let metrics = match caller.get((ip, HTTP_PORT), "/metrics") {
            Ok((200, _)) => Ok(()),
            other => Err(format!("{other:?}")),
        };
        vec![
            ("name", remoting(NAME_PORT, request::GET_ROUTEINFO_BY_TOPIC)),
            ("broker", remoting(BROKER_PORT, request::GET_MAX_OFFSET)),
            ("VIP", remoting(VIP_PORT, request::GET_MAX_OFFSET)),
            ("gRPC", messaging),
            ("metrics", metrics),
            ("admin API", stubs.admin().try_stream("ListUsers", json!({})).map(drop).map_err(|failure| failure.text)),
            ("command", self.cluster.try_run_as(caller, 1, "user list").map(drop)),
        ]
    }

    #[track_caller]
    fn assert_serve(&self, caller: &Caller) {
        wait::for_value("the ports that refuse", Vec::new(), || {
            self.ask(caller).into_iter().filter(|(_, answer)| answer.is_err()).collect()
        });
    }

    #[track_caller]
    fn assert_refuse(&self, caller: &Caller, words: &str) {
        wait::for_value(&format!("the ports that do not refuse with {words:?}"), Vec::new(), || {
            let answers = self.ask(caller);
            assert!(answers.iter().all(|(_, answer)| answer.is_err()), "{answers:#?}");
            // A channel of the stubs may not have noticed a restart yet.
            answers.into_iter().filter(|(_, answer)| !format!("{answer:?}").contains(words)).collect()
        });
    }
}
