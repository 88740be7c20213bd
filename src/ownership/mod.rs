//! `metadata.managedFields`: who owns what, and how to mend entries that make server-side apply lose fields.
//!
//! An apply passes the object through every API version that an entry names. Karpenter's v1beta1 has no `kubelet`,
//! so one entry left over from that version makes every apply drop it, with HTTP 200.

mod field_set;
pub mod tracking;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::NAME;
use crate::spec::Path;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owners(Vec<ManagedFieldsEntry>);

impl Owners {
    pub fn of(managed_fields: Option<&RawValue>) -> Self {
        managed_fields.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    pub fn managers(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(manager)
    }

    /// The manager and version of each entry that is not at `api_version`.
    pub fn stale(&self, api_version: &str) -> Vec<(&str, &str)> {
        let versions = self.0.iter().map(|entry| (manager(entry), entry.api_version.as_deref().unwrap_or_default()));
        versions.filter(|(_, version)| *version != api_version).collect()
    }

    /// Every entry moved to `api_version`. Entries that become the same are merged, or the server would keep only one.
    pub fn migrated(&self, api_version: &str) -> Self {
        let mut entries: Vec<ManagedFieldsEntry> = Vec::new();
        for entry in &self.0 {
            let twin = entries.iter_mut().find(|other| {
                (&other.manager, &other.operation, &other.subresource)
                    == (&entry.manager, &entry.operation, &entry.subresource)
            });
            match twin {
                Some(twin) => {
                    twin.fields_v1 = Some(FieldsV1(field_set::union(fields(twin), fields(entry))));
                    twin.time = twin.time.take().max(entry.time.clone());
                }
                None => entries.push(ManagedFieldsEntry { api_version: Some(api_version.into()), ..entry.clone() }),
            }
        }
        Self(entries)
    }

    /// The operator's claims cut down to what `body` holds. An apply removes whatever its manager owns and omits.
    pub fn released_beyond(mut self, body: &Value) -> Self {
        for entry in self.0.iter_mut().filter(|entry| manager(entry) == NAME) {
            entry.fields_v1 = Some(FieldsV1(field_set::within(fields(entry), body)));
        }
        self
    }

    /// Whether the operator owns all of `body` by apply.
    pub fn is_applied(&self, body: &Value) -> bool {
        let mut ours = self.0.iter().filter(|e| manager(e) == NAME && e.operation.as_deref() == Some("Apply"));
        ours.any(|entry| field_set::covers(fields(entry), body))
    }

    pub fn owning(&self, path: &Path) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|entry| field_set::contains(fields(entry), path)).map(manager)
    }

    /// Who set the value at `path`. A write takes a value from all its other owners, so several mean no answer.
    pub fn author(&self, path: &Path) -> Option<&str> {
        let mut owners = self.owning(path);
        let first = owners.next()?;
        // The server invents this manager for the fields of an object that had no entries.
        (owners.all(|other| other == first) && ![NAME, "before-first-apply"].contains(&first)).then_some(first)
    }
}

fn manager(entry: &ManagedFieldsEntry) -> &str {
    entry.manager.as_deref().unwrap_or_default()
}

fn fields(entry: &ManagedFieldsEntry) -> &Value {
    entry.fields_v1.as_ref().map_or(&Value::Null, |fields| &fields.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::spec::arbitrary::{seeded, spec};

    fn owners(entries: &[(&str, &str, &str, Value)]) -> Owners {
        let entry = |(manager, operation, version, fields): &(&str, &str, &str, Value)| json!({"manager": manager, "operation": operation, "apiVersion": version, "fieldsV1": fields});
        serde_json::from_value(entries.iter().map(entry).collect()).unwrap()
    }

    #[test]
    fn migration_merges_entries_that_become_the_same() {
        let before = owners(&[
            ("karpenter", "Update", "old", json!({"f:a": {}, "f:b": {}})),
            ("karpenter", "Update", "new", json!({"f:a": {"f:c": {}}})),
            ("karpenter", "Apply", "old", json!({"f:d": {}})),
        ]);
        let after = owners(&[
            ("karpenter", "Update", "new", json!({"f:a": {".": {}, "f:c": {}}, "f:b": {}})),
            ("karpenter", "Apply", "new", json!({"f:d": {}})),
        ]);
        assert_eq!(before.migrated("new"), after);
    }

    #[test]
    fn only_a_sole_owner_is_named() {
        let spec = |fields| json!({"f:spec": fields});
        let owners = owners(&[
            (NAME, "Apply", "v1", spec(json!({"f:ours": {}}))),
            ("helm", "Update", "v1", spec(json!({"f:list": {}, "f:shared": {}, "f:tags": {".": {}, "f:a": {}}}))),
            ("flux", "Apply", "v1", spec(json!({"f:shared": {}}))),
        ]);
        let at = |key| Path::spec().key(key);
        assert_eq!(owners.author(&at("list").index(0).key("size")), Some("helm"));
        assert_eq!(owners.author(&at("tags").key("a")), Some("helm"));
        for path in [at("tags").key("b"), at("shared"), at("ours"), at("removed")] {
            assert_eq!(owners.author(&path), None, "{path}");
        }
    }

    #[test]
    fn releasing_leaves_others_claims() {
        let fields = json!({"f:spec": {"f:role": {}, "f:tags": {"f:owner": {}}}});
        let before = owners(&[(NAME, "Apply", "v1", fields.clone()), ("helm", "Update", "v1", fields.clone())]);
        let after =
            owners(&[(NAME, "Apply", "v1", json!({"f:spec": {"f:role": {}}})), ("helm", "Update", "v1", fields)]);
        assert_eq!(before.released_beyond(&json!({"spec": {"role": "a"}})), after);
        assert!(after.is_applied(&json!({"spec": {"role": "a"}})));
        assert!(!after.is_applied(&json!({"spec": {"role": "a", "tags": {"owner": "b"}}})));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn mending_any_entries_settles_in_one_step(
            entries in prop::collection::vec(("a|nodeclass-keeper", "Apply|Update", "old|new", spec()), 0..6),
            body in spec(),
        ) {
            let entries: Vec<_> = entries.iter().map(|(m, o, v, f)| (&**m, &**o, &**v, f.clone())).collect();
            let before = owners(&entries);
            let once = before.migrated("new").released_beyond(&body);
            prop_assert!(once.stale("new").is_empty());
            prop_assert!(before.managers().all(|manager| once.managers().any(|kept| kept == manager)));
            prop_assert_eq!(once.migrated("new").released_beyond(&body), once);
        }
    }
}
