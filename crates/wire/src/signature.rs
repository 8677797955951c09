//! A request's signature. It covers the values of the fields and the body, but neither their names nor the code.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_model::signature::Secret;

use crate::{Frame, Language};

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// The version number of Java 4.9.3, the last client that leaves `_UNIQUE_KEY_QUERY` out of its signature.
const UNIQUE_KEY_UNSIGNED_UNTIL: i32 = 399;

/// A request that names an access key.
pub struct Signed<'a> {
    pub access_key: &'a str,
    request: &'a Frame,
}

impl Signed<'_> {
    pub fn proves(&self, secret: &Secret) -> bool {
        let (given, mut signature) = (self.request.fields.get(SIGNATURE).unwrap_or_default(), [0; 24]);
        let len = BASE64_STANDARD.decode_slice(given, &mut signature).unwrap_or(0);
        secret.has_signed(&self.request.signed_parts(), &signature[..len])
    }
}

impl Frame {
    /// Returns `None` for an unsigned request, which from C++ has an empty key.
    pub fn signer(&self) -> Option<Signed<'_>> {
        self.fields.get(ACCESS_KEY).filter(|key| !key.is_empty()).map(|access_key| Signed { access_key, request: self })
    }

    /// Signs the request, whose fields and body must not change afterwards.
    #[must_use]
    pub fn signed(self, access_key: &str, secret: &Secret) -> Self {
        let request = self.with(ACCESS_KEY, access_key);
        let signature = BASE64_STANDARD.encode(secret.sign(&request.signed_parts()));
        request.with(SIGNATURE, signature)
    }

    fn signed_parts(&self) -> Vec<&[u8]> {
        let is_signed = |key| match key {
            SIGNATURE => false,
            "SecurityToken" => self.language != Language::Go,
            "_UNIQUE_KEY_QUERY" => self.language != Language::Java || self.version > UNIQUE_KEY_UNSIGNED_UNTIL,
            _ => true,
        };
        let mut fields = Vec::from_iter(self.fields.iter().filter(|&(key, _)| is_signed(key)));
        fields.sort_by_key(|&(key, _)| key);
        fields.into_iter().map(|(_, value)| value.as_bytes()).chain([&self.body[..]]).collect()
    }
}
