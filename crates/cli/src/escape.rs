//! Keeps what clients and servers have written from steering a terminal.

use std::fmt::Write;

/// Control characters, and those that change the direction of text or break its lines.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn all_but(kept: Option<char>, text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match steers(character) && Some(character) != kept {
            true => plain.extend(character.escape_default()),
            false => plain.push(character),
        }
    }
    plain
}

/// For a value that must stay on its line.
pub fn line(text: &str) -> String {
    all_but(None, text)
}

/// For text that is laid out already.
pub fn lines(text: &str) -> String {
    all_but(Some('\n'), text)
}

/// One line, which keeps its tabs. A byte that is not UTF-8 becomes `\xNN`.
pub fn body(bytes: &[u8]) -> String {
    let mut plain = String::new();
    for chunk in bytes.utf8_chunks() {
        plain += &all_but(Some('\t'), chunk.valid());
        _ = write!(plain, "{}", chunk.invalid().escape_ascii());
    }
    plain
}

/// The same JSON value. Serializers escape only what JSON demands, and leave the rest inside their strings.
pub fn json(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match steers(character) && character != '\n' {
            true => _ = write!(plain, "\\u{:04x}", u32::from(character)),
            false => plain.push(character),
        }
    }
    plain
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
        assert!(!written.contains(steers), "{written:?}");
        assert_eq!(serde_json::from_str::<String>(&written).unwrap(), HOSTILE);
    }
}
