use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::condition::{Condition, Conditions};
use super::resolved::Resolved;
use super::scratch;
use crate::api::{FROZEN, Metadata};
use crate::meta::{LastWrite, Meta};
use crate::ownership::Owners;
use crate::spec::{self, redact};

/// What is kept of an `EC2NodeClass`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "PackedClass")]
pub struct Class {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub created: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub metadata: Metadata,
    pub spec: Value,
    /// Karpenter's `Ready`, with the reason and message of the condition that fails.
    pub ready: Option<Condition>,
    pub resolved: Resolved,
    /// The instance profile that Karpenter gives its nodes.
    pub instance_profile: Option<String>,
    /// The DesiredNodeClass whose pre-flight it is part of.
    pub preflight_of: Option<String>,
    /// The AMI family whose releases the operator watches by it.
    pub watches: Option<String>,
    /// The `userData` in the copies that tools have left in annotations, which may be an older one.
    applied_secrets: Value,
    /// As text: parsed, it would be most of the operator's memory.
    managed_fields: Option<Box<RawValue>>,
}

impl Class {
    /// A class that no server has stored.
    pub fn of(name: &str, metadata: Metadata, spec: Value) -> Self {
        Self { name: name.into(), metadata, spec, ..Self::default() }
    }

    pub fn owners(&self) -> Owners {
        Owners::of(self.managed_fields.as_deref())
    }

    /// Whether the operator has made it for its own use.
    pub fn is_scratch(&self) -> bool {
        self.preflight_of.is_some() || self.watches.is_some()
    }

    /// Whether Karpenter has said of this very spec whether it is ready.
    pub fn has_verdict(&self) -> bool {
        self.ready.is_some() && !self.is_ahead_of_karpenter()
    }

    /// Whether Karpenter has called this very spec ready.
    pub fn is_ready(&self) -> bool {
        self.has_verdict() && self.ready.as_ref().is_some_and(Condition::is_true)
    }

    /// Whether `spec` has the same selector terms in this field, so that what they resolve to holds for it too.
    pub fn selects_as(&self, spec: &Value, field: &str) -> bool {
        self.spec.get(field) == spec.get(field)
    }

    pub fn is_frozen(&self) -> bool {
        self.metadata.annotation(FROZEN).is_some()
    }

    pub fn last_write(&self) -> Option<LastWrite> {
        LastWrite::in_fields(self.managed_fields.as_deref())
    }

    /// The same, if the spec has ever changed.
    pub fn last_change(&self) -> Option<LastWrite> {
        self.last_write().filter(|_| self.generation > 1)
    }

    /// Whatever in it holds `userData`, and could be quoted by a refusal.
    pub fn quotable(&self) -> [&Value; 2] {
        [&self.spec, &self.applied_secrets]
    }

    /// Whether Karpenter says that it has yet to look at this generation. Older releases never say.
    pub fn is_ahead_of_karpenter(&self) -> bool {
        self.ready.as_ref().and_then(|ready| ready.observed_generation).is_some_and(|seen| seen < self.generation)
    }

    /// Whether it resolves to other AMIs than this one. Karpenter is certain to replace a node that has it.
    pub fn has_dropped(&self, ami: &str) -> bool {
        !self.resolved.amis.is_empty() && self.resolved.amis.iter().all(|resolved| resolved.id != ami)
    }

    /// Karpenter's verdict on this generation, unless it is that the class is ready. Its message is fit to show.
    pub fn not_ready(&self) -> Option<Condition> {
        let ready = self.ready.clone().filter(|ready| !ready.is_true() && !self.is_ahead_of_karpenter())?;
        let reason = if ready.reason.is_empty() { "KarpenterNotReady".into() } else { ready.reason };
        Some(Condition { reason, message: redact::message(&ready.message, &[&self.spec]), ..ready })
    }
}

/// A class as the operator's cache holds it: with its spec as text, which takes far less memory.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct PackedClass {
    without_spec: Class,
    spec: Option<Box<RawValue>>,
}

impl PackedClass {
    pub fn without_spec(&self) -> &Class {
        &self.without_spec
    }
}

impl From<PackedClass> for Class {
    fn from(PackedClass { without_spec, spec }: PackedClass) -> Self {
        Self { spec: spec.as_deref().map(spec::parse).unwrap_or_default(), ..without_spec }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Conditions,
    instance_profile: Option<String>,
    #[serde(flatten)]
    resolved: Resolved,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Option<Box<RawValue>>,
    status: Status,
}

impl From<Wire> for PackedClass {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let copies = metadata.annotations.values().filter_map(|json| serde_json::from_str::<Value>(json).ok());
        let without_spec = Class {
            preflight_of: scratch::resource_of(&metadata),
            watches: scratch::family_of(&metadata).map(String::from),
            applied_secrets: redact::secrets(&copies.collect()),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            created: metadata.creation_timestamp,
            deleted_at: metadata.deletion_timestamp,
            finalizers: metadata.finalizers,
            metadata: Metadata { labels: metadata.labels, annotations: metadata.annotations },
            spec: Value::Null,
            ready: status.conditions.ready_with_cause(),
            resolved: status.resolved,
            instance_profile: status.instance_profile,
            managed_fields: metadata.managed_fields,
        };
        Self { without_spec, spec }
    }
}
