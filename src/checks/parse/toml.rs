//! TOML as Karpenter's go-toml reads it: the `toml` crate's reading, less the few things that only that one takes.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{SyntaxError, mime};

const BLANK: [char; 2] = [' ', '\t'];

pub fn parse(text: &str) -> Result<DeTable<'_>, SyntaxError> {
    let at = |offset, advice| SyntaxError { offset, advice };
    if text.starts_with('\u{feff}') {
        return Err(at(0, "it begins with a byte order mark. Remove that"));
    }
    let root = DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
        let advice = if mime::is_announced(text) || text.starts_with("#!") {
            "Bottlerocket takes TOML settings, not MIME or a script. Move commands into a bootstrap container"
        } else if error.message().contains("duplicate") {
            "a key or a table is defined twice. Keep one"
        } else if text.trim().lines().count() == 1 && text.trim_start().starts_with('[') {
            "it is not TOML, and is all on one line. In YAML, write `userData: |`, since `>` joins the lines"
        } else {
            "it is not TOML. Put each setting on a line of its own, and text in quotes"
        };
        at(error.span().map_or(0, |span| span.start), advice)
    })?;
    let is_split = |key: &Spanned<DeString>| {
        let after = text.get(key.span().end..).unwrap_or_default().trim_start_matches(BLANK);
        after.strip_prefix('=').unwrap_or(after).trim_start_matches(BLANK).starts_with(['\r', '\n', '#'])
    };
    if let Some(offset) = find(&root, &|key, _| is_split(key)) {
        return Err(at(offset, "a key, its `=` and the start of its value must be on one line"));
    }
    // Karpenter decodes nothing outside `settings`, so a number there may be of any size.
    let settings = root.get("settings").and_then(|settings| settings.get_ref().as_table());
    let is_too_large = |value: &DeValue| value.is_integer() && integer(value).is_none();
    match settings.and_then(|settings| find(settings, &|_, value| is_too_large(value.get_ref()))) {
        Some(offset) => Err(at(offset, "the number does not fit in 64 bits. Write a smaller one")),
        None => Ok(root),
    }
}

pub fn integer(value: &DeValue) -> Option<i64> {
    value.as_integer().and_then(|number| i64::from_str_radix(number.as_str(), number.radix()).ok())
}

/// Where an inline table begins or ends in a way that only TOML 1.1 allows.
pub fn loose_inline_table(text: &str, root: &DeTable) -> Option<usize> {
    find(root, &|_, value| {
        let inside = text.get(value.span()).and_then(|source| source.strip_prefix('{')?.strip_suffix('}'));
        let inside = inside.unwrap_or_default().trim_matches(BLANK);
        inside.starts_with(['\r', '\n', '#']) || inside.ends_with(['\n', ','])
    })
}

type Test<'t> = dyn Fn(&Spanned<DeString>, &Spanned<DeValue>) -> bool + 't;

/// The offset of a value at any depth that passes `test`, which also gets the nearest key above it.
fn find(table: &DeTable, test: &Test) -> Option<usize> {
    table.iter().find_map(|(key, value)| find_in(key, value, test))
}

fn find_in(key: &Spanned<DeString>, value: &Spanned<DeValue>, test: &Test) -> Option<usize> {
    match value.get_ref() {
        _ if test(key, value) => Some(value.span().start),
        DeValue::Table(table) => find(table, test),
        DeValue::Array(items) => items.iter().find_map(|item| find_in(key, item, test)),
        _ => None,
    }
}
