//! How Karpenter's objects point at others.

use serde::Deserialize;

use super::{GROUP, KIND};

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
