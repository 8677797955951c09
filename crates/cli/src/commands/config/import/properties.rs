//! Java's properties format, as `java.util.Properties.load` reads it.
//!
//! It departs from that only where Java misreads what people type: any Unicode space may indent a line, a broken `\u`
//! spoils one value and not the file, and a space may follow the backslash before an indented continuation.

/// What Java counts as white space.
const SPACES: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Property {
    /// The number of the line on which it begins, from 1.
    pub line: usize,
    pub key: String,
    pub value: String,
    pub is_continued: bool,
    /// Whether Java would have ended it early, at a space after a backslash.
    pub is_loosely_continued: bool,
    /// A continuation that looks like a property of its own, as after a Windows path that ends in a backslash.
    pub swallowed_line: Option<usize>,
}

/// Returns the properties in the order of the text, duplicates included.
pub fn parse(text: &str) -> Vec<Property> {
    let mut lines = (1..).zip(text.lines().flat_map(|line| line.split('\r'))).peekable();
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        // A byte order mark can begin any line of files that were joined.
        let mut part = first.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        let (mut property, mut joined) = (Property { line, ..Property::default() }, String::new());
        loop {
            let unpadded = part.trim_end_matches(SPACES);
            let goes_on = |(_, next): &(usize, &str)| {
                next.starts_with(SPACES) && !next.contains(['=', '#']) && !next.trim().is_empty()
            };
            if unpadded != part && continued(unpadded).is_some() && lines.peek().is_some_and(goes_on) {
                (part, property.is_loosely_continued) = (unpadded, true);
            }
            joined += continued(part).unwrap_or(part);
            let Some((number, next)) = continued(part).and_then(|_| lines.next()) else { break };
            part = next.trim_start_matches(SPACES);
            property.is_continued = true;
            property.swallowed_line = property.swallowed_line.or(begins_a_property(part).then_some(number));
        }
        if !joined.is_empty() {
            let (key, value) = split(&joined);
            properties.push(Property { key: unescape(key), value: unescape(value), ..property });
        }
    }
    properties
}

/// The line without its last backslash, if that is not itself escaped.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

/// The start of `text` that could be one of RocketMQ's keys.
pub fn name_in(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next().unwrap_or_default()
}

fn begins_a_property(line: &str) -> bool {
    let name = name_in(line);
    !name.is_empty() && line[name.len()..].trim_start().starts_with('=')
}

fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|c| {
        let ends = !is_escaped && (c == '=' || c == ':' || SPACES.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(SPACES);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(SPACES))
}

/// Resolves Java's escapes, by way of UTF-16 since two of them may make one character. A broken one becomes U+FFFD.
fn unescape(text: &str) -> String {
    let (mut chars, mut units) = (text.chars(), Vec::new());
    while let Some(c) = chars.next() {
        let plain = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16));
                units.push(unit.unwrap_or(char::REPLACEMENT_CHARACTER as u16));
                continue;
            }
            Some(escaped) => escaped,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const ALPHABET: [char; 22] = [
        'a', 'u', 'n', '0', 'D', '8', '=', ':', ' ', '\t', '\x0c', '\\', '\\', '#', '!', '\n', '\r', '中', '🚢',
        '\u{3000}', '\u{feff}', '"',
    ];

    fn pairs(text: &str) -> Vec<(String, String)> {
        parse(text).into_iter().map(|property| (property.key, property.value)).collect()
    }

    #[test]
    fn it_reads_what_java_reads() {
        let cases: &[(&str, &[(&str, &str)])] = &[
            ("a=1\nb:2\nc 3\n\t d \t= 4 \ne", &[("a", "1"), ("b", "2"), ("c", "3"), ("d", "4 "), ("e", "")]),
            ("a==1\nb = :2\nc 3=4\n=5", &[("a", "=1"), ("b", ":2"), ("c", "3=4"), ("", "5")]),
            ("# 注释\\\na=1 # kept\n  ! b=2\n", &[("a", "1 # kept")]),
            ("a=1\rb=2\r\na=3", &[("a", "1"), ("b", "2"), ("a", "3")]),
            ("a=1 \\\r\n   2\\\n  #3\nb\\\n c=\\\n\nd=\\", &[("a", "1 2#3"), ("bc", ""), ("d", "")]),
            ("a=C:\\\\\nb=\\\\\\\n x\nc=1\\ \nd=2", &[("a", "C:\\"), ("b", "\\x"), ("c", "1 "), ("d", "2")]),
            (r"a\=\ \:b=\ \t\n\r\f\q\u4E2d\ud83d\udea2", &[("a= :b", " \t\n\r\x0cq中🚢")]),
        ];
        for (text, expected) in cases {
            assert_eq!(pairs(text), Vec::from_iter(expected.iter().map(|(k, v)| (k.to_string(), v.to_string()))));
        }
    }

    #[test]
    fn slips_of_typing_are_read_and_marked() {
        let text = "\u{3000}# 注释\na=1 \\ \n  2\n\nb=D:\\store\\\nc = 3\nd=C:\\users\ne=5";
        let [a, b, d, e] = &parse(text)[..] else { panic!("{:?}", parse(text)) };
        assert_eq!((a.line, &*a.value, a.is_loosely_continued, a.swallowed_line), (2, "1 2", true, None));
        assert_eq!((b.line, b.swallowed_line), (5, Some(6)));
        assert!(d.value.contains(char::REPLACEMENT_CHARACTER) && e.value == "5");
    }

    fn noise(random: &mut StdRng, len_max: usize) -> String {
        (0..random.random_range(0..=len_max)).map(|_| *ALPHABET.choose(random).unwrap()).collect()
    }

    /// Spells `text` in one of the many ways that the format allows.
    fn spell(random: &mut StdRng, text: &str, newline: &str) -> String {
        let mut spelled = String::new();
        for c in text.chars() {
            spelled += &match c {
                '\n' => "\\n".to_owned(),
                '\r' => "\\r".to_owned(),
                _ if c.is_whitespace() || random.random_bool(0.2) => {
                    c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
                }
                _ if "=:#!\\\u{feff}".contains(c) => format!("\\{c}"),
                _ => c.to_string(),
            };
            if random.random_bool(0.1) {
                spelled += &format!("\\{newline} \t");
            }
        }
        spelled
    }

    #[test]
    fn any_spelling_reads_back_and_no_text_panics() {
        for seed in 0..2000 {
            let random = &mut StdRng::seed_from_u64(seed);
            let garbage = noise(random, 60);
            assert!(parse(&garbage).is_sorted_by(|one, next| one.line < next.line), "seed {seed}");

            let (mut text, mut expected) = (String::new(), Vec::new());
            let newline = *["\n", "\r\n", "\r"].choose(random).unwrap();
            for _ in 0..random.random_range(0..5) {
                let (key, value) = (noise(random, 6), noise(random, 12));
                let comment = noise(random, 12).replace(['\n', '\r'], "");
                let separator = ["=", ":", " ", " = ", "\t:"].choose(random).unwrap();
                let [key_text, value_text] = [&key, &value].map(|it| spell(random, it, newline));
                // No key ends in a continuation, which would swallow a space that is the separator.
                text += &format!("#{comment}{newline}{newline} {key_text}k{separator}{value_text}{newline}");
                expected.push((key + "k", value));
            }
            assert_eq!(pairs(&text), expected, "seed {seed}: {text:?}");
        }
    }
}
