//! The value of a `Content-Type` header, as Go's `mime.ParseMediaType` reads it.

use std::collections::BTreeMap;

/// The type in lower case, and its `boundary` parameter or "". None if Go refuses the value.
pub fn parse(value: &str) -> Option<(String, String)> {
    let (name, mut rest) = value.split_at(value.find(';').unwrap_or(value.len()));
    let name = name.trim().to_lowercase();
    if !name.splitn(2, '/').all(|half| !half.is_empty() && half.chars().all(is_token)) {
        return None;
    }
    let mut parameters = BTreeMap::new();
    while !matches!(rest.trim(), "" | ";") {
        let (key, after) = token(rest.trim_start().strip_prefix(';')?.trim_start())?;
        let (value, after) = parameter_value(after.trim_start().strip_prefix('=')?.trim_start())?;
        if parameters.insert(key.to_lowercase(), value.clone()).is_some_and(|earlier| earlier != value) {
            return None;
        }
        rest = after;
    }
    // RFC 2231 lets a long value come in numbered pieces, or with a character set before it.
    let encoded = parameters.get("boundary*").and_then(|value| value.splitn(3, '\'').nth(2)).map(str::to_owned);
    let pieces: String = (0..).map_while(|n| parameters.get(&format!("boundary*{n}")).cloned()).collect();
    let boundary = encoded.or(Some(pieces).filter(|pieces| !pieces.is_empty())).or(parameters.remove("boundary"));
    Some((name, boundary.unwrap_or_default()))
}

fn is_special(c: char) -> bool {
    "()<>@,;:\\\"/[]?=".contains(c)
}

pub fn is_token(c: char) -> bool {
    c.is_ascii_graphic() && !is_special(c)
}

fn token(text: &str) -> Option<(&str, &str)> {
    Some(text.split_at(text.find(|c| !is_token(c)).unwrap_or(text.len()))).filter(|(token, _)| !token.is_empty())
}

fn parameter_value(text: &str) -> Option<(String, &str)> {
    let Some(quoted) = text.strip_prefix('"') else { return token(text).map(|(value, rest)| (value.into(), rest)) };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    loop {
        match chars.next()? {
            '"' => return Some((value, chars.as_str())),
            '\r' | '\n' => return None,
            '\\' if chars.as_str().starts_with(is_special) => value.extend(chars.next()),
            other => value.push(other),
        }
    }
}
