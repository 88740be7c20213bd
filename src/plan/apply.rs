//! What an object holds once its own tool has applied a manifest to it.
//!
//! kubectl, Helm, Argo CD, Flux and Terraform agree on the rule: set what the manifest has, remove what the tool set
//! earlier and the manifest no longer has, and leave the rest. Replacing the spec whole would show the fields of other
//! writers as removed, and merging would hide every removal.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::object::Object;
use crate::NAME;
use crate::api::{Metadata, PREFIX};
use crate::karpenter::{self, pool_drift};
use crate::ownership::tracking;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Flux takes over whatever kubectl has set.
const FLUX: &str = "kustomize-controller";

pub struct Applied {
    pub object: Object,
    /// The field manager that is taken to apply it. None if nothing records one.
    pub manager: Option<String>,
    pub is_server_side: bool,
    /// The spec of the manifest that the tool applied before, where that is on record.
    pub earlier: Option<Value>,
}

/// `manager` is the tool's, if the user has named it.
pub fn apply(live: &Object, manifest: &Object, manager: Option<&str>) -> Applied {
    let entries = json!(live.owners);
    let entries: Vec<_> = entries.as_array().into_iter().flatten().filter_map(Entry::read).collect();
    let likeliest =
        entries.iter().filter(|it| it.manager != NAME && it.spec_size() > 0).max_by_key(|it| it.spec_size());
    let manager = manager.or(likeliest.map(|entry| entry.manager));
    let is_ours =
        |it: &&Entry| manager == Some(it.manager) || (manager == Some(FLUX) && it.manager.starts_with("kubectl"));
    let (ours, theirs): (Vec<_>, Vec<_>) = entries.iter().partition(is_ours);
    let is_server_side = ours.iter().any(|entry| entry.is_apply);

    let mut whole = view(live);
    let last_applied: Option<Value> =
        live.metadata.annotation(LAST_APPLIED).and_then(|it| serde_json::from_str(it).ok());
    // The entry of any other write has the server's defaults too.
    let applies: Vec<_> = ours.iter().filter(|entry| entry.is_apply).map(|entry| entry.fields).collect();
    let earlier = if is_server_side { Some(owned(&whole, &applies)) } else { last_applied.clone() };
    let earlier = earlier.and_then(|object| object.get("spec").cloned());
    // With no record at all, as in a file, everything is the tool's.
    let recorded = if entries.is_empty() { Some(whole.clone()) } else { last_applied.filter(|_| !is_server_side) };
    let recorded = recorded.as_ref().map(field_set);
    let ours = recorded.as_ref().map_or_else(|| ours.iter().map(|entry| entry.fields).collect(), |set| vec![set]);
    // Only a server-side apply spares a field that another manager owns too.
    let theirs: Vec<_> = theirs.iter().filter(|_| is_server_side).map(|entry| entry.fields).collect();
    prune(&mut whole, &view(manifest), &ours, &theirs);
    json_patch::merge(&mut whole, &view(manifest));

    let mut metadata: Metadata =
        serde_json::from_value(whole.get("metadata").cloned().unwrap_or_default()).unwrap_or_default();
    // A tool adds its tracking marks as it applies, so they are its own and yet in no manifest.
    for (now, before) in
        [(&mut metadata.labels, &live.metadata.labels), (&mut metadata.annotations, &live.metadata.annotations)]
    {
        for (key, value) in before
            .iter()
            .filter(|(key, value)| is_bookkeeping(key, value) || (tracking::is_tool_key(key) && !entries.is_empty()))
        {
            now.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    let spec = whole.get("spec").cloned().unwrap_or_default();
    let object = Object { metadata, spec, in_use: live.in_use.clone(), ..manifest.clone() };
    Applied { object, manager: manager.map(String::from), is_server_side, earlier }
}

/// The labels and annotations that are anyone's business. A tool's copy of the object is not, and has
/// `userData` in it.
pub fn shown(metadata: &Metadata) -> Value {
    let without_bookkeeping = |map: &BTreeMap<String, String>| -> Value {
        map.iter()
            .filter(|(key, value)| !is_bookkeeping(key, value))
            .map(|(key, value)| (key, value.as_str()))
            .collect()
    };
    json!({"labels": without_bookkeeping(&metadata.labels), "annotations": without_bookkeeping(&metadata.annotations)})
}

fn is_bookkeeping(key: &str, value: &str) -> bool {
    tracking::is_copy(key, value)
        || [karpenter::HASH, pool_drift::HASH].iter().any(|prefix| key.starts_with(prefix))
        || (key.starts_with(PREFIX) && key != crate::api::ALLOW)
}

fn view(object: &Object) -> Value {
    json!({"metadata": shown(&object.metadata), "spec": object.spec})
}

/// An entry of managedFields.
struct Entry<'a> {
    manager: &'a str,
    is_apply: bool,
    fields: &'a Value,
}

impl<'a> Entry<'a> {
    fn read(entry: &'a Value) -> Option<Self> {
        let is_apply = entry.get("operation")? == "Apply";
        Some(Self { manager: entry.get("manager")?.as_str()?, is_apply, fields: entry.get("fieldsV1")? })
    }

    /// How many of the spec's own fields it owns, at any depth. Tags and labels are left out: a cost tool may well own
    /// more of those than the manifest has fields.
    fn spec_size(&self) -> usize {
        fn size(set: &Value) -> usize {
            let is_own = |key: &str| !["f:tags", "f:labels", "f:annotations"].contains(&key);
            set.as_object().into_iter().flatten().filter(|(key, _)| is_own(key)).map(|(_, below)| 1 + size(below)).sum()
        }
        self.fields.get("f:spec").map_or(0, size)
    }
}

/// The fields of `value`, as managedFields would spell them.
fn field_set(value: &Value) -> Value {
    value.as_object().into_iter().flatten().map(|(key, value)| (format!("f:{key}"), field_set(value))).collect()
}

fn below<'a>(sets: &[&'a Value], key: &str) -> Vec<&'a Value> {
    sets.iter().filter_map(|set| set.get(format!("f:{key}"))).collect()
}

