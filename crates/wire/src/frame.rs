//! A frame, which is one request or response, whatever the format of its header.

use std::fmt::Display;

use bytes::Bytes;

use crate::{Fields, response};

/// The release we claim to be: RocketMQ 5.3.3. Java clients unlock features by this number.
pub const VERSION: i32 = 479;
pub const VERSION_NAME: &str = "V5_3_3";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// One of [`request`](crate::request) or of [`response`], as `flags` says.
    pub code: i32,
    pub language: Language,
    /// The sender's release, as an ordinal of RocketMQ's version list.
    pub version: i32,
    /// Pairs a response with its request. A [`Connection`](crate::Connection) fills it in.
    pub opaque: i32,
    pub flags: Flags,
    /// Why a request failed. Empty text is decoded as `None`.
    pub remark: Option<String>,
    pub fields: Fields,
    /// In a received frame, this is a slice of the connection's read buffer. Copy it to keep a small body for long.
    pub body: Bytes,
    pub format: HeaderFormat,
}

impl Frame {
    pub fn request(code: i32) -> Self {
        Self {
            code,
            language: Language::Java,
            version: VERSION,
            opaque: 0,
            flags: Flags::REQUEST,
            remark: None,
            fields: Fields::default(),
            body: Bytes::new(),
            format: HeaderFormat::Json,
        }
    }

    pub fn response(code: i32) -> Self {
        Self { flags: Flags::RESPONSE, ..Self::request(code) }
    }

    pub fn success() -> Self {
        Self::response(response::SUCCESS)
    }

    pub fn error(code: i32, remark: impl Display) -> Self {
        Self { remark: Some(remark.to_string()), ..Self::response(code) }
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.fields.set(key, value);
        self
    }

    #[must_use]
    pub fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    #[must_use]
    pub fn with_format(mut self, format: HeaderFormat) -> Self {
        self.format = format;
        self
    }
}

/// The header's `flag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(pub i32);

impl Flags {
    pub const REQUEST: Self = Self(0);
    pub const RESPONSE: Self = Self(1);
    /// A request that must get no answer.
    pub const ONEWAY: Self = Self(2);

    pub fn is_response(self) -> bool {
        self.0 & Self::RESPONSE.0 != 0
    }

    pub fn is_oneway(self) -> bool {
        self.0 & Self::ONEWAY.0 != 0
    }
}

/// How a header is written. The discriminant is the byte that says so on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderFormat {
    #[default]
    Json = 0,
    /// RocketMQ calls this one ROCKETMQ.
    Binary = 1,
}

/// What the sender is written in. The discriminant is its number in the binary header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Java,
    Cpp,
    Dotnet,
    Python,
    Delphi,
    Erlang,
    Ruby,
    /// This also stands for any language newer than this list.
    Other,
    Http,
    Go,
    Php,
    Oms,
    Rust,
    NodeJs,
}

const LANGUAGES: [(Language, &str); 14] = [
    (Language::Java, "JAVA"),
    (Language::Cpp, "CPP"),
    (Language::Dotnet, "DOTNET"),
    (Language::Python, "PYTHON"),
    (Language::Delphi, "DELPHI"),
    (Language::Erlang, "ERLANG"),
    (Language::Ruby, "RUBY"),
    (Language::Other, "OTHER"),
    (Language::Http, "HTTP"),
    (Language::Go, "GO"),
    (Language::Php, "PHP"),
    (Language::Oms, "OMS"),
    (Language::Rust, "RUST"),
    (Language::NodeJs, "NODE_JS"),
];

impl Language {
    pub fn from_number(number: u8) -> Self {
        LANGUAGES.get(usize::from(number)).map_or(Self::Other, |entry| entry.0)
    }

    pub fn from_name(name: &str) -> Self {
        LANGUAGES.iter().find(|entry| entry.1.eq_ignore_ascii_case(name)).map_or(Self::Other, |entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        LANGUAGES[self as usize].1
    }
}
