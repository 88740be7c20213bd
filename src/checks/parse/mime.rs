//! MIME multipart, as Karpenter reads it with Go's `net/mail` and `mime/multipart`.
//!
//! A mail library repairs what Go refuses, such as a header that runs into the first boundary, and the RFC refuses
//! what Go takes, such as an archive that ends in an opening boundary. Either would block the wrong templates, so
//! this follows Go's decisions. One is left out: a quoted-printable body is not decoded, and so is never an error.

use super::{SyntaxError, media_type};

#[derive(Debug, Default, PartialEq)]
pub struct Part<'a> {
    /// Where its headers begin in the archive.
    pub offset: usize,
    /// Without parameters, in lower case.
    pub media_type: String,
    /// `Content-Transfer-Encoding` in lower case, or "".
    pub encoding: String,
    pub body_offset: usize,
    pub body: &'a str,
}

/// The Go that a release of Karpenter is built with.
#[derive(Clone, Copy, PartialEq)]
pub enum Go {
    Before1_27,
    /// Drops a header that only blanks follow to the end of the text.
    From1_27,
}

/// Karpenter's own test for MIME. Any other text is a script or a NodeConfig to it.
pub fn is_announced(text: &str) -> bool {
    ["MIME-Version:", "Content-Type:"].iter().any(|header| text.trim_start().starts_with(header))
}

/// The parts that Karpenter keeps. It takes an end of text in the wrong place for the end of the archive, except
/// in a body.
pub fn parse(text: &str, go: Go) -> Result<Vec<Part<'_>>, SyntaxError> {
    let mut reader = Reader { text, offset: 0, go };
    let opening = format!("--{}", reader.boundary()?);
    let mut parts = Vec::new();
    // The first boundary decides whether lines end in CRLF or LF.
    let mut newline = "\r\n";
    loop {
        let start = reader.offset;
        let line = reader.line();
        if !line.ends_with('\n') {
            return Ok(parts);
        }
        if line.len() > GO_BUFFER {
            return Err(at(start, "a line outside any part is longer than 4096 bytes. Remove it"));
        }
        let after = line.strip_prefix(&opening);
        let ending = after.map(|after| after.trim_start_matches(BLANK));
        if parts.is_empty() && ending == Some("\n") {
            newline = "\n";
        }
        if ending == Some(newline) {
            let Some(part) = reader.part(&opening, newline)? else { return Ok(parts) };
            parts.push(part);
        } else if after
            .and_then(|after| after.strip_prefix("--"))
            .is_some_and(|end| end.trim_start_matches(BLANK) == newline)
        {
            return Ok(parts);
        } else if !parts.is_empty() {
            return Err(at(start, "a boundary has more on its line, or another line ending than the first. Retype it"));
        }
    }
}

const BLANK: [char; 2] = [' ', '\t'];
/// Go reads the lines between parts through a buffer of this size.
const GO_BUFFER: usize = 4096;

fn at(offset: usize, advice: &'static str) -> SyntaxError {
    SyntaxError { offset, advice }
}

struct Reader<'a> {
    text: &'a str,
    offset: usize,
    go: Go,
}

struct Header {
    offset: usize,
    name: String,
    value: String,
}

