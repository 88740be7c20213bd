//! Text to documents, with the meaning that kubectl gives it.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, Spanned, UserMessageFormatter, alias_limits, budget, options};

use crate::spec::redact;

const MAX_DEPTH: usize = 100;
/// Keys, values, maps and lists in one file, with aliases expanded.
pub const MAX_NODES: usize = 500_000;
/// Text in one file, with aliases expanded.
const MAX_EXPANDED_MIB: usize = 64;

#[derive(Debug)]
pub struct Unreadable {
    pub why: String,
    /// What is wrong is that some tool has yet to render it.
    pub is_template: bool,
}

impl From<String> for Unreadable {
    fn from(why: String) -> Self {
        Self { why, is_template: false }
    }
}

impl From<Unreadable> for String {
    fn from(unreadable: Unreadable) -> Self {
        unreadable.why
    }
}

/// Each document that is not empty, with its first line.
pub fn parse(text: &str) -> Result<Vec<(u64, Value)>, Unreadable> {
    json(text).map_or_else(|| yaml(text), |documents| Ok(documents?))
}

/// One JSON object after another; none if the text is not that.
fn json(text: &str) -> Option<Result<Vec<(u64, Value)>, String>> {
    text.trim_start().strip_prefix('{')?;
    if json_nodes(text) > MAX_NODES {
        return Some(Err(format!("has more than the limit of {MAX_NODES} values. Split it, or leave out other kinds")));
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Node>();
    let (mut documents, mut line, mut start) = (Vec::new(), 1, 0);
    while let Some(document) = stream.next() {
        let source = text.get(start..stream.byte_offset()).unwrap_or_default();
        let lines = |text: &str| text.matches('\n').count() as u64;
        match document {
            Ok(Node(value)) => documents.push((line + lines(source) - lines(source.trim_start()), value)),
            Err(error) if error.is_data() => return Some(Err(without_quotations(&error.to_string(), text))),
            Err(_) => return None,
        }
        (line, start) = (line + lines(source), stream.byte_offset());
    }
    Some(Ok(documents))
}

/// About how many keys and values a JSON text has, without building any: each follows one of four signs.
pub fn json_nodes(text: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_sign = |byte: &u8| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !is_quoted && b"{[,:".contains(byte)
    };
    text.bytes().filter(is_sign).count()
}

fn yaml(text: &str) -> Result<Vec<(u64, Value)>, Unreadable> {
    let options = options! {
        budget: budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_documents: MAX_NODES,
            max_total_scalar_bytes: MAX_EXPANDED_MIB << 20,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: alias_limits! { max_total_replayed_events: MAX_NODES },
        legacy_octal_numbers: true,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        duplicate_keys: DuplicateKeyPolicy::Error,
        // A snippet could show userData.
        with_snippet: false,
    };
    match serde_saphyr::from_str_multiple_with_options::<Spanned<Node>, Vec<_>>(text, options) {
        Ok(documents) => {
            Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value.0)).collect())
        }
        Err(error) => Err(explain(&error, text)),
    }
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Unreadable {
    let cause = without_quotations(&error.render_with_formatter(&UserMessageFormatter).replace('\n', " "), text);
    if ["too large", "too complex", "limit"].iter().any(|phrase| cause.contains(phrase)) {
        return format!(
            "{cause}. A file may nest {MAX_DEPTH} levels deep and, with its aliases expanded, hold {MAX_NODES} values \
             and {MAX_EXPANDED_MIB} MiB"
        )
        .into();
    }
    if is_template(text, error.location().map_or(0, |at| at.line())) {
        let why =
            format!("{cause}. Is this a template that has not been rendered? Then give what its tool makes of it");
        return Unreadable { why, is_template: true };
    }
    // Text copied from a web page has these, and they look just like the space that YAML needs.
    let unseen = |line: &str| line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}');
    match text.lines().position(unseen) {
        Some(index) => format!("{cause}. Line {} has a non-breaking space; type a plain one", index + 1).into(),
        None => cause.into(),
    }
}

/// Whether a template's signs stand outside every block, or on the line at which the parser has stopped or the one before.
fn is_template(text: &str, stop: u64) -> bool {
    text.lines().zip(1..).any(|(line, number)| {
        let is_near = (number..=number + 1).contains(&stop);
        ["{{", "{%", "%{", "${"].iter().any(|sign| line.starts_with(sign) || (is_near && line.contains(sign)))
    })
}

/// A parser quotes the key or the word that it stumbles over, which may be a line of `userData`.
fn without_quotations(message: &str, text: &str) -> String {
    let quotation = message.find(['`', '"']).zip(message.rfind(['`', '"']));
    let quoted = quotation.and_then(|(start, end)| message.get(start + 1..end));
    match quoted.filter(|it| it.len() > 3 && !redact::is_field_like(it) && text.contains("userData")) {
        Some(quoted) => message.replace(quoted, redact::REDACTED),
        None => message.into(),
    }
}

/// A value whose maps are read as kubectl reads them, which is not quite as the YAML specification says: a key is
/// resolved like any value, so `on` is `"true"`, and a merge key overrides the keys that stand above it.
struct Node(Value);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor).map(Self)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {
        $(fn $method<E>(self, value: $scalar) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Node(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut map, mut written) = (Map::new(), HashSet::new());
        while let Some(Node(key)) = entries.next_key()? {
            let key = match crate::spec::normalize(key) {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => {
                    return Err(A::Error::custom("a key must be text"));
                }
            };
            if !written.insert(key.clone()) {
                return Err(A::Error::custom(format!("duplicate key {key:?}")));
            }
            let Node(value) = entries.next_value()?;
            if key != "<<" {
                map.insert(key, value);
                continue;
            }
            let sources = if let Value::Array(sources) = value { sources } else { vec![value] };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else {
                    return Err(A::Error::custom("<< must merge a map or a list of maps"));
                };
                map.extend(source);
            }
        }
        Ok(map.into())
    }
}
