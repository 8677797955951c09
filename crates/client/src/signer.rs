//! Signs the requests of both protocols with an access key and its secret.

use std::time::SystemTime;

use ferrymq_model::signature::{Authorization, Secret, TIME_HEADER};
use ferrymq_wire::Frame;

/// An access key and its secret. The default signer has none, and leaves requests as they are.
#[derive(Clone, Default)]
pub struct Signer(pub Option<(String, Secret)>);

impl Signer {
    pub fn sign(&self, request: Frame) -> Frame {
        match &self.0 {
            Some((access_key, secret)) => request.signed(access_key, secret),
            None => request,
        }
    }

    /// Returns the headers that sign a gRPC call made at `time`, which is the present unless it is given. The present
    /// is written with its zone, so that the signature is good for minutes and not for a day.
    pub fn headers(&self, time: Option<String>) -> Vec<(&'static str, String)> {
        let Some((access_key, secret)) = &self.0 else { return Vec::new() };
        let time = time.unwrap_or_else(|| humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        vec![("authorization", Authorization::new(access_key, secret, &time).to_string()), (TIME_HEADER, time)]
    }
}