enum Line {
    Header(Header),
    Empty,
    EndOfText,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        self.text.get(self.offset..).unwrap_or_default()
    }

    /// With its ending, if it has one.
    fn line(&mut self) -> &'a str {
        let line = self.rest().split_inclusive('\n').next().unwrap_or_default();
        self.offset += line.len();
        line
    }

    fn bare_line(&mut self) -> &'a str {
        let line = self.line();
        line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line)
    }

    /// One header, with the indented lines that continue it. Go wants a part's colon on the first of those lines.
    fn header(&mut self, in_part: bool) -> Result<Line, SyntaxError> {
        let offset = self.offset;
        if self.rest().is_empty() {
            return Ok(Line::EndOfText);
        }
        if self.rest().starts_with(BLANK) {
            return Err(at(offset, "the first MIME header is indented. Remove the space before it"));
        }
        let first = self.bare_line();
        if first.is_empty() {
            return Ok(Line::Empty);
        }
        if in_part && !first.contains(':') {
            return Err(at(offset, NO_EMPTY_LINE));
        }
        let mut joined = first.trim_matches(BLANK).to_owned();
        while self.rest().starts_with(BLANK) {
            let is_last = self.rest().trim_start_matches(BLANK).is_empty();
            joined.extend([" ", self.bare_line().trim_matches(BLANK)]);
            if is_last && self.go == Go::From1_27 {
                return Ok(Line::EndOfText);
            }
        }
        let (name, value) = joined.split_once(':').ok_or(at(offset, NO_EMPTY_LINE))?;
        Ok(Line::Header(Header { offset, name: name.into(), value: value.trim_start_matches(BLANK).into() }))
    }

    /// Reads the archive's own headers.
    fn boundary(&mut self) -> Result<String, SyntaxError> {
        let mut content_type = None;
        while let Line::Header(header) = self.header(false)? {
            if content_type.is_none() && header.name.eq_ignore_ascii_case("content-type") {
                content_type = Some(header);
            }
        }
        let Some(Header { offset, value, .. }) = content_type else {
            return Err(at(
                0,
                "the MIME headers have no Content-Type. Put it at the top, with no empty line before it",
            ));
        };
        match media_type::parse(&value) {
            Some((name, boundary)) if name.starts_with("multipart/") && !boundary.is_empty() => Ok(boundary),
            _ => Err(at(offset, "write this header as `Content-Type: multipart/mixed; boundary=\"NAME\"`")),
        }
    }

    /// Reads from below an opening boundary to the start of the next boundary. None if the text ends in the headers.
    fn part(&mut self, opening: &str, newline: &str) -> Result<Option<Part<'a>>, SyntaxError> {
        let offset = self.offset;
        let (mut content_type, mut encoding) = (None, None);
        loop {
            let header = match self.header(true)? {
                Line::Header(header) => header,
                Line::Empty => break,
                Line::EndOfText => return Ok(None),
            };
            let is_name = !header.name.is_empty() && header.name.chars().all(|c| c == ' ' || media_type::is_token(c));
            if !is_name || header.value.chars().any(|c| c.is_ascii_control() && c != '\t') {
                return Err(at(header.offset, NO_EMPTY_LINE));
            }
            match header.name.to_ascii_lowercase().as_str() {
                "content-type" => content_type = content_type.or(Some(header.value)),
                "content-transfer-encoding" => encoding = encoding.or(Some(header.value)),
                _ => {}
            }
        }
        let (body_offset, rest) = (self.offset, self.rest());
        let is_boundary = |index: usize| {
            let after = rest.get(index..).and_then(|line| line.strip_prefix(opening));
            after.is_some_and(|after| {
                after.is_empty() || after.starts_with([' ', '\t', '\r', '\n']) || after.starts_with("--")
            })
        };
        let mut line_ends = rest.match_indices(newline).map(|(index, _)| (index, index + newline.len()));
        let found = if is_boundary(0) { Some((0, 0)) } else { line_ends.find(|(_, next)| is_boundary(*next)) };
        let Some((length, next)) = found else {
            return Err(at(offset, "no boundary ends this part. End the text with the boundary between `--` and `--`"));
        };
        self.offset += next;
        let content_type = content_type.unwrap_or_default();
        Ok(Some(Part {
            offset,
            media_type: content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase(),
            encoding: encoding.unwrap_or_default().to_ascii_lowercase(),
            body_offset,
            body: rest.get(..length).unwrap_or_default(),
        }))
    }
}

const NO_EMPTY_LINE: &str = "this line is among MIME headers and is not one. Put an empty line after the headers";
