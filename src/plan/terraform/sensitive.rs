//! Keeps the values that Terraform calls sensitive out of a plan. They are judged like any other, and so are hidden
//! afterwards, wherever they have got to.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::plan::entry::Entry;
use crate::plan::report::Report;
use crate::spec;
use crate::spec::redact::{self, REDACTED};

/// A value this long is known wherever it stands. A shorter one, such as `1`, is known only as a word of its own.
const DISTINCT: usize = 8;
/// Each is looked for in every line.
const MOST: usize = 5_000;

#[derive(Default)]
pub struct Sensitive(BTreeSet<String>);

impl Sensitive {
    /// `marked` are parts of the `manifests`. The `variables` and the `state` may have got into them unmarked, as into
    /// any `yaml_body`.
    pub fn of(manifests: &[&Value], marked: &[Value], variables: &[Value], state: &[Value]) -> Result<Self, String> {
        let mut all: BTreeSet<_> = marked.iter().flat_map(scalars).collect();
        // A mark on a whole manifest comes from one value in it, and the plan is of no use without kinds and names.
        let identities =
            manifests.iter().flat_map(|it| ["/apiVersion", "/kind", "/metadata/name"].map(|at| it.pointer(at)));
        for identity in identities.flatten().filter(|it| !marked.contains(it)).flat_map(scalars) {
            all.remove(&identity);
        }
        let keys = manifests
            .iter()
            .flat_map(|it| spec::values(it))
            .filter_map(Value::as_object)
            .flat_map(|it| it.keys().cloned());
        let texts: BTreeSet<_> = manifests.iter().flat_map(|it| scalars(it)).chain(keys).collect();
        let stored = state.iter().flat_map(scalars).filter(|it| it.len() >= DISTINCT);
        let unmarked: BTreeSet<_> = variables.iter().flat_map(scalars).chain(stored).collect();
        if all.len() + unmarked.len() > MOST {
            return Err(format!(
                "has more than the limit of {MOST} sensitive values. Plan the rendered manifests instead"
            ));
        }
        for secret in unmarked {
            let holders: Vec<_> = texts.iter().filter(|text| places(text, &secret).next().is_some()).cloned().collect();
            all.extend((!holders.is_empty()).then_some(secret).into_iter().chain(holders));
        }
        Ok(Self(all))
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn hide_in(&self, report: &mut Report) {
        if self.0.is_empty() {
            return;
        }
        report.classes.iter_mut().chain(&mut report.node_pools).for_each(|entry| self.hide_in_entry(entry));
        for it in &mut report.not_judged {
            (it.name, it.reason) = (self.name(&it.name), self.distinct(&it.reason));
        }
        report.not_checked.iter_mut().for_each(|gap| *gap = self.distinct(gap));
    }

    fn hide_in_entry(&self, entry: &mut Entry) {
        entry.name = self.name(&entry.name);
        entry.by_node_pool = entry.by_node_pool.iter().map(|(name, nodes)| (self.name(name), *nodes)).collect();
        for line in entry.differences.iter_mut().chain(entry.settings.iter_mut().map(|it| &mut it.line)) {
            line.path = self.distinct(&line.path);
            let shown = [line.before.clone(), line.after.clone()];
            [&mut line.before, &mut line.after].into_iter().flatten().for_each(|value| self.hide_in_value(value));
            // What a secret replaces was most likely one too, and no variable holds it any more.
            if shown != [line.before.clone(), line.after.clone()] {
                let sides = [&mut line.before, &mut line.after].into_iter().flatten();
                sides.filter(|it| *it != super::UNKNOWN).for_each(|value| *value = REDACTED.into());
            }
        }
        entry.reasons.iter_mut().for_each(|it| it.path = self.distinct(&it.path));
        for pace in &mut entry.pace {
            // A count is the plan's own, and the budget after it is quoted.
            let quoted = pace.summary.find("(budget").or(pace.summary.find("at most")).unwrap_or(pace.summary.len());
            let budget = self.words(&pace.summary.split_off(quoted));
            pace.summary += &budget;
            pace.node_pool = self.name(&pace.node_pool);
        }
        let messages =
            entry.warnings.iter_mut().map(|it| &mut it.message).chain(entry.hold.iter_mut().map(|it| &mut it.message));
        for message in messages.chain(&mut entry.waves) {
            *message = self.message(message);
        }
    }

    fn hide_in_value(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_value(item)),
            Value::Object(map) if map.keys().all(|key| self.distinct(key) == *key) => {
                map.values_mut().for_each(|it| self.hide_in_value(it));
            }
            Value::Object(_) => *value = REDACTED.into(),
            _ if scalars(value).any(|text| self.0.contains(&text) || self.words(&text) != text) => {
                *value = REDACTED.into()
            }
            _ => {}
        }
    }

    /// A message may quote a value escaped, or in part.
    pub fn message(&self, text: &str) -> String {
        let long: Vec<_> =
            self.0.iter().filter(|it| it.chars().filter(|c| c.is_alphanumeric()).count() >= DISTINCT).collect();
        redact::message(&self.words(text), &[&json!({"userData": long})])
    }

    fn name(&self, name: &str) -> String {
        if self.0.contains(name) { REDACTED.into() } else { name.into() }
    }

    fn words(&self, text: &str) -> String {
        hide(text, self.0.iter())
    }

    /// For text that quotes only names and keys, and in which a short value would stand by chance.
    fn distinct(&self, text: &str) -> String {
        hide(text, self.0.iter().filter(|it| it.len() >= DISTINCT))
    }
}

