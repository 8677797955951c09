//! Everything that a node serves, asked for by those who have no right to it. What is served is found out from the
//! node and the descriptors, so a new request fails here until a table says who may make it.

mod grpc;
mod remoting;

use std::collections::BTreeSet;
use std::fmt::Debug;

use ferrymq_tests::{Caller, Cluster, HTTP_PORT, wait};

use self::Rule::{Filtered, Open, Refused};
use super::{guarded, victim};

/// What a request gives to a user whose grants are for other topics and groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Refused,
    /// Every client needs it, whatever it works on.
    Open,
    /// A list, without the names of others.
    Filtered,
}

/// They are open even to nobody.
const PROBES: [&str; 3] = ["/health/live", "/health/ready", "/health/leader"];

/// Every other path, with the JSON to post, if it takes any.
const PATHS: &[(Rule, &str, &str)] = &[
    (Refused, "/metrics", ""),
    (Open, "/", ""),
    (Open, "/console/{*file}", ""),
    (Refused, "/api/Admin/DescribeCluster", "{}"),
    (Refused, "/api/Health/Diagnose", "{}"),
    (Refused, "/api/Health/Sample", "{}"),
    (Filtered, "/api/Topics/ListTopics", "{}"),
    (Refused, "/api/Topics/DescribeTopic", r#"{"name": "payroll"}"#),
    (Filtered, "/api/Consumers/ListConsumerGroups", "{}"),
    (Refused, "/api/Consumers/DescribeConsumerGroup", r#"{"name": "accounts"}"#),
    (Refused, "/api/Consumers/Seek", r#"{"consumer_group": "accounts", "topic": "payroll", "dry_run": true}"#),
    (Refused, "/api/Messages/Browse", r#"{"topic": "payroll"}"#),
    (Filtered, "/api/Messages/FindMessages", r#"{"key": "wages"}"#),
    (Refused, "/api/Messages/ListDeadLetters", r#"{"consumer_group": "accounts"}"#),
    (Refused, "/api/Messages/Redrive", r#"{"consumer_group": "accounts"}"#),
    (Filtered, "/api/Messages/ListTimers", "{}"),
    (Filtered, "/api/Messages/ListTransactions", "{}"),
];

struct Walk {
    cluster: Cluster,
    /// Those who cannot prove who they are.
    strangers: Vec<Caller>,
    without_grants: Caller,
    bystander: Caller,
    /// All are collected, since one run should show every hole.
    faults: Vec<String>,
}

#[test]
fn every_request_has_a_rule() {
    let cluster = guarded().start();
    let (bystander, without_grants) = (victim::set_up(&cluster), cluster.create_user("idle", &[]));
    let strangers = vec![Caller::nobody(), Caller::user("unknown"), cluster.operator().with_secret("a wrong guess")];
    let mut walk = Walk { cluster, strangers, without_grants, bystander, faults: Vec::new() };
    walk.http();
    walk.grpc();
    walk.remoting();
    assert!(walk.faults.is_empty(), "{:#?}", walk.faults);
}

/// Whether an answer names what belongs to someone else.
fn tells(answer: &str) -> bool {
    answer.contains("payroll") || answer.contains("accounts")
}

impl Walk {
    fn expect(&mut self, holds: bool, caller: &Caller, request: impl Debug, answer: impl Debug) {
        if !holds {
            self.faults.push(format!("{} asked for {request:?} and got {answer:?}", caller.name()));
        }
    }

    fn compare<T: Debug + Ord>(&mut self, what: &str, served: BTreeSet<T>, listed: BTreeSet<T>) {
        self.faults.extend(served.difference(&listed).map(|it| format!("{what} {it:?} is served and has no rule")));
        self.faults.extend(listed.difference(&served).map(|it| format!("{what} {it:?} has a rule and is not served")));
    }

    /// Each caller but the administrator, and whether the node knows it.
    fn callers(&self) -> Vec<(Caller, bool)> {
        let users = [&self.without_grants, &self.bystander].map(|user| (user.clone(), true));
        self.strangers.iter().map(|stranger| (stranger.clone(), false)).chain(users).collect()
    }

    fn rule_for(&self, caller: &Caller, rule: Rule) -> Rule {
        if caller.name() == self.bystander.name() { rule } else { Refused }
    }

    fn http(&mut self) {
        let (address, root) = ((self.cluster.ip(1), HTTP_PORT), self.cluster.operator().clone());
        let (code, page) = self.bystander.get(address, "/no/such/path").unwrap();
        assert_eq!(code, 404, "{page}");
        let served = page.lines().map(str::trim).filter(|line| line.starts_with('/'));
        self.compare("path", served.collect(), PATHS.iter().map(|(_, path, _)| *path).chain(PROBES).collect());

        for path in PROBES {
            for (caller, _) in self.callers().into_iter().chain([(root.clone(), true)]) {
                let (code, _) = caller.get(address, path).unwrap();
                self.expect(code == 200, &caller, path, code);
            }
        }
        // So that each list has something to hide.
        victim::timer(&self.cluster.raw(), "payroll");
        victim::half(&self.cluster.raw(), "payroll", "payroll");
        for &(rule, path, json) in PATHS {
            let path = &path.replace("{*file}", "main.js");
            let ask = |caller: &Caller| {
                let attempt =
                    || if json.is_empty() { caller.get(address, path) } else { caller.post(address, path, json) };
                wait::for_ok(&format!("an answer at {path}"), attempt)
            };
            for (caller, is_known) in self.callers() {
                let (code, body) = ask(&caller);
                let holds = match self.rule_for(&caller, rule) {
                    Refused => code == if is_known { 403 } else { 401 },
                    Open | Filtered => code == 200 && !tells(&body),
                };
                self.expect(holds, &caller, path, (code, body));
            }
            let (code, body) = ask(&root);
            self.expect(code == 200 && (rule != Filtered || tells(&body)), &root, path, (code, body));
        }
    }
}
