//! Free-form specs. The installed Karpenter CRD is the only authority on their shape, so they stay JSON.

#[cfg(test)]
pub mod arbitrary;
mod diff;
pub mod duration;
mod hash;
mod path;
mod pointer;
pub mod quantity;
pub mod redact;
pub mod schema;
mod size;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

pub use diff::{Cause, Difference, additions, diff, unpersisted};
pub use hash::{HASH_VERSION, digest, drift_hash, is_unordered};
pub use path::Path;
pub use pointer::Pointer;
pub use size::Size;

/// Reads a spec as the API server would store it. One that is nested too deeply to parse becomes `null`, so that
/// it is refused by itself rather than failing the list that it came in.
pub fn parse(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).map(normalize).unwrap_or_default()
}

/// [`parse`], for a field.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Box::<RawValue>::deserialize(deserializer).map(|raw| parse(&raw))
}

/// Drops nulls, which mean absent, and spells 1.0 as 1, as the server does. Everything else stays as typed.
pub fn normalize(value: Value) -> Value {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Object(map) => map.into_iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, normalize(v))).collect(),
        Value::Array(items) => items.into_iter().filter(|v| !v.is_null()).map(normalize).collect(),
        Value::Number(ref n) if n.is_f64() => match n.as_f64() {
            Some(float) if float.fract() == 0.0 && float.abs() < EXACT => Value::from(float as i64),
            _ => value,
        },
        other => other,
    }
}

/// How many objects and lists lie around the innermost value.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// `value` and every value inside it.
pub fn values(value: &Value) -> impl Iterator<Item = &Value> {
    let mut rest = vec![value];
    std::iter::from_fn(move || {
        let next = rest.pop()?;
        rest.extend(next.as_array().into_iter().flatten());
        rest.extend(next.as_object().into_iter().flat_map(|map| map.values()));
        Some(next)
    })
}

/// The items of the list at `pointer`; none if there is no list.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Returns a value as JSON, short enough for status.
pub fn brief(value: Value) -> String {
    crate::text::clip(&value.to_string(), 120)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_nulls_are_dropped() {
        let typed = json!({"a": null, "b": false, "c": 0, "d": {}, "e": [], "f": "", "g": [{"h": null}], "i": 2.0});
        assert_eq!(normalize(typed), json!({"b": false, "c": 0, "d": {}, "e": [], "f": "", "g": [{}], "i": 2}));
    }
}
