//! One `kubernetes_manifest` or `kubectl_manifest`: its manifest before and after the apply.

use serde_json::{Map, Value, json};

use super::format::{Plan, marked};
use crate::manifests;
use crate::plan::sources::KINDS;
use crate::spec;

/// What stands for a value that Terraform does not know yet.
pub const UNKNOWN: &str = "(known after apply)";

pub struct Sides {
    pub before: Option<Value>,
    /// It may hold [`UNKNOWN`], or be that as a whole.
    pub after: Option<Value>,
    pub deletion: Option<Deletion>,
    /// The cluster has other values than `before`, and the plan does not say which.
    pub has_strayed: bool,
    /// The parts of either side that are marked sensitive.
    pub sensitive: Vec<Value>,
}

pub fn has_action(change: &Value, action: &str) -> bool {
    spec::items(change, "/actions").iter().any(|it| it == action)
}

/// When the apply deletes the object, beside any creation of a new one.
#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    First,
    Last,
}

fn deletion(change: &Value) -> Option<Deletion> {
    let is_last = spec::items(change, "/actions") == ["create", "delete"];
    has_action(change, "delete").then_some(if is_last { Deletion::Last } else { Deletion::First })
}

pub fn of_kubernetes(change: &Value) -> Sides {
    let at = |pointer: &str| change.pointer(pointer).filter(|it| !it.is_null());
    let mut after = at("/after/manifest").cloned().unwrap_or_default();
    fill_unknown(&mut after, at("/after_unknown/manifest").unwrap_or(&Value::Null));
    let after = Some(spec::normalize(after)).filter(|it| !it.is_null());
    let mut before = at("/before/manifest").cloned().map(spec::normalize);
    if let Some((found, after)) = at("/before/object").zip(after.as_ref()).filter(|_| !has_action(change, "no-op")) {
        // What is being imported has no manifest yet.
        let envelope = || json!({"apiVersion": found.get("apiVersion"), "kind": found.get("kind"), "metadata": {"name": found.pointer("/metadata/name")}});
        let manifest = before.get_or_insert_with(envelope);
        let spec = as_found(found.get("spec"), manifest.get("spec"), after.get("spec"));
        manifest.as_object_mut().into_iter().zip(spec).for_each(|(it, spec)| drop(it.insert("spec".into(), spec)));
    }
    let masks = ["/before_sensitive/manifest", "/after_sensitive/manifest"].map(at);
    let pairs =
        [&before, &after].into_iter().flatten().flat_map(|it| masks.into_iter().flatten().map(move |mask| (it, mask)));
    let sensitive = pairs.flat_map(|(manifest, mask)| marked(manifest, mask)).cloned().collect();
    Sides { before, after, deletion: deletion(change), has_strayed: false, sensitive }
}

/// Terraform calls every `yaml_body` sensitive, and then shows all of it but the `sensitive_fields`. So does `plan`.
pub fn of_kubectl(change: &Value, plan: &Plan) -> Result<Sides, String> {
    let body = |side: &str| -> Result<_, String> {
        let Some(text) = change.pointer(&format!("/{side}/yaml_body")).and_then(Value::as_str) else { return Ok(None) };
        let manifests = manifests::manifests("yaml_body", text, &KINDS)?;
        plan.spend(manifests.iter().map(|it| spec::values(&it.object).count()).sum())?;
        // The provider applies the first document, and drops the rest.
        Ok(manifests.into_iter().next().map(|it| it.object))
    };
    let is_unknown = change.pointer("/after_unknown/yaml_body").is_some_and(|it| it == true);
    let (before, after) = (body("before")?, if is_unknown { Some(UNKNOWN.into()) } else { body("after")? });
    let fields =
        ["/before/sensitive_fields", "/after/sensitive_fields"].into_iter().flat_map(|it| spec::items(change, it));
    let pointers: Vec<_> = fields.filter_map(Value::as_str).map(|it| format!("/{}", it.replace('.', "/"))).collect();
    let sensitive =
        [&before, &after].into_iter().flatten().flat_map(|it| pointers.iter().filter_map(|at| it.pointer(at)));
    let [applied, live] = ["/before/yaml_incluster", "/before/live_manifest_incluster"].map(|it| change.pointer(it));
    let only_applies = change.pointer("/before/apply_only").is_some_and(|it| it == true);
    Ok(Sides {
        sensitive: sensitive.cloned().collect(),
        deletion: deletion(change).filter(|_| !only_applies),
        has_strayed: after.is_some() && !has_action(change, "no-op") && applied != live,
        before,
        after,
    })
}

