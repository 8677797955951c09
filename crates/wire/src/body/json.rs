//! How a body is written, and read within limits.

use std::borrow::Cow;

use bytes::Bytes;
use ferrymq_model::limits::{self, OverLimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

const DEPTH_MAX: usize = 64;
const CAUSE_LEN_MAX: usize = 512;

#[derive(Debug, thiserror::Error)]
#[error("the body is not a valid {what}: {cause}")]
pub struct BodyError {
    what: &'static str,
    cause: String,
}

/// A type that is the whole body of some request or response.
pub trait JsonBody: Serialize + DeserializeOwned {
    /// What an error message calls this body.
    const NAME: &'static str;
    /// A few bytes can stand for a large value, so their number is bounded, and not only the length.
    const VALUES_MAX: usize = 250_000;

    /// Writes compact JSON with integer keys quoted, which is the one form that the Java, Go and C++ clients all read.
    fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("bodies have only text and integers as keys").into()
    }

    /// Reads standard JSON, and also the bare integer keys that Java writes.
    fn decode(body: &[u8]) -> Result<Self, BodyError> {
        let decoded = standardize(body, Self::VALUES_MAX).map_err(|cause| cause.to_string());
        let decoded = decoded.and_then(|json| serde_json::from_slice(&json).map_err(|cause| Self::explain(&cause)));
        decoded.map_err(|cause| BodyError { what: Self::NAME, cause })
    }

    fn explain(cause: &serde_json::Error) -> String {
        // The cause may quote a value of any length.
        let text = cause.to_string();
        text[..text.floor_char_boundary(CAUSE_LEN_MAX)].to_owned()
    }
}

/// Turns `{0:"a"}` into `{"0":"a"}`, and checks the limits.
fn standardize(json: &[u8], values_max: usize) -> Result<Cow<'_, [u8]>, OverLimit> {
    let (mut quoted, mut values, mut depth) = (Vec::new(), 0, 0usize);
    let (mut copied, mut at, mut in_string) = (0, 0, false);
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => at += 1,
            b'{' | b'[' if !in_string => {
                (values, depth) = (values + 1, depth + 1);
                limits::check("the depth of its nesting", depth, DEPTH_MAX)?;
            }
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            b',' if !in_string => values += 1,
            b'-' | b'0'..=b'9' if !in_string => {
                at += json[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                if json[at..].trim_ascii_start().starts_with(b":") {
                    for part in [&json[copied..start], b"\"", &json[start..at], b"\""] {
                        quoted.extend_from_slice(part);
                    }
                    copied = at;
                }
            }
            _ => {}
        }
    }
    limits::check("the number of its values", values, values_max)?;
    if copied == 0 {
        return Ok(Cow::Borrowed(json));
    }
    quoted.extend_from_slice(&json[copied..]);
    Ok(Cow::Owned(quoted))
}
