//! What `status` reads of each object, beyond the little that the operator keeps.

use std::ops::Deref;

use jiff::{SignedDuration, Timestamp};
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::karpenter::requirement::{self, Combined};
use crate::karpenter::{self, Class, Conditions};
use crate::meta::{LastWrite, Meta};
use crate::spec::duration;

const DRAIN_ENDS: &str = "karpenter.sh/nodeclaim-termination-timestamp";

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
    expire_after: Option<String>,
}

impl Claim {
    pub fn is(&self, condition: &str) -> bool {
        self.more.status.conditions.is_true(condition)
    }

    pub fn termination_grace_period(&self) -> Option<SignedDuration> {
        duration::parse(self.more.spec.termination_grace_period.as_deref()?)
    }

    /// When Karpenter stops waiting for its pods.
    pub fn drain_ends(&self) -> Option<Timestamp> {
        let by_grace = || self.deleted_at?.checked_add(self.termination_grace_period()?).ok();
        self.more.metadata.annotation(DRAIN_ENDS).and_then(|time| time.parse().ok()).or_else(by_grace)
    }

    /// Node repair alone ends the drain before it has begun.
    pub fn is_under_repair(&self) -> bool {
        let has_no_grace = self.termination_grace_period().is_some_and(|grace| grace.is_zero());
        !has_no_grace && self.drain_ends().zip(self.deleted_at).is_some_and(|(ends, deleted)| ends <= deleted)
    }

    pub fn has_expired(&self) -> bool {
        let lifetime = self.more.spec.expire_after.as_deref().and_then(duration::parse);
        let age = self.deleted_at.map(|deleted| deleted.duration_since(self.created));
        self.is("Expired") || lifetime.zip(age).is_some_and(|(lifetime, age)| age >= lifetime)
    }

    /// What Karpenter has chosen it for. Older releases do not say.
    pub fn disruption_reason(&self) -> Option<&str> {
        self.more.status.conditions.get("DisruptionReason").filter(|it| it.is_true()).map(|it| it.reason.as_str())
    }

    /// Karpenter's reason for calling it drifted, or else the one that Karpenter is certain to find. Without that,
    /// a rollout would look done between a change and Karpenter's next look at each NodeClaim.
    pub fn foreseen_drift(&self, class: Option<&Class>, pool: Option<&Pool>) -> Option<String> {
        self.pool.as_ref()?;
        // Until its launch it lacks most labels.
        let is_unfit = |pool| self.unmet_requirements(pool).any(|(.., value)| value.is_some());
        let of_pool = [
            (
                pool.is_some_and(|pool| karpenter::hashes_differ(self.pool_hash.as_deref(), pool.hash.as_deref())),
                "NodePoolDrifted",
            ),
            (pool.is_some_and(is_unfit), "RequirementsDrifted"),
        ];
        let of_pool = of_pool.into_iter().find_map(|(is, reason)| is.then_some(reason));
        self.drift.as_deref().or(of_pool).or(self.drift_reason(class)).map(String::from)
    }

    /// The keys on which it fails its NodePool's requirements, each with those and with its own value.
    pub fn unmet_requirements<'a>(
        &'a self,
        pool: &'a Pool,
    ) -> impl Iterator<Item = (&'a str, Combined<'a>, Option<&'a str>)> {
        let all = requirement::by_key(&pool.requirements).into_iter();
        let all = all.map(|(key, wanted)| (key, wanted, self.more.metadata.label(key)));
        all.filter(|(_, wanted, value)| !wanted.admits(*value))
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

/// An Event about a NodeClaim or a NodePool.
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
