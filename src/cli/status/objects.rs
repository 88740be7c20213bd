//! What `status` reads of each object, beyond the little that the operator keeps.

use std::collections::BTreeMap;
use std::ops::Deref;

use jiff::{SignedDuration, Timestamp};
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::api::{RolloutSpec, Status};
use crate::karpenter::budget::Budget;
use crate::karpenter::requirement::Requirement;
use crate::karpenter::{self, Conditions};
use crate::spec::duration;

pub type Class = Extended<karpenter::Class, IgnoredAny>;
pub type Claim = Extended<karpenter::NodeClaim, ClaimSpec>;
pub type Pool = Extended<karpenter::NodePool, PoolSpec>;

/// One of Karpenter's objects as the operator reads it, with more of its metadata, spec and status.
pub struct Extended<T, Spec: Default> {
    pub base: T,
    pub more: Object<Spec, WithConditions>,
}

impl<'de, T: DeserializeOwned, Spec: DeserializeOwned + Default> Deserialize<'de> for Extended<T, Spec> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let both = || Ok(Self { base: serde_json::from_str(json.get())?, more: serde_json::from_str(json.get())? });
        both().map_err(D::Error::custom::<serde_json::Error>)
    }
}

impl<T, Spec: Default> Deref for Extended<T, Spec> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.base
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default, Status: Default> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub generation: i64,
    pub creation_timestamp: Timestamp,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
    managed_fields: Vec<Write>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "karpenter.sh/nodepool-hash")]
    pool_hash: Option<String>,
    #[serde(rename = "karpenter.sh/nodepool-hash-version")]
    pool_hash_version: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
}

/// An entry of managedFields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Write {
    pub manager: String,
    pub time: Timestamp,
    #[serde(rename = "fieldsV1")]
    fields: Fields,
}

#[derive(Default, Deserialize)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: Option<IgnoredAny>,
}

impl Metadata {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The latest write by an owner of part of the spec. managedFields does not say what that write changed.
    pub fn last_write(&self) -> Option<&Write> {
        self.managed_fields.iter().filter(|entry| entry.fields.spec.is_some()).max_by_key(|entry| entry.time)
    }

    /// The same, if the spec has ever changed.
    pub fn last_change(&self) -> Option<&Write> {
        self.last_write().filter(|_| self.generation > 1)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WithConditions {
    pub conditions: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    termination_grace_period: Option<String>,
}

impl Claim {
    pub fn is(&self, condition: &str) -> bool {
        self.more.status.conditions.is_true(condition)
    }

    pub fn termination_grace_period(&self) -> Option<SignedDuration> {
        duration::parse(self.more.spec.termination_grace_period.as_deref()?)
    }

    /// Karpenter's reason for calling it drifted, or else the one that Karpenter is certain to find. Without that,
    /// a rollout would look done between a change and Karpenter's next look at each NodeClaim.
    pub fn foreseen_drift(&self, class: Option<&Class>, pool: Option<&Pool>) -> Option<String> {
        self.pool.as_ref()?;
        // A label that is missing may be there under a deprecated name.
        let is_unfit = |pool| self.unmet_requirements(pool).any(|(_, value)| value.is_some());
        let has_lost_image = |class: &Class| {
            let amis = &class.resolved.amis;
            !amis.is_empty() && self.image.as_ref().is_some_and(|image| amis.iter().all(|ami| ami.id != *image))
        };
        let found = [
            (pool.is_some_and(|pool| self.has_other_pool_hash(pool)), "NodePoolDrifted"),
            (pool.is_some_and(is_unfit), "RequirementsDrifted"),
            (self.has_other_hash(class.map(Deref::deref)), "NodeClassDrift"),
            (class.is_some_and(has_lost_image), "AMIDrift"),
        ];
        self.drift.clone().or_else(|| found.into_iter().find(|(is, _)| *is).map(|(_, reason)| reason.into()))
    }

    /// The NodePool's requirements that it fails, each with its own value of that label.
    pub fn unmet_requirements<'a>(
        &'a self,
        pool: &'a Pool,
    ) -> impl Iterator<Item = (&'a Requirement, Option<&'a str>)> {
        let label = |key| self.more.metadata.label(key);
        let requirements = pool.more.spec.template.spec.requirements.iter();
        requirements.map(move |needed| (needed, label(&needed.key))).filter(|(needed, value)| !needed.admits(*value))
    }

    /// Whether it was launched from a template that Karpenter tells from the NodePool's.
    fn has_other_pool_hash(&self, pool: &Pool) -> bool {
        let (ours, theirs) = (&self.more.metadata.annotations, &pool.more.metadata.annotations);
        ours.pool_hash_version == theirs.pool_hash_version
            && ours.pool_hash.as_ref().zip(theirs.pool_hash.as_ref()).is_some_and(|(launched, now)| launched != now)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PoolSpec {
    disruption: Disruption,
    template: Object<TemplateSpec, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Disruption {
    budgets: Vec<Budget>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    requirements: Vec<Requirement>,
}

impl Pool {
    pub fn budgets(&self) -> &[Budget] {
        &self.more.spec.disruption.budgets
    }

    /// Whether Karpenter says that it has yet to look at this generation. Older releases never say.
    pub fn is_ahead_of_karpenter(&self) -> bool {
        let seen = self.more.status.conditions.get("Ready").and_then(|ready| ready.observed_generation);
        seen.is_some_and(|seen| seen < self.more.metadata.generation)
    }
}

/// A DesiredNodeClass, without its template.
pub type Desired = Object<DesiredSpec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DesiredSpec {
    pub rollout: RolloutSpec,
}

/// A Node, cut down to what bears on its disruption.
#[derive(Deserialize)]
#[serde(from = "Object<NodeSpec, WithConditions>")]
pub struct Node {
    pub name: String,
    pub is_ready: bool,
    pub do_not_disrupt: bool,
    /// Karpenter has chosen it for disruption.
    pub is_tainted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

impl From<Object<NodeSpec, WithConditions>> for Node {
    fn from(Object { metadata, spec, status }: Object<NodeSpec, WithConditions>) -> Self {
        // The second is its name before Karpenter 1.0.
        let keys = ["karpenter.sh/disrupted", "karpenter.sh/disruption"];
        Self {
            name: metadata.name,
            is_ready: status.conditions.is_true("Ready"),
            do_not_disrupt: metadata.annotations.do_not_disrupt.is_some_and(|value| value == "true"),
            is_tainted: spec.taints.iter().any(|taint| keys.contains(&taint.key.as_str())),
        }
    }
}

/// An Event about a NodeClaim.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: Involved,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Involved {
    pub name: String,
}
