//! One spec that has been let through, with all that it takes to write it again byte for byte.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Snapshot;
use crate::api::{ChangedValue, MAX_LISTED, Metadata, Template};
use crate::karpenter::{Class, tag};
use crate::spec::{self, Difference, Path, Pointer};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Rises with each one.
    pub number: u64,
    pub template: Arc<Template>,
    pub ignore: Vec<String>,
    /// What the server added to the template's spec, as a merge patch. With it, defaults are told from drift
    /// without a request, and a repair restores the very spec that nodes were launched from.
    pub additions: Value,
    /// The values at the ignored paths as last seen, for when the class is deleted. None if they never were.
    pub ignored: Option<Value>,
    pub tag: tag::State,
    /// Identifies the spec as it was let through: see [`fingerprint`]. It does not follow later additions, or a
    /// webhook that adds a fresh value to every write would have the mark rewritten for ever.
    pub fingerprint: String,
    /// An `approvedHash` that was still in the resource when this was let through, and is not its template's.
    pub stale_approval: Option<String>,
}

impl Revision {
    /// Returns a class as it stands, as the target of a rollback.
    pub fn as_found(class: &Class, api_version: String, tag: tag::State, ignore: &[String]) -> Self {
        let mut spec = class.spec.clone();
        tag::write(&mut spec, None);
        let template = Template { api_version, metadata: Metadata::default(), spec }.into();
        let found = Self { template, ignore: ignore.into(), additions: json!({}), tag, ..Self::default() };
        found.remembering(&class.spec).sealed()
    }

    /// Whether the resource asks for just what this revision enforces.
    pub fn is_for(&self, seen: &Snapshot) -> bool {
        self.enforces(seen.template(), &seen.desired.spec.ignore)
    }

    pub fn enforces(&self, template: &Arc<Template>, ignore: &[String]) -> bool {
        self.template == *template && same_set(&self.ignore, ignore)
    }

    pub fn pointers(&self) -> impl Iterator<Item = Pointer> {
        self.ignore.iter().filter_map(|text| Pointer::parse(text))
    }

    /// The whole spec as it is to be stored. Ignored values are those of `class`, or else as last seen.
    pub fn spec(&self, class: Option<&Class>) -> Value {
        let theirs = class.map(|class| &class.spec).or(self.ignored.as_ref()).unwrap_or(&self.template.spec);
        let mut spec = self.template.spec.clone();
        json_patch::merge(&mut spec, &self.additions);
        self.pointers().for_each(|pointer| pointer.copy(theirs, &mut spec));
        tag::write(&mut spec, self.tag.tag().as_deref());
        spec
    }

    /// Identifies the whole spec that it would write, ignored values included.
    pub fn digest(&self) -> String {
        fingerprint(&self.spec(None), &[])
    }

    pub fn ignored_in(&self, spec: &Value) -> Value {
        let mut ignored = json!({});
        self.pointers().for_each(|pointer| pointer.copy(spec, &mut ignored));
        ignored
    }

    /// With the ignored values that `spec` has.
    pub fn remembering(self, spec: &Value) -> Self {
        Self { ignored: Some(self.ignored_in(spec)), ..self }
    }

    /// With the fingerprint of its spec.
    pub fn sealed(self) -> Self {
        Self { fingerprint: fingerprint(&self.spec(None), &self.ignore), ..self }
    }

    /// With more paths left to others. That changes no value, so it needs no gate; it is how people end a fight
    /// while a template is blocked at the gate.
    pub fn also_ignoring(&self, pointers: &[String]) -> Self {
        let (spec, mut wider) = (self.spec(None), self.clone());
        wider.ignore.extend(pointers.iter().filter(|pointer| !self.ignore.contains(pointer)).cloned());
        wider.ignored = self.ignored.as_ref().map(|_| wider.ignored_in(&spec));
        wider.sealed()
    }

    /// This earlier revision as the one that follows `current`. A path that `current` took back from others returns
    /// to the value that they had given it.
    pub fn restored_after(&self, current: &Self) -> Self {
        let (spec, mut restored) = (self.spec(None), self.clone());
        let no_longer_ignored = self.ignore.iter().filter(|pointer| !current.ignore.contains(pointer));
        for pointer in no_longer_ignored.filter_map(|text| Pointer::parse(text)) {
            pointer.copy(&spec, &mut Arc::make_mut(&mut restored.template).spec);
            pointer.remove(&mut restored.additions);
        }
        tag::write(&mut Arc::make_mut(&mut restored.template).spec, None);
        Self {
            number: current.number.saturating_add(1),
            ignore: current.ignore.clone(),
            ignored: current.ignored.clone(),
            tag: current.tag.returned_to(&self.tag),
            stale_approval: current.stale_approval.clone(),
            ..restored
        }
        .sealed()
    }
}

/// Identifies a stored spec byte for byte, apart from the paths in `ignore`, and those paths.
pub fn fingerprint(spec: &Value, ignore: &[String]) -> String {
    let (mut rest, mut ignore) = (spec.clone(), ignore.to_vec());
    ignore.iter().filter_map(|text| Pointer::parse(text)).for_each(|pointer| pointer.remove(&mut rest));
    ignore.sort();
    ignore.dedup();
    spec::digest(json!([rest, ignore, tag::read(spec)]))
}

fn same_set(a: &[String], b: &[String]) -> bool {
    a.iter().all(|item| b.contains(item)) && b.iter().all(|item| a.contains(item))
}

/// Returns where two specs differ, fit to show.
pub fn changed_values(old: &Value, new: &Value) -> Vec<ChangedValue> {
    let changed = |difference: &Difference| ChangedValue {
        path: difference.path.to_string(),
        before: difference.shown_have().map(spec::brief),
        after: difference.shown_want().map(spec::brief),
    };
    spec::diff(&Path::spec(), new, old).iter().take(MAX_LISTED).map(changed).collect()
}
