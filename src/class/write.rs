//! The one request that takes a class to its target. Each is guarded, so that a stale read fails with a conflict.

use json_patch::{AddOperation, Patch, PatchOperation};
use jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::Target;
use crate::api::PREFIX;
use crate::karpenter::{Class, KIND};
use crate::ownership::Owners;
use crate::spec::{Cause, Difference};

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// A forced server-side apply of this object.
    Apply(Value),
    /// This JSON patch. It does what apply cannot: remove a field whoever owns it, replace a value that no longer
    /// fits the schema, and mend managedFields in the same write.
    Rewrite(Patch),
}

impl Write {
    /// The write that ends `differences` and leaves the operator the owner, or none if both are so already.
    pub fn plan(target: &Target, class: Option<&Class>, differences: &[Difference], apply_fails: bool) -> Option<Self> {
        let Some(class) = class else { return Some(Self::create(target)) };
        let owned = json!({"metadata": target.metadata, "spec": target.owned_spec()});
        let owners = class.owners();
        let mended = owners.migrated(&target.api_version).released_beyond(&owned);
        if mended == owners && differences.is_empty() && owners.is_applied(&without_own_annotations(owned.clone())) {
            return None;
        }
        // With sound entries and nothing to remove, an apply only lays `owned` over the class.
        let removes = differences.iter().any(|difference| difference.cause() == Cause::Added);
        // An empty object around an ignored path is not in `owned`.
        let empties = differences.iter().any(|difference| difference.want == Some(json!({})));
        Some(if mended != owners || removes || empties || apply_fails {
            Self::rewrite(target, class, &owners, &mended)
        } else {
            Self::apply(target, owned, json!({"uid": class.uid, "resourceVersion": class.resource_version}))
        })
    }

    /// The request to dry-run. It replaces the whole spec, so the answer is the template plus what the server adds,
    /// whatever the class holds now and whoever owns it.
    pub fn dry_run(target: &Target, class: Option<&Class>) -> Self {
        let Some(class) = class else { return Self::create(target) };
        let owners = class.owners();
        Self::rewrite(target, class, &owners, &owners.migrated(&target.api_version))
    }

    /// Moves stale managedFields entries to `api_version` and changes nothing else; none if there are none.
    pub fn migration(class: &Class, api_version: &str) -> Option<Self> {
        let owners = class.owners();
        let entries = set(&["metadata", "managedFields"], json!(owners.migrated(api_version)));
        (!owners.stale(api_version).is_empty()).then(|| Self::Rewrite(guarded(&class.resource_version, [entries])))
    }

    fn create(target: &Target) -> Self {
        // No class ever has this resourceVersion. The server passes over it when it creates, and answers with a
        // conflict if someone has made the class meanwhile, which a bare forced apply would overwrite.
        let object = json!({"metadata": target.metadata, "spec": target.spec});
        Self::apply(target, object, json!({"resourceVersion": "1"}))
    }

    fn apply(target: &Target, mut object: Value, guard: Value) -> Self {
        let identity = json!({"apiVersion": target.api_version, "kind": KIND, "metadata": {"name": target.name}});
        json_patch::merge(&mut object, &identity);
        json_patch::merge(&mut object, &json!({"metadata": guard}));
        Self::Apply(object)
    }

    fn rewrite(target: &Target, class: &Class, owners: &Owners, mended: &Owners) -> Self {
        let metadata = target.metadata_on(class);
        let operations = [
            Some(set(&["spec"], target.spec.clone())),
            (metadata.labels != class.metadata.labels).then(|| set(&["metadata", "labels"], json!(metadata.labels))),
            (metadata.annotations != class.metadata.annotations)
                .then(|| set(&["metadata", "annotations"], json!(metadata.annotations))),
            (mended != owners).then(|| set(&["metadata", "managedFields"], json!(mended))),
        ];
        Self::Rewrite(guarded(&class.resource_version, operations.into_iter().flatten()))
    }
}

/// No other tool applies these, so how they are owned is not worth a write.
fn without_own_annotations(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !key.starts_with(PREFIX));
        }
        metadata.retain(|_, map| *map != json!({}));
    }
    if let Value::Object(parts) = &mut object {
        parts.retain(|_, part| *part != json!({}));
    }
    object
}

/// A JSON patch that fails with a conflict unless the object is at `resource_version`.
pub fn guarded(resource_version: &str, operations: impl IntoIterator<Item = PatchOperation>) -> Patch {
    Patch([set(&["metadata", "resourceVersion"], resource_version.into())].into_iter().chain(operations).collect())
}

pub fn set(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}
