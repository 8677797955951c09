//! Reads as much of YAML as `plain_acl.yml` needs. No error quotes the text.

use anyhow::{Context, anyhow, bail, ensure};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const DEPTH_MAX: usize = 8;

/// A YAML value. Every scalar stays text, so that a secret such as 0012345678 keeps its form.
pub enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self::next(&mut Parser::new_from_str(text), 0)?.unwrap_or(Self::Null))
    }

    /// Reads the next value. Returns `None` at the end of the list, map or document that contains it.
    fn next(parser: &mut Parser<std::str::Chars<'_>>, depth: usize) -> anyhow::Result<Option<Self>> {
        let (event, at) =
            parser.next_token().map_err(|cause| anyhow!("line {} is not valid YAML", cause.marker().line()))?;
        ensure!(depth < DEPTH_MAX, "line {} is nested too deeply", at.line());
        let mut items =
            || std::iter::from_fn(|| Self::next(parser, depth + 1).transpose()).collect::<Result<Vec<_>, _>>();
        Ok(Some(match event {
            Event::Scalar(text, TScalarStyle::Plain, ..) if ["", "~", "null"].contains(&&*text) => Self::Null,
            Event::Scalar(text, ..) => {
                Self::Text(ferrymq_node::text::check(&text).with_context(|| format!("line {}", at.line()))?.to_owned())
            }
            Event::SequenceStart(..) => Self::List(items()?),
            Event::MappingStart(..) => {
                let (mut items, mut entries) = (items()?.into_iter(), Vec::new());
                while let (Some(key), Some(value)) = (items.next(), items.next()) {
                    let Self::Text(key) = key else { bail!("a key near line {} is not text", at.line()) };
                    ensure!(
                        entries.iter().all(|(known, _)| *known != key),
                        "a key is repeated near line {}",
                        at.line()
                    );
                    entries.push((key, value));
                }
                Self::Map(entries)
            }
            Event::Alias(_) => bail!("line {} has an alias; write its value out", at.line()),
            Event::StreamStart | Event::DocumentStart => return Self::next(parser, depth),
            _ => return Ok(None),
        }))
    }

    fn get(&self, key: &str) -> &Self {
        let Self::Map(entries) = self else { return &Self::Null };
        entries.iter().find(|(known, _)| known == key).map_or(&Self::Null, |(_, value)| value)
    }

    pub fn text(&self, key: &str) -> anyhow::Result<Option<&str>> {
        match self.get(key) {
            Self::Null => Ok(None),
            Self::Text(text) => Ok(Some(text)),
            _ => bail!("{key} takes one value"),
        }
    }

    pub fn list(&self, key: &str) -> anyhow::Result<&[Self]> {
        match self.get(key) {
            Self::Null => Ok(&[]),
            Self::List(items) => Ok(items),
            _ => bail!("{key} takes a list, with a dash before each item"),
        }
    }
}
