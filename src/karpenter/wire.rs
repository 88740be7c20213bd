//! How Karpenter's objects point at others.

use serde::Deserialize;

use super::{GROUP, KIND};
use crate::api::PREFLIGHT_LABEL;
use crate::meta::{Meta, Owner};

/// A `nodeClassRef`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reference {
    name: String,
    kind: String,
    group: String,
    api_version: String,
}

impl Reference {
    /// At v1beta1 only the name is required, and the group is part of `apiVersion`.
    pub(super) fn class(self) -> Option<String> {
        let groups = [self.group.as_str(), self.api_version.split('/').next().unwrap_or_default()];
        let ours = groups.iter().all(|group| ["", GROUP].contains(group)) && ["", KIND].contains(&self.kind.as_str());
        ours.then_some(self.name)
    }

    /// Whether it has one of our group and kind, and another than ours beside it. No provider has such a class.
    pub(super) fn is_mistyped(&self) -> bool {
        let group = if self.group.is_empty() { self.api_version.split('/').next() } else { Some(self.group.as_str()) };
        let group = group.unwrap_or_default();
        !group.is_empty() && !self.kind.is_empty() && (group == GROUP) != (self.kind == KIND)
    }
}

/// In the name of every scratch object.
pub const SCRATCH_INFIX: &str = "-preflight-";

/// The resource whose pre-flight an object is part of. The operator deletes such objects, so the label alone will not
/// do: someone may have copied a scratch class to keep it under a name of their own.
pub(super) fn preflight_of(meta: &Meta) -> Option<Box<Owner>> {
    let is_scratch = meta.name.contains(SCRATCH_INFIX) && meta.labels.contains_key(PREFLIGHT_LABEL);
    meta.owner_references.iter().find(|owner| is_scratch && owner.kind == "DesiredNodeClass").cloned().map(Box::new)
}