pub fn fill_unknown(value: &mut Value, mask: &Value) {
    match (value, mask) {
        (value, Value::Bool(true)) => *value = UNKNOWN.into(),
        (Value::Object(map), Value::Object(masks)) => {
            masks.iter().for_each(|(key, mask)| fill_unknown(map.entry(key).or_insert(Value::Null), mask));
        }
        (Value::Array(items), Value::Array(masks)) => {
            items.iter_mut().zip(masks).for_each(|(item, mask)| fill_unknown(item, mask));
        }
        _ => {}
    }
}

/// What Terraform has `found` in the cluster at the keys that either manifest has, since an apply undoes a hand edit
/// of those. It lists every other field of the schema too, and turns some numbers into text.
fn as_found(found: Option<&Value>, old: Option<&Value>, new: Option<&Value>) -> Option<Value> {
    let found = found.filter(|it| !it.is_null());
    let maps: Vec<_> = [old, new].into_iter().flatten().filter_map(Value::as_object).collect();
    if maps.is_empty() {
        let same = [old, new].into_iter().flatten().find(|it| loose(it) == found.and_then(loose));
        return same.or(found).cloned().map(spec::normalize).filter(|it| found.is_some() || Some(it) == old);
    }
    let keys = maps.iter().flat_map(|map| map.keys());
    let field = |key: &String| {
        let [found, old, new] = [found, old, new].map(|it| it?.get(key));
        Some((key.clone(), as_found(found, old, new)?))
    };
    let fields: Map<_, _> = keys.filter_map(field).collect();
    (!fields.is_empty() || old.is_some_and(|it| *it == json!({}))).then_some(fields.into())
}

/// With every scalar as text, and without what is empty.
fn loose(value: &Value) -> Option<Value> {
    let loose = match value {
        Value::Null => return None,
        Value::Object(map) => map.iter().filter_map(|(key, it)| Some((key, loose(it)?))).collect(),
        Value::Array(items) => items.iter().filter_map(loose).collect(),
        Value::String(_) => value.clone(),
        _ => value.to_string().into(),
    };
    (loose != json!({}) && loose != json!([])).then_some(loose)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cluster_counts_at_the_keys_of_either_manifest() {
        for (found, old, new, expected) in [
            (json!({"a": "1", "b": {"c": null}, "d": 2}), json!({"a": 1}), json!({"a": 2}), json!({"a": 1})),
            (json!({"a": 3}), json!({"a": 1}), json!({"a": 1}), json!({"a": 3})),
            (
                json!({"a": {"b": null}, "c": 1}),
                json!({"a": {"b": 1}, "c": 1}),
                json!({"a": {"b": 1}}),
                json!({"c": 1}),
            ),
            (json!({"a": 1, "b": 2}), json!({"a": 1}), json!({"b": 2, "c": [], "d": {}}), json!({"a": 1, "b": 2})),
            (json!({"a": null, "b": {}}), json!({"a": [], "b": {}}), json!({}), json!({"a": [], "b": {}})),
            (json!({"a": [{"b": 1, "c": null}]}), json!({"a": [{"b": 1}]}), json!({}), json!({"a": [{"b": 1}]})),
            (json!({"a": [{"b": 1, "c": 2}]}), json!({"a": [{"b": 1}]}), json!({}), json!({"a": [{"b": 1, "c": 2}]})),
        ] {
            assert_eq!(as_found(Some(&found), Some(&old), Some(&new)), Some(expected), "{found}");
        }
    }
}
