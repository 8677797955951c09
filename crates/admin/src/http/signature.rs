//! The signature of one call of the admin API.
//!
//! It covers the call's method, path and body, a challenge that the node has issued, and a nonce. So it fits no other call
//! and no other node, and the node can tell when it sees the call again. RocketMQ's signatures use another hash, so
//! neither kind passes for the other.

use std::fmt;

use axum::http::Method;
use ferrymq_model::signature::Secret;
use ring::{digest, hmac};

const SCHEME: &str = "FerryMQ-HMAC-SHA256";
/// The header in which a node gives its challenge, when it refuses a call that lacks a current one.
pub const CHALLENGE_HEADER: &str = "x-ferrymq-challenge";
/// The most bytes of a signed call's body, which is more than any method takes.
pub const BODY_LEN_MAX: usize = 17 << 20;

/// What the `authorization` header says of a call.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub access_key: &'a str,
    pub challenge: &'a str,
    pub nonce: &'a str,
    /// The body's digest, which is signed in place of the body so that the signature can be checked first.
    pub digest: &'a str,
}

impl<'a> Claim<'a> {
    /// Returns the claim and its signature. A field that is missing is empty, and proves nothing.
    pub fn parse(header: &'a str) -> Option<(Self, &'a str)> {
        let fields = header.strip_prefix(SCHEME)?.split(',').filter_map(|field| field.trim().split_once('='));
        let [access_key, challenge, nonce, digest, signature] =
            ["Credential", "Challenge", "Nonce", "Digest", "Signature"]
                .map(|name| fields.clone().find(|(key, _)| *key == name).map_or("", |(_, value)| value));
        Some((Self { access_key, challenge, nonce, digest }, signature))
    }

    pub fn header(&self, secret: &Secret, method: &Method, path: &str) -> String {
        let (Self { access_key, challenge, nonce, digest }, signature) = (self, self.sign(secret, method, path));
        format!(
            "{SCHEME} Credential={access_key}, Challenge={challenge}, Nonce={nonce}, Digest={digest}, Signature={signature}"
        )
    }

    pub fn is_signed(&self, secret: &Secret, method: &Method, path: &str, signature: &str) -> bool {
        // Secrets compare in constant time.
        Secret::new(self.sign(secret, method, path)).is(signature)
    }

    /// No header's value has a line break, so the parts cannot run into each other.
    fn sign(&self, secret: &Secret, method: &Method, path: &str) -> String {
        let text = [self.access_key, method.as_str(), path, self.challenge, self.nonce, self.digest].join("\n");
        hex(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), text.as_bytes()).as_ref())
    }
}

pub fn digest_of(body: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, body).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    fmt::from_fn(|f| bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))).to_string()
}
