//! Access control and TLS. Where the file is unclear the stricter reading is taken, and no secret is carried over.

use std::fs::File;

use serde::Deserialize;

use super::ledger::Form::{Text, Verbatim};
use super::ledger::Ledger;
use super::reasons::Kind;

const SWITCHES: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];
const ADMIN_SECRET: &str = "run `openssl rand -hex 16 > admin.secret`";

pub fn carry(ledger: &mut Ledger, is_exposed: bool) {
    if is_exposed {
        ledger.require(
            "A node on a network needs a peer credential: run `openssl rand -hex 32 > peer.secret`, and give every \
             node that file.",
            [("peer.secret_file", "peer.secret".to_owned())],
        );
    }
    users(ledger, is_exposed);
    tls(ledger);
}

fn users(ledger: &mut Ledger, is_exposed: bool) {
    #[derive(Deserialize)]
    struct FirstUser {
        username: String,
    }
    // Not an error if it does not parse, as RocketMQ takes more than JSON.
    let first_user = ledger.read("initAuthenticationUser", Verbatim, |text| Ok(serde_json::from_str(text).ok()));
    let name = first_user.flatten().map(|FirstUser { username }| username);
    let name = name.filter(|name| !ferrymq_node::text::has_placeholder(name));
    let name = name.filter(|name| ferrymq_model::access::check_user_name(name).is_ok()).unwrap_or("admin".to_owned());
    let administrator = [("auth.admin_key", name), ("auth.admin_secret_file", "admin.secret".to_owned())];

    let mut on = SWITCHES.to_vec();
    on.retain(|key| ledger.switch(key) != Some(false) && ledger.has(key));
    for key in &on {
        ledger.imply(key, "allow_anonymous", false);
    }
    if !on.is_empty() {
        let what = format!("Access control is on, so nobody gets in until there is an administrator: {ADMIN_SECRET}.");
        ledger.require(what, administrator);
        let how = match on[..] {
            ["aclEnable"] => "`ferrymq user import plain_acl.yml`",
            _ => "`ferrymq user create` and `ferrymq user grant`, or `ferrymq user import plain_acl.yml`",
        };
        ledger.require(format!("Once the node runs, bring the users over with {how}."), []);
    } else if is_exposed {
        let what = format!(
            "A node on a network needs users: {ADMIN_SECRET}. Or set allow_anonymous = true instead, to let anyone \
             do anything, as this broker does."
        );
        ledger.require(what, administrator);
    }
}

/// RocketMQ reads these from tls.properties and from `-D` options, and people paste them into broker.conf.
fn tls(ledger: &mut Ledger) {
    let mode = ledger.carry_as("tls.server.mode", Text, "tls.mode", |mode| match &*mode.to_lowercase() {
        "enforcing" => Ok("enforced".to_owned()),
        "permissive" | "disabled" => Ok("permissive".to_owned()),
        _ => Err("expected enforcing, permissive or disabled".to_owned()),
    });
    if mode.is_none() && ledger.has("tls.server.mode") {
        ledger.imply("tls.server.mode", "tls.mode", "enforced");
    }
    file(ledger, "tls.server.certPath", "tls.certificate");
    file(ledger, "tls.server.keyPath", "tls.key");
    if ledger.text("tls.server.keyPassword", Verbatim).is_some() {
        ledger.require("Decrypt the private key with `openssl pkey`, and have tls.key name the result.", []);
    }

    const CLIENT_AUTH: &str = "tls.server.need.client.auth";
    let wanted = ledger.read(CLIENT_AUTH, Text, |need| match &*need.to_lowercase() {
        "none" => Ok(None),
        "optional" => Ok(Some("optional")),
        "require" => Ok(Some("required")),
        _ => Err("expected require, optional or none".to_owned()),
    });
    let Some(wanted) = wanted.unwrap_or(ledger.has(CLIENT_AUTH).then_some("required")) else {
        return ledger.leave(CLIENT_AUTH, Kind::NotNeeded, "Without tls.client_ca no client is asked.".to_owned());
    };
    ledger.imply(CLIENT_AUTH, "tls.client_certificate", wanted);
    if !file(ledger, "tls.server.trustCertPath", "tls.client_ca") {
        let what = "No client's certificate is checked until the authorities that sign them are named.";
        ledger.require(what, [("tls.client_ca", "clients-ca.pem".to_owned())]);
    }
}

fn file(ledger: &mut Ledger, key: &'static str, setting: &'static str) -> bool {
    let Some(path) = ledger.carry(key, Text, setting) else { return false };
    if let Err(error) = File::open(path) {
        ledger.require(format!("Put the file that {setting} names in its place, or correct the path: {error}."), []);
    }
    true
}