fn scalars(value: &Value) -> impl Iterator<Item = String> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()).filter(|it| !it.is_empty() && it != super::UNKNOWN),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    spec::values(value).filter_map(text)
}

/// The offsets at which `secret` stands in `text`.
fn places<'a>(text: &'a str, secret: &'a str) -> impl Iterator<Item = usize> {
    let is_a_word = move |at: &usize| {
        let (before, after) = (text.get(..*at).unwrap_or_default(), text.get(at + secret.len()..).unwrap_or_default());
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    };
    text.match_indices(secret).map(|(at, _)| at).filter(move |at| secret.len() >= DISTINCT || is_a_word(at))
}

fn hide<'a>(text: &str, secrets: impl Iterator<Item = &'a String>) -> String {
    let mut spans: Vec<_> = secrets.flat_map(|it| places(text, it).map(|at| (at, at + it.len()))).collect();
    spans.sort_unstable();
    let (mut shown, mut done) = (String::new(), 0);
    for (start, end) in spans {
        if start >= done {
            shown.extend([text.get(done..start).unwrap_or_default(), REDACTED]);
        }
        done = done.max(end);
    }
    shown + text.get(done..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_as_a_word_and_a_long_one_anywhere() {
        let manifest = json!({"metadata": {"name": "a"}, "spec": {"tags": {"x": "hunter2hunter2-1", "y": 20}}});
        let (variables, state) = ([json!("hunter2hunter2"), json!("unused")], [json!("a")]);
        let sensitive = Sensitive::of(&[&manifest], &[json!(20)], &variables, &state).unwrap();
        for (text, expected) in [
            ("20 of 120 in a", "[redacted] of 120 in a"),
            ("xhunter2hunter2y, unused", "x[redacted]y, unused"),
            ("cut to hunter2hunter…", "cut to [redacted]…"),
        ] {
            assert_eq!(sensitive.message(text), expected);
        }
    }

    #[test]
    fn a_name_is_hidden_only_for_a_mark_of_its_own() {
        let manifest = json!({"metadata": {"name": "a"}, "spec": {"role": "r"}});
        let with = |marked: &Value| {
            Sensitive::of(&[&manifest], std::slice::from_ref(marked), &[], &[]).unwrap().message("a r")
        };
        assert_eq!([with(&manifest), with(&json!("a"))], ["a [redacted]", "[redacted] r"]);
    }
}
