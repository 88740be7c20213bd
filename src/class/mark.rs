//! The annotation by which a class is known again after its `DesiredNodeClass` has gone.
//!
//! Terraform deletes and creates the resource on every edit, and status goes with it. The mark carries over what the
//! next resource needs in order to judge its template as the last one would have. Of the spec it holds only digests
//! and AMI versions, so whoever copies or forges one cannot have the operator write anything that was not declared.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Keeping, fingerprint, upgrade};
use crate::karpenter::{Class, tag};
use crate::spec;

pub const ANNOTATION: &str = "nodeclass-keeper.dev/mark";

/// Every later release must read what this one writes: add only optional fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mark {
    /// The uid of the class that it was written on. The write that creates a class cannot know that, so another
    /// follows it.
    pub class: String,
    /// The uid of the `DesiredNodeClass`.
    pub keeper: String,
    pub revision: u64,
    pub api_version: String,
    /// The drift hash of the revision's template.
    pub template: String,
    pub fingerprint: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// The keys that the template set, and that must go if the next one does not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    #[serde(skip_serializing_if = "tag::State::is_blank")]
    pub tag: tag::State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_approval: Option<String>,
    /// The digest of the spec that a rollback writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<String>,
    /// The history of AMI releases, without its messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub releases: Option<Value>,
    /// The fields of an earlier release's mark. They stay until its rollout can be stored as an object.
    #[serde(flatten)]
    pub earlier: Map<String, Value>,
}

impl Mark {
    pub fn new(keeper: &str, keeping: &Keeping, class: Option<&Class>) -> Self {
        let revision = &keeping.current;
        Self {
            class: class.map(|class| class.uid.clone()).unwrap_or_default(),
            keeper: keeper.into(),
            revision: revision.number,
            api_version: revision.template.api_version.clone(),
            template: spec::drift_hash(&revision.template.spec),
            fingerprint: revision.fingerprint.clone(),
            ignore: revision.ignore.clone(),
            labels: revision.template.metadata.labels.keys().cloned().collect(),
            annotations: revision.template.metadata.annotations.keys().cloned().collect(),
            tag: revision.tag.clone(),
            stale_approval: revision.stale_approval.clone(),
            stable: keeping.stable.clone(),
            releases: None,
            earlier: Map::new(),
        }
    }

    /// Whatever mark the class carries, which may be a copy of another object's.
    pub fn on(class: &Class) -> Option<Self> {
        match class.metadata.annotation(ANNOTATION) {
            Some(json) => serde_json::from_str(json).ok().map(upgrade::completed),
            None => upgrade::mark_on(class),
        }
    }

    /// Returns the mark that the operator has written on this very class.
    pub fn own(class: &Class) -> Option<Self> {
        Self::on(class).filter(|mark| mark.was_written_on(class))
    }

    pub fn was_written_on(&self, class: &Class) -> bool {
        self.class == class.uid
    }

    /// Whether the class's spec is still the one that was enforced.
    pub fn describes(&self, class: &Class) -> bool {
        self.fingerprint == fingerprint(&class.spec, &self.ignore)
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
