//! `userData` holds secrets. Everything that shows a value or quotes the server passes through here.

use std::collections::{BTreeSet, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Path;

pub const REDACTED: &str = "[redacted]";

/// This many letters and digits in a row from a secret are hidden wherever they appear.
const RUN: usize = 12;
/// So is a whole line of at least this many.
const SHORTEST_LINE: usize = 5;
/// And so are this many characters of base64.
const LONG_BASE64: usize = 80;
/// An annotation that is longer may be a packed copy of the manifest.
const LONGEST_ANNOTATION: usize = 200;

/// A misspelled or misplaced `userData` is just as secret, and is the likeliest to be quoted in an error.
pub fn is_secret(key: &str) -> bool {
    key.replace(['_', '-'], "").eq_ignore_ascii_case("userData")
}

/// Whether `key` could be the name of a field, which a line of a script hardly ever could.
pub fn is_field_like(key: &str) -> bool {
    key.len() <= 40
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && key.contains(|c: char| c.is_ascii_lowercase())
        && key.chars().filter(char::is_ascii_digit).count() <= 2
}

/// The keys, with their values, that are lines of `userData` with too little indentation: those that stand beside it
/// or above it, and are not like fields. `object` is a manifest or a spec.
pub fn strays(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let levels = std::iter::successors(Some(object), |level| level.get("spec").or(level.get("template")));
    let entries = levels.filter_map(Value::as_object).flatten();
    let has_secret = entries.clone().any(|(key, _)| is_secret(key));
    entries.filter(move |(key, _)| has_secret && !is_field_like(key))
}

/// The value at `path`, with every secret in it hidden.
pub fn value(path: &Path, value: &Value) -> Value {
    fn hide(value: &Value) -> Value {
        match value {
            Value::Object(map) => {
                map.iter().map(|(key, v)| (key, if is_secret(key) { REDACTED.into() } else { hide(v) })).collect()
            }
            Value::Array(items) => items.iter().map(hide).collect(),
            Value::String(text) if quotes_a_manifest(text) => REDACTED.into(),
            other => other.clone(),
        }
    }
    let keys = path.keys();
    let is_packed = keys.contains(&"annotations") && value.as_str().is_some_and(|it| it.len() > LONGEST_ANNOTATION);
    if is_packed || keys.into_iter().any(is_secret) { REDACTED.into() } else { hide(value) }
}

/// Whether `text` has `userData` as a key, in YAML, HCL or JSON, however that has been escaped, or in base64.
fn quotes_a_manifest(text: &str) -> bool {
    let has_key = |text: &str| {
        let text = text.to_lowercase().replace(['_', '-', '\\', '"', '\'', ' '], "");
        text.contains("userdata:") || text.contains("userdata=")
    };
    has_key(text) || BASE64_STANDARD.decode(text).is_ok_and(|bytes| has_key(&String::from_utf8_lossy(&bytes)))
}

/// Only the secrets in `object`, in a form that [`message`] knows them by.
pub fn secrets(object: &Value) -> Value {
    let mut found = Vec::new();
    collect(object, false, &mut found);
    if found.is_empty() { Value::Null } else { Value::from_iter([("userData", found)]) }
}

/// `text` without the secrets in `specs`, and without anything long in base64.
pub fn message(text: &str, specs: &[&Value]) -> String {
    Scrubber::of(specs).scrub(text)
}

/// Does that to many messages, since learning the secrets is most of the work.
///
/// The server and its webhooks quote values raw, escaped once or twice, or in part. So only letters and digits are
/// compared, which read the same in each of those forms.
pub struct Scrubber {
    needles: HashSet<Box<[char]>>,
    /// In letters. Nearly all have the same.
    lengths: BTreeSet<usize>,
}

impl Scrubber {
    pub fn of(specs: &[&Value]) -> Self {
        let mut secrets = Vec::new();
        for spec in specs {
            collect(spec, false, &mut secrets);
            for (key, value) in strays(spec) {
                secrets.push(key);
                collect(value, true, &mut secrets);
            }
        }
        let encoded: Vec<_> = secrets.iter().map(|secret| BASE64_STANDARD.encode(secret)).collect();
        secrets.extend(encoded.iter().map(String::as_str));

        let skeleton_of = |text: &str| skeleton(text).map(|(_, letter)| letter).collect::<Vec<char>>();
        let wholes: Vec<_> = secrets.iter().map(|secret| skeleton_of(secret)).collect();
        // A line such as `clusterDNS:` holds no value, and hiding it would hide the field that an error is about.
        let lines = secrets.iter().flat_map(|secret| secret.lines()).filter(|line| !line.trim_end().ends_with(':'));
        let lines: Vec<_> = lines.map(skeleton_of).filter(|line| (SHORTEST_LINE..RUN).contains(&line.len())).collect();
        let runs = wholes.iter().flat_map(|whole| whole.windows(whole.len().clamp(1, RUN)));
        let needles: HashSet<&[char]> = runs.chain(lines.iter().map(Vec::as_slice)).collect();
        Self {
            lengths: needles.iter().map(|it| it.len()).collect(),
            needles: needles.into_iter().map(Box::from).collect(),
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let text = &without_base64(text);
        let (offsets, letters): (Vec<usize>, Vec<char>) = skeleton(text).unzip();
        let is_secret = |run: &[char]| self.needles.contains(run);
        let (mut result, mut copied, mut hidden_until) = (String::new(), 0, None);
        for (start, offset) in offsets.iter().enumerate() {
            let mut ends = self.lengths.iter().map(|length| start + length);
            let found = ends.rfind(|end| letters.get(start..*end).is_some_and(is_secret));
            let Some(end) = found.filter(|end| Some(*end) > hidden_until) else { continue };
            if hidden_until < Some(start) {
                result.extend([text.get(copied..*offset).unwrap_or_default(), REDACTED]);
            }
            hidden_until = Some(end);
            copied =
                offsets.get(end - 1).zip(letters.get(end - 1)).map_or(text.len(), |(at, last)| at + last.len_utf8());
        }
        result + text.get(copied..).unwrap_or_default()
    }
}

/// A webhook may quote a whole object, and with it the operator's record, of which no copy need be at hand.
fn without_base64(text: &str) -> String {
    let is_digit = |c: char| c.is_ascii_alphanumeric() || "+/".contains(c);
    let (mut result, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(is_digit) {
        let (before, run) = rest.split_at(start);
        let (run, after) = run.split_at(run.find(|c| !is_digit(c)).unwrap_or(run.len()));
        let is_long = run.len() >= LONG_BASE64;
        result.extend([before, if is_long { REDACTED } else { run }]);
        rest = if is_long { after.trim_start_matches('=') } else { after };
    }
    result + rest
}

fn collect<'a>(value: &'a Value, secret: bool, found: &mut Vec<&'a str>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, v)| collect(v, secret || is_secret(key), found)),
        Value::Array(items) => items.iter().for_each(|item| collect(item, secret, found)),
        Value::String(text) if secret => found.push(text),
        _ => {}
    }
}

/// The letters and digits of `text` with their offsets, leaving out those of escapes such as `\n` and `\u003c`.
fn skeleton(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut escaped, mut skip) = (false, 0);
    text.char_indices().filter(move |(_, c)| {
        if escaped {
            skip = match c {
                'u' => 5,
                'x' => 3,
                'n' | 'r' | 't' => 1,
                _ => 0,
            };
        }
        escaped = *c == '\\';
        skip = if c.is_alphanumeric() { skip } else { 0 };
        let kept = c.is_alphanumeric() && skip == 0;
        skip = usize::saturating_sub(skip, 1);
        kept
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::spec::arbitrary::seeded;

    #[test]
    fn secrets_are_hidden_in_every_form_that_a_server_quotes() {
        let spec = json!({"userData": "#!/bin/sh\npw=\"a<b\"\nkey=hunter2\nclusterDNS:\necho s3cr3t-t0k3n-value\n"});
        let once = spec["userData"].to_string().replace('<', "\\u003c");
        for (text, expected) in [
            (format!("bad {once}: too long"), r##"bad "#!/[redacted]\n": too long"##),
            (format!("bad {once:?}!"), r##"bad "\"#!/[redacted]\\n\""!"##),
            ("denied: key=hunter2 is weak".into(), "denied: [redacted] is weak"),
            ("token s3cr3t-t0k3n-val… found".into(), "token [redacted]… found"),
            ("spec.kubelet.clusterDNS: must be a list".into(), "spec.kubelet.clusterDNS: must be a list"),
        ] {
            assert_eq!(message(&text, &[&spec]), expected);
        }
    }

    #[test]
    fn so_are_they_in_base64_alone_or_inside_a_larger_object() {
        let spec = json!({"userData": "key=hunter2"});
        assert_eq!(message(&format!("bad {}!", BASE64_STANDARD.encode("key=hunter2")), &[&spec]), "bad [redacted]=!");
        let record =
            BASE64_STANDARD.encode(json!({"name": "gpu", "revision": 1, "template": {"spec": spec}}).to_string());
        assert_eq!(message(&format!("bad \"v1:{record}\""), &[]), "bad \"v1:[redacted]\"");
    }

    #[test]
    fn misplaced_user_data_is_hidden_too() {
        let list = json!([{"user_data": "x", "a": 1}]);
        assert_eq!(value(&Path::spec(), &list), json!([{"user_data": REDACTED, "a": 1}]));
        assert_eq!(value(&Path::spec().key("userdata").key("a"), &json!("x")), REDACTED);
    }

    #[test]
    fn so_is_a_line_that_lost_its_indentation() {
        let spec = json!({"userData": "#!/bin/sh", "export PW=hunter2 #": "to do", "ec2Options": {}});
        assert_eq!(strays(&spec).map(|(key, _)| key).collect::<Vec<_>>(), ["export PW=hunter2 #"]);
        assert_eq!(message("unknown field spec.export PW=hunter2 #", &[&spec]), "unknown field spec.[redacted] #");
        assert_eq!(strays(&json!({"spec": {"template": {"spec": {"userData": null}}, "PW": "x"}})).count(), 1);
        assert_eq!(strays(&json!({"a/b": 1, "tags": {"user-data": "x", "c/d": "y"}})).count(), 0);
    }

    #[test]
    fn and_a_copy_of_the_manifest_in_any_form() {
        let annotation = Path::new(["metadata", "annotations", "example.com/applied"]);
        let copy = json!({"spec": {"userData": "x"}}).to_string();
        for (text, is_hidden) in [
            (format!("{copy:?}"), true),
            (BASE64_STANDARD.encode(&copy), true),
            (copy, true),
            ("user_data = x".into(), true),
            ("spec:\n  userData: x".into(), true),
            ("H4sI".repeat(51), true),
            ("the userData is generated".into(), false),
        ] {
            assert_eq!(value(&annotation, &text.as_str().into()) == REDACTED, is_hidden, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_quoted_secret_survives(before in ".{0,9}", token in "[A-Z0-9]{12,20}", after in "(.|\n){0,9}") {
            let secret = format!("{before} {token} {after}");
            let spec = json!({"userData": secret});
            for text in [secret.clone(), spec.to_string(), format!("{:?}", spec.to_string())] {
                prop_assert!(!message(&text, &[&spec]).contains(&token), "{}", text);
            }
        }
    }
}
