//! A header's `extFields`: text keys and text values.

use std::fmt::{self, Display, Write};
use std::ops::Range;
use std::str::FromStr;

use bytestring::ByteString;

/// Errors quote this many characters of a value, so that a remark stays small whatever the request held.
const QUOTED_CHARS_MAX: usize = 64;

/// A field that a request needs and lacks, or that does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the header field {key} is missing")]
    Missing { key: &'static str },
    #[error("the header field {key} has the invalid value {value:?}: {cause}")]
    Invalid { key: &'static str, value: String, cause: String },
}

/// The fields of one header, in the order received, unknown keys included.
///
/// They share one allocation that is separate from the connection's read buffer, so keeping a field (in a parked
/// pull, say) keeps only its own header alive.
#[derive(Clone, Default)]
pub struct Fields {
    text: Text,
    spans: Vec<Span>,
}

#[derive(Clone)]
enum Text {
    Growing(String),
    Shared(ByteString),
}

impl Default for Text {
    fn default() -> Self {
        Self::Growing(String::new())
    }
}

/// Where a key and its value lie in the text.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    key: [u32; 2],
    value: [u32; 2],
    sketch: u32,
}

impl Span {
    /// `key` begins at `key_start`. No text of a frame comes near 4 GiB.
    pub fn new(key: &[u8], key_start: usize, value: Range<usize>) -> Self {
        let narrow = |range: Range<usize>| [range.start as u32, range.end as u32];
        Self { key: narrow(key_start..key_start + key.len()), value: narrow(value), sketch: sketch(key) }
    }

    fn key(self) -> Range<usize> {
        self.key[0] as usize..self.key[1] as usize
    }

    fn value(self) -> Range<usize> {
        self.value[0] as usize..self.value[1] as usize
    }
}

/// Packs a key's length with its first and last bytes. That tells most keys apart, and is all there is to the
/// one-letter keys of a send.
fn sketch(key: &[u8]) -> u32 {
    let [first, last] = [key.first(), key.last()].map(|byte| u32::from(*byte.unwrap_or(&0)));
    (key.len().min(0xFFFF) as u32) << 16 | first << 8 | last
}

impl Fields {
    pub(crate) fn decoded(text: String, spans: Vec<Span>) -> Self {
        if spans.is_empty() { Self::default() } else { Self { text: Text::Shared(text.into()), spans } }
    }

    /// The value of `key`; the last one, if the peer repeated the key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.find(key).map(|index| &self.text()[self.spans[index].value()])
    }

    /// Like [`get`](Self::get), but owned. For a decoded frame it does not copy.
    pub fn get_shared(&self, key: &str) -> Option<ByteString> {
        let value = self.get(key)?;
        Some(match &self.text {
            Text::Shared(text) => text.slice_ref(value),
            Text::Growing(_) => value.into(),
        })
    }

    /// Parses a field that must be present.
    pub fn require<T: FromStr<Err: Display>>(&self, key: &'static str) -> Result<T, FieldError> {
        parse(key, self.get(key).ok_or(FieldError::Missing { key })?)
    }

    /// Parses a field that may be absent. An empty value counts as absent, as it does in Java's binary header.
    pub fn optional<T: FromStr<Err: Display>>(&self, key: &'static str) -> Result<Option<T>, FieldError> {
        self.get(key).filter(|value| !value.is_empty()).map(|value| parse(key, value)).transpose()
    }

    /// Adds a field, or replaces its value. The value is formatted in place, with no string of its own.
    pub fn set(&mut self, key: &str, value: impl Display) {
        let existing = self.find(key);
        if let Text::Shared(text) = &self.text {
            self.text = Text::Growing(String::from(&**text));
        }
        let Text::Growing(text) = &mut self.text else { unreachable!("it has just been copied") };
        if text.is_empty() {
            // This makes room for a typical header at once.
            *text = String::with_capacity(256);
            self.spans.reserve(12);
        }
        let start = text.len();
        text.push_str(key);
        write!(text, "{value}").expect("formatting into a string cannot fail");
        let span = Span::new(key.as_bytes(), start, start + key.len()..text.len());
        match existing {
            Some(index) => self.spans[index] = span,
            None => self.spans.push(span),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        let text = self.text();
        self.spans.iter().map(move |span| (&text[span.key()], &text[span.value()]))
    }

    /// Roughly the heap memory that these fields hold.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.text().len() + size_of_val(self.spans.as_slice())
    }

    /// The text of which every key and value is a part.
    pub(crate) fn text(&self) -> &str {
        match &self.text {
            Text::Growing(text) => text,
            Text::Shared(text) => text,
        }
    }

    fn find(&self, key: &str) -> Option<usize> {
        let wanted = sketch(key.as_bytes());
        self.spans.iter().rposition(|span| span.sketch == wanted && (key.len() <= 2 || &self.text()[span.key()] == key))
    }
}

fn parse<T: FromStr<Err: Display>>(key: &'static str, value: &str) -> Result<T, FieldError> {
    value.parse().map_err(|cause: T::Err| {
        let value = match value.char_indices().nth(QUOTED_CHARS_MAX) {
            Some((cut, _)) => format!("{}...", &value[..cut]),
            None => value.to_owned(),
        };
        FieldError::Invalid { key, value, cause: cause.to_string() }
    })
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields {}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
