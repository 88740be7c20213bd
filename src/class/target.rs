//! What a class must be under one revision.

use serde_json::{Value, json};

use super::{Mark, Problem, Reason, Revision, mark, upgrade, validate};
use crate::api::{Metadata, PREFIX};
use crate::karpenter::{Class, tag};
use crate::spec::{self, Difference, Path, Pointer, Size};
use crate::text;

const DRIFT_HASH: &str = "nodeclass-keeper.dev/drift-hash";
const DRIFT_HASH_VERSION: &str = "nodeclass-keeper.dev/drift-hash-version";

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub api_version: String,
    /// The labels and annotations that the operator owns.
    pub metadata: Metadata,
    /// The keys of those that an earlier template set, and that must go.
    retired_labels: Vec<String>,
    retired_annotations: Vec<String>,
    /// The whole spec as it is to be stored: with additions, ignored values and the rollout tag.
    pub spec: Value,
    /// The template's spec, all of which must survive any write.
    declared: Value,
    ignored: Vec<Pointer>,
    tag: Option<String>,
}

impl Target {
    pub fn new(name: &str, revision: &Revision, class: Option<&Class>) -> Self {
        Self {
            name: name.into(),
            api_version: revision.template.api_version.clone(),
            metadata: revision.template.metadata.clone(),
            retired_labels: Vec::new(),
            retired_annotations: Vec::new(),
            spec: revision.spec(class),
            declared: revision.template.spec.clone(),
            ignored: revision.pointers().collect(),
            tag: revision.tag.tag(),
        }
    }

    /// With the operator's own annotations.
    pub fn marked(mut self, mark: &Mark) -> Self {
        self.metadata.annotations.extend([
            (DRIFT_HASH.into(), mark.template.clone()),
            (DRIFT_HASH_VERSION.into(), spec::HASH_VERSION.into()),
            (mark::ANNOTATION.into(), mark.encode()),
        ]);
        self.retired_annotations.push(upgrade::V1_ANNOTATION.into());
        self
    }

    /// Removing the labels and annotations that the template behind `earlier` set, unless this one sets them too.
    pub fn replacing(mut self, earlier: Option<&Mark>) -> Self {
        if let Some(earlier) = earlier {
            self.retired_labels.clone_from(&earlier.labels);
            // Whoever wrote the mark, Karpenter's annotations are not the operator's to remove.
            let declarable = earlier.annotations.iter().filter(|key| !validate::is_reserved(key));
            self.retired_annotations.extend(declarable.cloned());
        }
        self
    }

    /// The part of the spec that the operator owns.
    pub fn owned_spec(&self) -> Value {
        self.without_ignored(&self.spec)
    }

    fn without_ignored(&self, spec: &Value) -> Value {
        let mut rest = spec.clone();
        self.ignored.iter().for_each(|pointer| pointer.remove(&mut rest));
        // The tag stays the operator's even where all of `tags` is left to others.
        if self.tag.is_some() {
            tag::write(&mut rest, tag::read(spec));
        }
        rest
    }

    /// All labels and annotations of `class` once this target is met.
    pub fn metadata_on(&self, class: &Class) -> Metadata {
        let mut all = class.metadata.clone();
        all.labels.retain(|key, _| !self.retired_labels.contains(key));
        all.annotations.retain(|key, _| !self.retired_annotations.contains(key));
        all.labels.extend(self.metadata.labels.clone());
        all.annotations.extend(self.metadata.annotations.clone());
        all
    }

    pub fn differences(&self, class: Option<&Class>) -> Vec<Difference> {
        let Some(class) = class else { return vec![Difference::deleted()] };
        let mut found = spec::diff(&Path::spec(), &self.spec, &class.spec);
        found.extend(metadata_differences(&self.metadata_on(class), &class.metadata));
        found
    }

    /// Checks the server's answer to a write or a dry run, and returns what the server added.
    pub fn check(&self, stored: &Class) -> Result<Value, Problem> {
        let (mut declared, stored_spec) = (self.without_ignored(&self.declared), self.without_ignored(&stored.spec));
        tag::write(&mut declared, self.tag.as_deref());
        let mut dropped = match self.api_version.ends_with("/v1beta1") {
            true => spec::unpersisted(&Path::spec(), &as_go_spells_it(&declared), &as_go_spells_it(&stored_spec)),
            false => spec::unpersisted(&Path::spec(), &declared, &stored_spec),
        };
        dropped.extend(metadata_differences(&self.metadata_on(stored), &stored.metadata));
        if dropped.is_empty() {
            return Ok(spec::additions(&declared, &stored_spec));
        }
        let message = format!(
            "The API server accepts the write but drops or alters {}. Look for a mutating admission webhook or \
             policy on EC2NodeClasses, and check that the installed CRD has those fields. Retrying.",
            text::list(dropped.iter().map(|difference| &difference.path))
        );
        Err(Problem::new(Reason::FieldsNotPersisted, message))
    }
}

/// Before 1.0, Karpenter's own defaulting webhook patches every write to what its Go types give back: empty lists and
/// maps and `rootVolume: false` go, and 1024Gi becomes 1Ti. Nothing is lost by that, and no other spelling can be stored.
fn as_go_spells_it(value: &Value) -> Value {
    let field = |(key, value): (&String, &Value)| {
        let value = match (key.as_str(), Size::parse_quantity(value)) {
            ("volumeSize", Some(size)) => size.bytes.to_string().into(),
            _ => as_go_spells_it(value),
        };
        let is_omitted = [json!({}), json!([]), json!("")].contains(&value) || (key == "rootVolume" && value == false);
        (!is_omitted).then(|| (key.clone(), value))
    };
    match value {
        Value::Object(map) => map.iter().filter_map(field).collect(),
        Value::Array(items) => items.iter().map(as_go_spells_it).collect(),
        other => other.clone(),
    }
}

fn metadata_differences(want: &Metadata, have: &Metadata) -> Vec<Difference> {
    if want == have {
        return Vec::new();
    }
    let view = |metadata: &Metadata| json!({"labels": metadata.labels, "annotations": metadata.annotations});
    spec::diff(&Path::new(["metadata"]), &view(want), &view(have))
}

fn annotation_key(difference: &Difference) -> Option<&str> {
    match difference.path.keys().as_slice() {
        ["metadata", "annotations", key] => Some(key),
        _ => None,
    }
}

/// Whether the difference is in one of the operator's own annotations, which status and `plan` leave out.
pub fn is_own_annotation(difference: &Difference) -> bool {
    annotation_key(difference).is_some_and(|key| key.starts_with(PREFIX))
}

/// Whether it is in the mark, which changes with the record. That is bookkeeping and not damage.
pub fn is_in_mark(difference: &Difference) -> bool {
    annotation_key(difference).is_some_and(|key| [mark::ANNOTATION, upgrade::V1_ANNOTATION].contains(&key))
}