/// The part of `value` that is in any of `sets`.
fn owned(value: &Value, sets: &[&Value]) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    let with_sets = fields.iter().map(|(key, value)| (key, value, below(sets, key)));
    with_sets.filter(|(.., sets)| !sets.is_empty()).map(|(key, value, sets)| (key, owned(value, &sets))).collect()
}

/// Removes from `live` what is in `ours` and not in `manifest`, but for what is in `theirs`.
fn prune(live: &mut Value, manifest: &Value, ours: &[&Value], theirs: &[&Value]) {
    let Value::Object(fields) = live else { return };
    fields.retain(|key, value| {
        let (ours, theirs) = (below(ours, key), below(theirs, key));
        match manifest.get(key) {
            Some(declared) => prune(value, declared, &ours, &theirs),
            None if ours.is_empty() => {}
            None if theirs.is_empty() => return false,
            None => prune(value, &Map::new().into(), &[&field_set(value)], &theirs),
        }
        true
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(metadata: Value, spec: Value) -> Object {
        let mut object = json!({"metadata": metadata, "spec": spec});
        object["metadata"]["name"] = "a".into();
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn a_tool_removes_only_what_it_set() {
        let ours = json!({"role": "r", "context": "c", "tags": {"ours": "1"}});
        let entry = |manager, operation, spec: &Value| json!({"manager": manager, "operation": operation, "fieldsV1": field_set(&json!({"spec": spec}))});
        let by_hand = json!({"tags": {"a": "1", "b": "2", "c": "3", "d": "4"}, "userData": "u"});
        let mut live = ours.clone();
        json_patch::merge(&mut live, &by_hand);
        for (manager, operation, expected) in [
            ("argocd", "Apply", json!({"role": "r", "tags": by_hand["tags"], "userData": "u"})),
            ("helm", "Update", json!({"role": "r", "userData": "u"})),
            (FLUX, "Apply", json!({"role": "r"})),
        ] {
            let entries = json!([entry(manager, operation, &ours), entry("kubectl-edit", "Update", &by_hand)]);
            let live =
                object(json!({"managedFields": entries, "labels": {"argocd.argoproj.io/instance": "x"}}), live.clone());
            let applied = apply(&live, &object(json!({}), json!({"role": "r"})), None);
            assert_eq!((applied.manager.as_deref(), applied.object.spec), (Some(manager), expected));
            assert_eq!(applied.object.metadata, live.metadata);
        }
    }
}
