//! A CRD's OpenAPI schema: its defaults, and where a value does not fit it. Only a server can judge its CEL rules.

use std::fmt;

use regex_lite::Regex;
use serde_json::{Map, Value};

use super::Path;

#[derive(Debug, PartialEq)]
pub struct Misfit<'a> {
    pub path: Path,
    pub fault: Fault<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Fault<'a> {
    /// The nearest of the known keys is slow to find, so that waits until the fault is shown.
    Unknown {
        known: &'a Map<String, Value>,
    },
    Missing,
    Type {
        expected: String,
        found: &'static str,
    },
    Choice(Vec<String>),
}

pub fn misfits<'a>(schema: &'a Value, value: &Value, path: &Path) -> Vec<Misfit<'a>> {
    let here = |fault| vec![Misfit { path: path.clone(), fault }];
    let found = type_of(value);
    let either = schema.get("x-kubernetes-int-or-string").is_some() && ["integer", "string"].contains(&found);
    if let Some(expected) = schema.get("type").and_then(Value::as_str)
        && !(either || expected == found || (expected, found) == ("number", "integer"))
    {
        return here(Fault::Type { expected: expected.into(), found });
    }
    if let Some(choices) = schema.get("enum").and_then(Value::as_array).filter(|choices| !choices.contains(value)) {
        return here(Fault::Choice(choices.iter().filter_map(Value::as_str).map(String::from).collect()));
    }
    let items = schema.get("items").zip(value.as_array());
    let mut all: Vec<_> = items
        .into_iter()
        .flat_map(|(schema, items)| {
            items.iter().enumerate().flat_map(|(i, item)| misfits(schema, item, &path.index(i)))
        })
        .collect();

    let known = schema.get("properties").and_then(Value::as_object);
    let open = schema.get("x-kubernetes-preserve-unknown-fields").is_some();
    for (key, value) in value.as_object().into_iter().flatten() {
        match (known.and_then(|known| known.get(key)).or(schema.get("additionalProperties")), known) {
            (Some(schema), _) => all.extend(misfits(schema, value, &path.key(key))),
            (None, Some(known)) if !open => all.push(Misfit { path: path.key(key), fault: Fault::Unknown { known } }),
            (None, _) => {}
        }
    }
    let missing =
        super::items(schema, "/required").iter().filter_map(Value::as_str).filter(|key| value.get(key).is_none());
    all.extend(missing.map(|key| Misfit { path: path.key(key), fault: Fault::Missing }));
    all
}

/// Where a value of the right shape breaks a pattern or a limit. No message quotes the value.
pub fn breaches(schema: &Value, value: &Value, path: &Path) -> Vec<String> {
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_f64().unwrap_or_default(), ["minimum", "maximum"], ""),
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"], " characters"),
        Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], " items"),
        Value::Object(map) => (map.len() as f64, ["minProperties", "maxProperties"], " keys"),
        Value::Null | Value::Bool(_) => return Vec::new(),
    };
    let limit = |name| schema.get(name).and_then(Value::as_f64);
    let mut all = Vec::new();
    all.extend(limit(least).filter(|least| size < *least).map(|least| format!("{path}: needs at least {least}{unit}")));
    all.extend(limit(most).filter(|most| size > *most).map(|most| format!("{path}: takes at most {most}{unit}")));
    if let (Some(pattern), Some(text)) = (schema.get("pattern").and_then(Value::as_str), value.as_str())
        && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
    {
        all.push(format!("{path}: must match {pattern}"));
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        all.extend(schema.get("items").into_iter().flat_map(|schema| breaches(schema, item, &path.index(index))));
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        all.extend(field(schema, key).into_iter().flat_map(|schema| breaches(schema, value, &path.key(key))));
    }
    all
}

/// Fills in defaults as the server does: from the top down, so that a default gets the defaults of its own fields.
pub fn apply_defaults(schema: &Value, value: &mut Value) {
    match value {
        Value::Object(map) => {
            for (key, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
                if let Some(default) = field.get("default") {
                    map.entry(key).or_insert_with(|| default.clone());
                }
            }
            for (key, value) in map {
                field(schema, key).into_iter().for_each(|schema| apply_defaults(schema, value));
            }
        }
        Value::Array(items) => {
            let Some(schema) = schema.get("items") else { return };
            items.iter_mut().for_each(|item| apply_defaults(schema, item));
        }
        _ => {}
    }
}

fn field<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    schema.get("properties").and_then(|known| known.get(key)).or(schema.get("additionalProperties"))
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let distances =
        candidates.map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate));
    distances.filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3)).min().map(|(_, nearest)| nearest)
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.path)?;
        match &self.fault {
            Fault::Unknown { known } => {
                match self.path.keys().last().and_then(|key| nearest(key, known.keys().map(String::as_str))) {
                    Some(nearest) => write!(f, "unknown key; did you mean {nearest}?"),
                    None => write!(f, "unknown key; check its spelling and indentation"),
                }
            }
            Fault::Missing => write!(f, "is required"),
            Fault::Type { expected, found } => write!(f, "must be of type {expected}, not {found}"),
            Fault::Choice(choices) => write!(f, "must be one of {}", choices.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_default_gets_the_defaults_of_its_own_fields() {
        let budget = json!({"properties": {"nodes": {"default": "10%"}}});
        let disruption = json!({"default": {}, "properties": {"budgets": {"default": [{}], "items": budget}}});
        let schema = json!({"properties": {"disruption": disruption, "absent": budget, "weight": {"default": 1}}});
        let mut value = json!({"weight": 0});
        apply_defaults(&schema, &mut value);
        assert_eq!(value, json!({"weight": 0, "disruption": {"budgets": [{"nodes": "10%"}]}}));
    }

    #[test]
    fn patterns_and_limits_are_named_without_the_value() {
        let schema = json!({"properties": {"hops": {"maximum": 64}, "sizes": {"items": {"pattern": "Gi$"}}}});
        let found = breaches(&schema, &json!({"hops": 65, "sizes": ["1Gi", "secret"]}), &Path::spec());
        assert_eq!(found, ["spec.hops: takes at most 64", "spec.sizes[1]: must match Gi$"]);
    }
}
