//! Text as Karpenter's Go libraries read it. Where a stricter or kinder parser would disagree, they decide.

pub mod cel;
mod media_type;
pub mod mime;
pub mod toml;
pub mod yaml;

use std::fmt;

use ::toml::de::DeTable;

/// What an AMI family expects of `userData`.
#[derive(Clone, Copy)]
pub enum Format {
    MimeOrScript(mime::Go),
    Toml,
    Verbatim,
}

pub enum Document<'a> {
    Empty,
    /// Karpenter passes it on without parsing it.
    Text,
    Mime(Vec<mime::Part<'a>>),
    Toml(DeTable<'a>),
    /// Karpenter fails to parse it.
    Broken(SyntaxError),
}

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    /// In bytes from the start of `userData`.
    pub offset: usize,
    /// What is wrong there and what to do, in our own words: a parser's message may quote the text.
    pub advice: &'static str,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str, format: Format) -> Self {
        match format {
            _ if text.is_empty() => Self::Empty,
            Format::MimeOrScript(go) if mime::is_announced(text) => {
                mime::parse(text, go).map_or_else(Self::Broken, Self::Mime)
            }
            Format::Toml => toml::parse(text).map_or_else(Self::Broken, Self::Toml),
            Format::MimeOrScript(_) | Format::Verbatim => Self::Text,
        }
    }
}

/// A byte offset in a text, shown as its line and column. Counting waits until it is shown, as most never are.
#[derive(Clone, Copy)]
pub struct Position<'a>(pub &'a str, pub usize);

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, _) = self.0.split_at(self.0.floor_char_boundary(self.1));
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        write!(f, "line {}, column {column}", before.matches('\n').count() + 1)
    }
}

/// Each line of `text`, without its indentation, and the offset at which that begins.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some((*end - line.trim_start().len(), line.trim()))
    })
}
