//! Escapes text, so that nothing a client or a server has written can control a terminal.

use std::fmt::{Display, Write};

/// Whether a character is a control character, changes the direction of text or breaks its lines.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Has `escape` spell each unsafe character but `kept`.
fn escape_with<E: Display>(kept: Option<char>, text: &str, escape: impl Fn(char) -> E) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) && Some(character) != kept {
            true => _ = write!(plain, "{}", escape(character)),
            false => plain.push(character),
        }
    }
    plain
}

/// Escapes a value that must stay on one line.
pub fn line(text: &str) -> String {
    escape_with(None, text, char::escape_default)
}

/// Escapes text that is laid out already, and keeps its line breaks.
pub fn lines(text: &str) -> String {
    escape_with(Some('\n'), text, char::escape_default)
}

/// Escapes a message body to one line, and keeps its tabs. A byte that is not UTF-8 becomes `\xNN`.
pub fn body(bytes: &[u8]) -> String {
    let mut plain = String::new();
    for chunk in bytes.utf8_chunks() {
        plain += &escape_with(Some('\t'), chunk.valid(), char::escape_default);
        _ = write!(plain, "{}", chunk.invalid().escape_ascii());
    }
    plain
}

/// Escapes JSON without changing its value. A serializer escapes only what JSON demands, which is not enough.
pub fn json(text: &str) -> String {
    escape_with(Some('\n'), text, |character| format!("\\u{:04x}", u32::from(character)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "订单\u{1b}[2J\u{7}\u{7f}\u{9b}\u{202e}\u{2066}\r\n\t🚢";

    #[test]
    fn text_stays_text() {
        let start = r"订单\u{1b}[2J\u{7}\u{7f}\u{9b}\u{202e}\u{2066}\r";
        assert_eq!(line(HOSTILE), format!("{start}\\n\\t🚢"));
        assert_eq!(lines(HOSTILE), format!("{start}\n\\t🚢"));
        assert_eq!(body(&[HOSTILE.as_bytes(), b"\x9b\xff"].concat()), format!("{start}\\n\t🚢\\x9b\\xff"));
    }

    #[test]
    fn json_keeps_its_value() {
        let written = json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!written.contains(is_unsafe), "{written:?}");
        assert_eq!(serde_json::from_str::<String>(&written).unwrap(), HOSTILE);
    }
}
