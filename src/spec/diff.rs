use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Path, redact};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Lost,
    Changed,
    Added,
    Deleted,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Changed => "changed",
            Self::Added => "added",
            Self::Deleted => "deleted",
        }
    }
}

/// One place where what a class has is not what is wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: Path,
    pub want: Option<Value>,
    pub have: Option<Value>,
}

impl Difference {
    /// The whole class is missing.
    pub fn deleted() -> Self {
        Self { path: Path::spec(), want: None, have: None }
    }

    pub fn cause(&self) -> Cause {
        match (&self.want, &self.have) {
            (Some(_), None) => Cause::Lost,
            (Some(_), Some(_)) => Cause::Changed,
            (None, Some(_)) => Cause::Added,
            (None, None) => Cause::Deleted,
        }
    }

    /// The wanted value, fit to show.
    pub fn shown_want(&self) -> Option<Value> {
        self.want.as_ref().map(|value| redact::value(&self.path, value))
    }

    /// The present value, fit to show.
    pub fn shown_have(&self) -> Option<Value> {
        self.have.as_ref().map(|value| redact::value(&self.path, value))
    }
}

/// Every difference under `root`, leaf by leaf: a lost `kubelet` is reported as each of its fields.
pub fn diff(root: &Path, want: &Value, have: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(root, Some(want), Some(have), &mut found);
    found
}

fn walk(path: &Path, want: Option<&Value>, have: Option<&Value>, found: &mut Vec<Difference>) {
    use Value::{Array, Object};
    if want == have {
        return;
    }
    let none = Map::new();
    let (wanted, had) = match (want, have) {
        (Some(Object(wanted)), Some(Object(had))) => (wanted, had),
        (Some(Object(wanted)), None) if !wanted.is_empty() => (wanted, &none),
        (None, Some(Object(had))) if !had.is_empty() => (&none, had),
        (Some(Array(wanted)), Some(Array(had))) if wanted.len() == had.len() && wanted.iter().all(Value::is_object) => {
            for (index, (want, have)) in wanted.iter().zip(had).enumerate() {
                walk(&path.index(index), Some(want), Some(have), found);
            }
            return;
        }
        _ => return found.push(Difference { path: path.clone(), want: want.cloned(), have: have.cloned() }),
    };
    for key in wanted.keys().chain(had.keys().filter(|key| !wanted.contains_key(*key))) {
        walk(&path.key(key), wanted.get(key), had.get(key), found);
    }
}

/// The declared values that the server dropped or altered. What it merely added is its own business.
pub fn unpersisted(root: &Path, declared: &Value, stored: &Value) -> Vec<Difference> {
    let mut found = diff(root, declared, stored);
    found.retain(|difference| match (&difference.want, &difference.have) {
        // Admission may append to a list of objects, such as a mandatory security group.
        (Some(Value::Array(want)), Some(Value::Array(have))) if want.iter().chain(have).all(Value::is_object) => {
            want.len() > have.len() || want.iter().zip(have).any(|(w, h)| !unpersisted(root, w, h).is_empty())
        }
        (want, _) => want.is_some(),
    });
    found
}

/// What the server made of `declared`, as a JSON merge patch.
pub fn additions(declared: &Value, stored: &Value) -> Value {
    let (Value::Object(declared), Value::Object(stored)) = (declared, stored) else {
        return stored.clone();
    };
    let added = stored.iter().filter_map(|(key, stored)| match declared.get(key) {
        Some(declared) if declared == stored => None,
        Some(declared) => Some((key.clone(), additions(declared, stored))),
        None => Some((key.clone(), stored.clone())),
    });
    let omitted = declared.keys().filter(|key| !stored.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    added.chain(omitted).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::spec::arbitrary::{seeded, spec};

    fn summary(found: Vec<Difference>) -> String {
        crate::text::list(found.iter().map(|d| format!("{} {}", d.path, d.cause().as_str())))
    }

    #[test]
    fn differences_are_named_leaf_by_leaf() {
        for (want, have, all, dropped) in [
            (json!({"k": {"a": [1], "b": 2}}), json!({}), "spec.k.a lost, spec.k.b lost", true),
            (json!({"tags": {}}), json!({}), "spec.tags lost", true),
            (json!({"tags": {}}), json!({"tags": {"a": "1"}}), "spec.tags.a added", false),
            (json!({"a": 1}), json!({"a": "1"}), "spec.a changed", true),
            (json!({"dns": ["a", "b"]}), json!({"dns": ["b", "a"]}), "spec.dns changed", true),
            (json!({"dns": ["a"]}), json!({"dns": ["a", "b"]}), "spec.dns changed", true),
            (json!({"l": [{"a": 1}]}), json!({"l": [{"a": 2}]}), "spec.l[0].a changed", true),
            (json!({"l": [{"a": 1}]}), json!({"l": [{"a": 1, "b": 2}]}), "spec.l[0].b added", false),
            (json!({"l": [{"a": 1}]}), json!({"l": [{"a": 1}, {"b": 2}]}), "spec.l changed", false),
            (json!({"l": [{"a": 1}]}), json!({"l": []}), "spec.l changed", true),
        ] {
            assert_eq!(summary(diff(&Path::spec(), &want, &have)), all);
            assert_eq!(summary(unpersisted(&Path::spec(), &want, &have)), if dropped { all } else { "" });
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_equal_specs_have_no_difference(a in spec(), b in spec()) {
            prop_assert!(diff(&Path::spec(), &a, &a).is_empty());
            prop_assert_eq!(diff(&Path::spec(), &a, &b).is_empty(), a == b);
        }

        #[test]
        fn a_spec_plus_its_additions_is_what_was_stored(declared in spec(), defaults in spec()) {
            let mut stored = defaults;
            json_patch::merge(&mut stored, &declared);
            prop_assert!(unpersisted(&Path::spec(), &declared, &stored).is_empty());
            let mut rebuilt = declared.clone();
            json_patch::merge(&mut rebuilt, &additions(&declared, &stored));
            prop_assert_eq!(rebuilt, stored);
        }
    }
}
