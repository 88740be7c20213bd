//! Phrases for messages, bounded so that no object can outgrow the server's limits.

use std::fmt::Display;

/// "1 node", "2 nodes".
pub fn count(n: usize, noun: &str) -> String {
    let ending = match (n, noun.ends_with('s')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{n} {noun}{ending}")
}

/// The first few items, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Whether `text` fits a pattern in which `*` stands for any text.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, later)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = later.rsplit_once('*').unwrap_or(("", later));
    let Some(between) = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else { return false };
    middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

/// At most `bytes` bytes of `text`.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8())));
    format!("{kept}…")
}

/// `text` with control characters spelled out, so that it can neither break a line nor drive a terminal.
pub fn one_line(text: &str) -> String {
    let shown =
        |c: char| if c.is_control() || is_deceptive(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// Whether `c` cannot be seen, yet reorders, breaks or hides in the text around it. With U+202E a reviewer reads
/// another value than the one that is applied.
pub fn is_deceptive(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// The same JSON, with the characters escaped that JSON allows raw and that a terminal would act on.
pub fn visible_json(json: &str) -> String {
    let mut visible = String::with_capacity(json.len());
    for c in json.chars() {
        match is_deceptive(c) || ('\u{7f}'..='\u{9f}').contains(&c) {
            true => visible.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => visible.push(c),
        }
    }
    visible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phrases_are_bounded() {
        assert_eq!([count(1, "node"), count(0, "node"), count(2, "class")], ["1 node", "0 nodes", "2 classes"]);
        assert_eq!(list(1..=10), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
        assert_eq!(clip("ééééé", 8), "éé…");
        assert_eq!(one_line("a\n\u{1b}[0m"), "a\\n\\u{1b}[0m");
    }

    #[test]
    fn a_star_stands_for_any_text() {
        let fitting = ["a/bc", "*/*", "a/*", "*/b*c", "a/bc*", "**/*c"];
        assert!(fitting.iter().all(|pattern| matches(pattern, "a/bc")));
        assert!(!["a/b", "b/*", "a/bc*c", "*/c*b*", "a.bc"].iter().any(|pattern| matches(pattern, "a/bc")));
    }

    #[test]
    fn text_direction_controls_are_spelled_out() {
        assert_eq!(one_line("a\u{202e}b\u{2066}é"), "a\\u{202e}b\\u{2066}é");
        assert_eq!(visible_json("\"a\u{202e}\u{7f}é\""), "\"a\\u202e\\u007fé\"");
    }
}
