//! What `status` reads of each object, beyond the little that the operator keeps.

use std::ops::Deref;

use jiff::{SignedDuration, Timestamp};
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::karpenter::requirement::Requirement;
use crate::karpenter::{self, Class, Conditions, pool_drift};
use crate::meta::{LastWrite, Meta};
use crate::spec::duration;

pub type Claim = Extended<karpenter::NodeClaim, ClaimSpec>;
pub type Pool = Extended<karpenter::NodePool, IgnoredAny>;

/// One of Karpenter's objects as the operator reads it, with more of its metadata, spec and status.
pub struct Extended<T, Spec: Default> {
    pub base: T,
    pub more: Object<Spec, WithConditions>,
}

impl<'de, T: DeserializeOwned, Spec: DeserializeOwned + Default> Deserialize<'de> for Extended<T, Spec> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let both = || Ok(Self { base: serde_json::from_str(json.get())?, more: serde_json::from_str(json.get())? });
        let mut object = both().map_err(D::Error::custom::<serde_json::Error>)?;
        object.more.metadata.managed_fields = None;
        Ok(object)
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
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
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
        let of_pool = [
            (pool.is_some_and(|pool| self.has_other_pool_hash(pool)), "NodePoolDrifted"),
            (pool.is_some_and(is_unfit), "RequirementsDrifted"),
        ];
        let of_pool = of_pool.into_iter().find_map(|(is, reason)| is.then_some(reason));
        self.drift.as_deref().or(of_pool).or(self.drift_reason(class)).map(String::from)
    }

    /// The NodePool's requirements that it fails, each with its own value of that label.
    pub fn unmet_requirements<'a>(
        &'a self,
        pool: &'a Pool,
    ) -> impl Iterator<Item = (&'a Requirement, Option<&'a str>)> {
        let label = |key| self.more.metadata.label(key);
        let requirements = pool.requirements.iter();
        requirements.map(move |needed| (needed, label(&needed.key))).filter(|(needed, value)| !needed.admits(*value))
    }

    /// Whether it was launched from a template that Karpenter tells from the NodePool's.
    fn has_other_pool_hash(&self, pool: &Pool) -> bool {
        let both = |key| (self.more.metadata.annotation(key), pool.more.metadata.annotation(key));
        let ((our_version, their_version), (launched, now)) = (both(pool_drift::HASH_VERSION), both(pool_drift::HASH));
        our_version == their_version && launched.zip(now).is_some_and(|(launched, now)| launched != now)
    }
}

impl Pool {
    /// The latest write, if the spec has ever changed.
    pub fn last_change(&self) -> Option<&LastWrite> {
        self.last_write.as_ref().filter(|_| self.more.metadata.generation > 1)
    }

    /// Whether Karpenter says that it has yet to look at this generation. Older releases never say.
    pub fn is_ahead_of_karpenter(&self) -> bool {
        let seen = self.more.status.conditions.get("Ready").and_then(|ready| ready.observed_generation);
        seen.is_some_and(|seen| seen < self.more.metadata.generation)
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
