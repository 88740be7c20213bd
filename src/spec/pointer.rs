use serde_json::{Map, Value};

/// A JSON pointer to an object key under `/spec`, as in `ignore`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointer(Vec<String>);

impl Pointer {
    pub fn parse(text: &str) -> Option<Self> {
        let below_spec = jsonptr::Pointer::parse(text.strip_prefix("/spec")?).ok()?;
        let keys: Vec<String> = below_spec.tokens().map(|token| token.decoded().into()).collect();
        (!keys.is_empty() && !keys.contains(&String::new())).then_some(Self(keys))
    }

    /// The top-level field of the spec that it leads to or into.
    pub fn field(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// The pointer to the list that this one leads into, if it does so in `spec`.
    pub fn enclosing_list(&self, spec: &Value) -> Option<String> {
        let (mut at, mut text) = (spec, jsonptr::PointerBuf::from_tokens(["spec"]));
        for key in &self.0 {
            if at.is_array() {
                return Some(text.to_string());
            }
            at = at.get(key)?;
            text.push_back(key.as_str());
        }
        None
    }

    /// Makes `spec` hold here what `source` holds, or nothing if that holds nothing.
    pub fn copy(&self, source: &Value, spec: &mut Value) {
        copy(&self.0, Some(source), spec, true);
    }

    /// Removes the value, and the objects around it that this leaves empty.
    pub fn remove(&self, spec: &mut Value) {
        copy(&self.0, None, spec, false);
    }
}

fn copy(keys: &[String], source: Option<&Value>, target: &mut Value, keep_empty: bool) {
    let (Some((key, rest)), Value::Object(map)) = (keys.split_first(), target) else {
        return;
    };
    let source = source.and_then(|source| source.get(key));
    if rest.is_empty() {
        match source {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
        return;
    }
    // Karpenter tells `tags: {}` from no tags, so an empty parent stays only where it was spelled out.
    let is_empty = |value: &Value| value.as_object().is_some_and(Map::is_empty);
    let spelled_out = keep_empty && map.get(key).is_some_and(is_empty);
    let parent = map.entry(key).or_insert_with(|| Map::new().into());
    copy(rest, source, parent, keep_empty);
    if is_empty(parent) && !spelled_out {
        map.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::spec::arbitrary::{key, seeded, spec};

    #[test]
    fn malformed_pointers_are_refused() {
        for text in ["", "/spec", "/spec/", "spec/a", "/metadata/a", "/spec//a", "/spec/a~", "/spec/a~2", "/specs/a"] {
            assert_eq!(Pointer::parse(text), None, "{text}");
        }
        assert_eq!(Pointer::parse("/spec/tags/a~1b~01"), Some(Pointer(vec!["tags".into(), "a/b~1".into()])));
    }

    #[test]
    fn copying_leaves_no_empty_parent_that_was_not_spelled_out() {
        for (source, mut spec, expected) in [
            (json!({"t": {"a": 2, "b": 2}}), json!({"t": {"a": 1, "b": 1}}), json!({"t": {"a": 2, "b": 1}})),
            (json!({"t": {"a": 2}}), json!({}), json!({"t": {"a": 2}})),
            (json!({}), json!({"t": {"a": 1}}), json!({})),
            (json!({"t": {}}), json!({"t": {"a": 1}}), json!({})),
            (json!({"t": {"b": 1}}), json!({}), json!({})),
            (json!({"t": {"b": 1}}), json!({"t": {"a": 1}}), json!({})),
            (json!({}), json!({"t": {}}), json!({"t": {}})),
            (json!({"t": [1]}), json!({"t": [2]}), json!({"t": [2]})),
        ] {
            Pointer::parse("/spec/t/a").unwrap().copy(&source, &mut spec);
            assert_eq!(spec, expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn copying_is_idempotent_and_touches_one_field(
            keys in prop::collection::vec(key(), 1..4), source in spec(), before in spec(),
        ) {
            let escaped: Vec<_> = keys.iter().map(|key| key.replace('~', "~0").replace('/', "~1")).collect();
            let pointer = Pointer::parse(&format!("/spec/{}", escaped.join("/"))).unwrap();
            prop_assert_eq!(&pointer.0, &keys);
            let mut once = before.clone();
            pointer.copy(&source, &mut once);
            let mut twice = once.clone();
            pointer.copy(&source, &mut twice);
            prop_assert_eq!(&once, &twice);
            let changes = crate::spec::diff(&crate::spec::Path::spec(), &before, &once);
            prop_assert!(changes.iter().all(|change| change.path.keys()[1] == keys[0]));
            let mut unchanged = source.clone();
            pointer.copy(&source, &mut unchanged);
            prop_assert_eq!(unchanged, source);
        }
    }
}
