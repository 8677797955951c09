//! Imports access control and TLS. Where the file is unclear the stricter reading is taken. No secret is carried over.

use std::fs::File;

use serde::Deserialize;

use super::converter::Converter;
use super::converter::Form::{Text, Verbatim};
use super::reasons::Kind;

const SWITCHES: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];
const ADMIN_SECRET: &str = "run `openssl rand -hex 16 > admin.secret`";

pub fn carry(converter: &mut Converter, is_exposed: bool) {
    if is_exposed {
        converter.require(
            "A node on a network needs a peer credential: run `openssl rand -hex 32 > peer.secret`, and give every \
             node that file.",
            [("peer.secret_file", "peer.secret".to_owned())],
        );
    }
    users(converter, is_exposed);
    tls(converter);
}

fn users(converter: &mut Converter, is_exposed: bool) {
    #[derive(Deserialize)]
    struct FirstUser {
        username: String,
    }
    // It is not an error if this does not parse, since RocketMQ takes more than JSON.
    let first_user = converter.read("initAuthenticationUser", Verbatim, |text| Ok(serde_json::from_str(text).ok()));
    let name = first_user.flatten().map(|FirstUser { username }| username);
    let name = name.filter(|name| !ferrymq_node::text::has_placeholder(name));
    let name = name.filter(|name| ferrymq_model::access::check_user_name(name).is_ok()).unwrap_or("admin".to_owned());
    let administrator = [("auth.admin_key", name), ("auth.admin_secret_file", "admin.secret".to_owned())];

    let mut on = SWITCHES.to_vec();
    on.retain(|key| converter.switch(key) != Some(false) && converter.has(key));
    for key in &on {
        converter.imply(key, "allow_anonymous", false);
    }
    if !on.is_empty() {
        let what = format!("Access control is on, so nobody gets in until there is an administrator: {ADMIN_SECRET}.");
        converter.require(what, administrator);
        let how = match on[..] {
            ["aclEnable"] => "`ferrymq user import plain_acl.yml`",
            _ => "`ferrymq user create` and `ferrymq user grant`, or `ferrymq user import plain_acl.yml`",
        };
        converter.require(format!("Once the node runs, bring the users over with {how}."), []);
    } else if is_exposed {
        let what = format!(
            "A node on a network needs users: {ADMIN_SECRET}. Or set allow_anonymous = true instead, to let anyone \
             do anything, as this broker does."
        );
        converter.require(what, administrator);
    }
}

/// Imports the TLS keys, which belong in tls.properties or `-D` options but are often pasted into broker.conf.
fn tls(converter: &mut Converter) {
    let mode = converter.carry_as("tls.server.mode", Text, "tls.mode", |mode| match &*mode.to_lowercase() {
        "enforcing" => Ok("enforced".to_owned()),
        "permissive" | "disabled" => Ok("permissive".to_owned()),
        _ => Err("expected enforcing, permissive or disabled".to_owned()),
    });
    if mode.is_none() && converter.has("tls.server.mode") {
        converter.imply("tls.server.mode", "tls.mode", "enforced");
    }
    file(converter, "tls.server.certPath", "tls.certificate");
    file(converter, "tls.server.keyPath", "tls.key");
    if converter.text("tls.server.keyPassword", Verbatim).is_some() {
        converter.require("Decrypt the private key with `openssl pkey`, and have tls.key name the result.", []);
    }

    const CLIENT_AUTH: &str = "tls.server.need.client.auth";
    let wanted = converter.read(CLIENT_AUTH, Text, |need| match &*need.to_lowercase() {
        "none" => Ok(None),
        "optional" => Ok(Some("optional")),
        "require" => Ok(Some("required")),
        _ => Err("expected require, optional or none".to_owned()),
    });
    let Some(wanted) = wanted.unwrap_or(converter.has(CLIENT_AUTH).then_some("required")) else {
        return converter.leave(CLIENT_AUTH, Kind::NotNeeded, "Without tls.client_ca no client is asked.".to_owned());
    };
    converter.imply(CLIENT_AUTH, "tls.client_certificate", wanted);
    if !file(converter, "tls.server.trustCertPath", "tls.client_ca") {
        let what = "No client's certificate is checked until the authorities that sign them are named.";
        converter.require(what, [("tls.client_ca", "clients-ca.pem".to_owned())]);
    }
}

fn file(converter: &mut Converter, key: &'static str, setting: &'static str) -> bool {
    let Some(path) = converter.carry(key, Text, setting) else { return false };
    if let Err(error) = File::open(path) {
        converter.require(format!("Put the file that {setting} names in its place, or correct the path: {error}."), []);
    }
    true
}
