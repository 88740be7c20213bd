//! YAML output that kubectl reads back byte for byte.
//!
//! kubectl reads YAML 1.1, in which many bare words and numbers are not strings, and a changed byte of `userData`
//! replaces every node. So a string is left bare, or made a block, only where that is certain to be safe.

use serde_json::Value;

/// These keys come first, as people write them. All others are in alphabetical order.
const FIRST: [&str; 5] = ["apiVersion", "kind", "name", "description", "metadata"];

pub fn write(value: &Value) -> String {
    let mut out = String::new();
    entries(&mut out, value, 0, false);
    out
}

/// Writes a map or a list. If `inline`, its first entry continues the current line.
fn entries(out: &mut String, value: &Value, indent: usize, inline: bool) {
    let mut fields: Vec<_> = value.as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
    let fields = fields.into_iter().map(|(key, value)| (scalar(key) + ":", value));
    let items = value.as_array().into_iter().flatten().map(|item| ("-".to_owned(), item));
    for (position, (head, child)) in fields.chain(items).enumerate() {
        out.push_str(&" ".repeat(if inline && position == 0 { 1 } else { indent }));
        out.push_str(&head);
        let is_nested = child.as_object().is_some_and(|map| !map.is_empty())
            || child.as_array().is_some_and(|list| !list.is_empty());
        if is_nested {
            out.push_str(if value.is_array() { "" } else { "\n" });
            entries(out, child, indent + 2, value.is_array());
        } else {
            let text = child.as_str().map(|text| block(text, indent + 2).unwrap_or_else(|| scalar(text)));
            out.extend([" ", &text.unwrap_or_else(|| child.to_string()), "\n"]);
        }
    }
}

/// Whether YAML takes `c` as it is inside a line, and a reader sees that it is there.
fn is_printable(c: char) -> bool {
    !c.is_control() && !crate::text::is_deceptive(c) && !matches!(c, '\u{fffe}' | '\u{ffff}')
}

fn block(text: &str, indent: usize) -> Option<String> {
    let fits =
        text.contains('\n') && !text.trim().is_empty() && text.chars().all(|c| is_printable(c) || "\n\t".contains(c));
    let body = text.strip_suffix('\n');
    let chomping = body.map_or("-", |body| if body.ends_with('\n') { "+" } else { "" });
    let indentation = if text.starts_with(char::is_whitespace) { "2" } else { "" };
    let line = |line: &str| format!("\n{}{line}", " ".repeat(if line.is_empty() { 0 } else { indent }));
    fits.then(|| format!("|{indentation}{chomping}{}", body.unwrap_or(text).split('\n').map(line).collect::<String>()))
}

fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&text.to_lowercase().as_str());
    let is_size = text.strip_suffix("Gi").or(text.strip_suffix("Mi")).is_some_and(|n| n.parse::<u32>().is_ok());
    let is_safe = text.chars().all(|c| c.is_ascii_alphanumeric() || " -_./@,()".contains(c)) && !text.ends_with(' ');
    if is_safe && (is_word || is_size || text.parse::<std::net::Ipv4Addr>().is_ok()) {
        return text.into();
    }
    let escape = |c: char| if is_printable(c) { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) };
    Value::from(text).to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::spec::arbitrary::{seeded, spec};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_reads_back_the_same(spec in spec(), text in "[ \t\n\r#:a\u{85}é-]{0,12}|[0-9a-fnox_.]{1,4}") {
            let value = json!({"a": [text, {"b": text}], "spec": spec, "z": text});
            let read: Vec<_> = crate::manifests::parse(&write(&value)).unwrap().into_iter().map(|(_, v)| v).collect();
            prop_assert_eq!(read, [value]);
        }
    }
}
