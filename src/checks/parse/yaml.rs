//! YAML as Karpenter and nodeadm read it. Go's reader stops at the end of the first value, whatever follows, so a
//! shell script that opens with a `{ … }` group reads as a map.

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, alias_limits, budget, options};

use super::lines;

/// Longer text never reaches a node, and is not read.
const MOST_BYTES: usize = 16 * 1024;

/// The error is the offset of the line at fault.
pub fn first_document(text: &str) -> Result<Value, usize> {
    if text.len() > MOST_BYTES {
        return Err(0);
    }
    let indent = |offset: usize| text.split_at(offset).0.bytes().rev().take_while(|byte| *byte != b'\n').count();
    let is_marker = |(offset, line): &(usize, &str)| *line == "---" && indent(*offset) == 0;
    let mut content = lines(text).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).peekable();
    content.next_if(is_marker);
    let Some((start, first)) = content.next().filter(|line| !is_marker(line)) else { return Ok(Value::Null) };

    let braces = text.match_indices('}').take(if first.starts_with('{') { 4 } else { 0 }).map(|(offset, _)| offset + 1);
    let outdented = content.clone().map(|(offset, _)| offset).find(|offset| indent(*offset) < indent(start));
    // Go does scan a few tokens past the value, and a tab or a `|` among them can fail it. Where one follows, the
    // text counts as no map, since a warning about a script that works is worse than none.
    let early_ends =
        braces.chain(outdented).map(|end| text.split_at(end)).filter(|(_, rest)| !rest.contains(['\t', '|']));
    let map = early_ends.filter_map(|(value, _)| read(value).ok()).find(Value::is_object);
    let end = content.find(is_marker).map_or(text.len(), |(offset, _)| offset);
    let value = map.map_or_else(|| read(text.split_at(end).0), Ok)?;
    // In a block map Go refuses every line that begins with a tab, even one that only continues a value.
    let tab = text.split_at(end).0.match_indices("\n\t").map(|(offset, _)| offset + 1).find(|offset| {
        text.split_at(*offset)
            .1
            .lines()
            .next()
            .is_some_and(|line| !matches!(line.trim().chars().next(), None | Some('#')))
    });
    tab.filter(|_| value.is_object() && !first.starts_with('{')).map_or(Ok(value), Err)
}

fn read(text: &str) -> Result<Value, usize> {
    let options = options! {
        budget: budget! { max_depth: 32, max_nodes: MOST_BYTES, enforce_alias_anchor_ratio: false },
        alias_limits: alias_limits! { max_total_replayed_events: MOST_BYTES },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        lines(text).zip(1..).find(|(_, number)| *number == line).map_or(0, |((offset, _), _)| offset)
    })
}
