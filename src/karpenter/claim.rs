//! A NodeClaim, at v1 or v1beta1, cut down to what is needed. The operator holds every one in the cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::condition::{Condition, Conditions};
use super::label::{ACCELERATORS, ARCH, GPU_MAKER, GPUS, INSTANCE_TYPE, OS, TENANCY, WINDOWS_BUILD, ZONE};
use super::requirement::Requirement;
use super::wire::Reference;
use super::{Class, HASH, HASH_VERSION, device, drift, pool_drift, scratch};
use crate::meta::Meta;
use crate::text;

const RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
/// The labels that are kept: those that choose an AMI, and those that a pre-flight node must match.
const LABELS: [&str; 9] = [ARCH, OS, WINDOWS_BUILD, GPUS, ACCELERATORS, GPU_MAKER, INSTANCE_TYPE, ZONE, TENANCY];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct NodeClaim {
    pub name: String,
    /// The EC2NodeClass that it uses; none if it is another provider's.
    pub class: Option<String>,
    /// None for a standalone NodeClaim, which Karpenter never replaces.
    pub pool: Option<String>,
    pub created: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub hash: Option<String>,
    pub hash_version: Option<String>,
    /// Karpenter's reason, such as `AMIDrift`, if it calls the NodeClaim drifted.
    pub drift: Option<String>,
    pub drifted_at: Option<Timestamp>,
    /// The hash of the NodePool that it was launched from, as [`versioned`](super::versioned) gives it.
    pub pool_hash: Option<Box<str>>,
    pub stage: Stage,
    pub initialized_at: Option<Timestamp>,
    /// Karpenter is rebooting it for repair, and replaces it if it does not come back.
    pub is_rebooting: bool,
    /// Why it has not got beyond its stage, if Karpenter says.
    pub obstacle: Option<Box<Obstacle>>,
    pub image: Option<String>,
    pub node: Option<String>,
    /// Its id in EC2.
    pub instance: Option<Box<str>>,
    /// The resources, such as `nvidia.com/gpu`, that a plugin must register before it is initialized.
    pub devices: Box<[Box<str>]>,
    /// It has a `terminationGracePeriod`, after which its pods are deleted whatever protects them.
    pub has_grace_period: bool,
    /// Karpenter launched it although its NodePool's `minValues` could not be met.
    pub has_relaxed_min_values: bool,
    /// The DesiredNodeClass whose pre-flight it is part of.
    pub preflight_of: Option<String>,
    /// A line for each of [`LABELS`], which is empty if it has none. One string takes a sixth of the room of a map.
    labels: Box<str>,
}

/// How far a NodeClaim has come. It never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Pending,
    Launched,
    Registered,
    Initialized,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: String,
    pub message: String,
}

impl NodeClaim {
    pub fn label(&self, key: &str) -> Option<&str> {
        LABELS.iter().zip(self.labels.lines()).find(|(name, value)| **name == key && !value.is_empty()).map(|it| it.1)
    }

    /// Whether it was launched from a spec that Karpenter tells from the class's.
    pub fn has_other_hash(&self, class: Option<&Class>) -> bool {
        let stamp = |key| class.and_then(|class| class.metadata.annotation(key));
        self.hash_version.as_deref() == stamp(HASH_VERSION)
            && self.hash.as_deref().zip(stamp(HASH)).is_some_and(|(launched, now)| launched != now)
    }

    /// Why Karpenter will replace it.
    pub fn drift_reason(&self, class: Option<&Class>) -> Option<&str> {
        self.pool.as_ref()?;
        self.drift.as_deref().or(self.drift_from_class(class))
    }

    /// Whether Karpenter calls it drifted for an edit of its NodePool.
    pub fn is_drifted_by_pool(&self) -> bool {
        self.drift.as_deref().is_some_and(drift::is_from_pool)
    }

    /// For another hash or AMI than the class's. Karpenter may take minutes to say so, and gives only its first reason.
    pub fn drift_from_class(&self, class: Option<&Class>) -> Option<&'static str> {
        self.pool.as_ref()?;
        let has_other_ami = self.image.as_ref().zip(class).is_some_and(|(ami, class)| class.has_dropped(ami));
        self.has_other_hash(class).then_some("NodeClassDrift").or(has_other_ami.then_some("AMIDrift"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: WireSpec,
    status: WireStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    node_class_ref: Reference,
    requirements: Vec<Requirement>,
    resources: WireResources,
    termination_grace_period: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireResources {
    requests: BTreeMap<Box<str>, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    conditions: Conditions,
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "imageID")]
    image_id: Option<String>,
    node_name: Option<String>,
}

impl From<Wire> for NodeClaim {
    fn from(Wire { mut metadata, spec, status }: Wire) -> Self {
        let conditions = &status.conditions;
        // Karpenter reboots only a node that has joined. It makes `Initialized` Unknown again, and `Rebooting` stays afterwards.
        let (stage, awaited) = if conditions.is_true("Initialized") || conditions.get("Rebooting").is_some() {
            (Stage::Initialized, None)
        } else if conditions.is_true("Registered") {
            (Stage::Registered, conditions.get("Initialized"))
        } else if conditions.is_true("Launched") || !status.provider_id.is_empty() {
            (Stage::Launched, conditions.get("Registered"))
        } else {
            (Stage::Pending, conditions.get("Launched"))
        };
        let says_why = |condition: &&Condition| !["", "AwaitingReconciliation"].contains(&condition.reason.as_str());
        let obstacle =
            |why: &Condition| Obstacle { reason: why.reason.clone(), message: text::clip(&why.message, 512) };
        let preflight_of = scratch::resource_of(&metadata);
        // Until its launch it has no such label, and its requirements are all that tell which AMI it is after.
        if let Some([arch]) =
            spec.requirements.iter().find(|it| it.key == ARCH && it.operator == "In").map(|it| &*it.values)
        {
            metadata.labels.entry(ARCH.into()).or_insert_with(|| arch.clone());
        }
        let devices =
            spec.resources.requests.into_iter().filter(|(name, amount)| device::is_known(name) && amount != "0");
        let drifted = conditions.get("Drifted").filter(|drifted| drifted.is_true());
        Self {
            pool_hash: pool_drift::hash_on(&metadata),
            drifted_at: drifted.and_then(|drifted| drifted.last_transition_time),
            labels: LABELS
                .map(|key| metadata.labels.remove(key).unwrap_or_default().replace('\n', " "))
                .join("\n")
                .into(),
            name: metadata.name,
            class: spec.node_class_ref.class(),
            pool: metadata.labels.remove("karpenter.sh/nodepool").filter(|pool| !pool.is_empty()),
            created: metadata.creation_timestamp,
            deleted_at: metadata.deletion_timestamp,
            hash: metadata.annotations.remove(HASH),
            hash_version: metadata.annotations.remove(HASH_VERSION),
            drift: drifted.map(|why| why.reason.clone()),
            stage,
            initialized_at: conditions
                .get("Initialized")
                .filter(|it| it.is_true())
                .and_then(|it| it.last_transition_time),
            is_rebooting: conditions.is_true("Rebooting"),
            obstacle: awaited.filter(says_why).map(obstacle).map(Box::new),
            image: status.image_id,
            node: status.node_name,
            instance: status.provider_id.rsplit_once('/').map(|(_, id)| id.into()),
            devices: devices.map(|(name, _)| name).collect(),
            has_grace_period: spec.termination_grace_period.is_some(),
            has_relaxed_min_values: metadata.annotations.get(RELAXED).is_some_and(|value| value == "true"),
            preflight_of,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claim(object: Value) -> NodeClaim {
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn another_providers_class_of_the_same_name_is_not_ours() {
        for (reference, ours) in [
            (json!({"name": "a"}), true),
            (json!({"name": "a", "apiVersion": "karpenter.k8s.aws/v1beta1", "kind": "EC2NodeClass"}), true),
            (json!({"name": "a", "group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}), true),
            (json!({"name": "a", "group": "eks.amazonaws.com", "kind": "NodeClass"}), false),
        ] {
            assert_eq!(claim(json!({"spec": {"nodeClassRef": reference}})).class.is_some(), ours, "{reference}");
        }
    }

    #[test]
    fn a_node_has_joined_throughout_a_reboot_and_after_it() {
        for (rebooting, initialized, expected) in [
            (None, "NodeNotReady", (Stage::Registered, false)),
            (Some("True"), "Rebooting", (Stage::Initialized, true)),
            (Some("False"), "ResourceNotRegistered", (Stage::Initialized, false)),
        ] {
            let mut conditions = vec![
                json!({"type": "Registered", "status": "True"}),
                json!({"type": "Initialized", "status": "Unknown", "reason": initialized}),
            ];
            conditions.extend(rebooting.map(|status| json!({"type": "Rebooting", "status": status})));
            let read = claim(json!({"status": {"conditions": conditions}}));
            assert_eq!((read.stage, read.is_rebooting), expected, "{initialized}");
        }
    }

    #[test]
    fn a_standalone_node_claim_is_never_drifted() {
        let class: Class = serde_json::from_value(json!({"metadata": {"annotations": {HASH: "new"}}})).unwrap();
        let old = |labels| claim(json!({"metadata": {"labels": labels, "annotations": {HASH: "old"}}}));
        assert_eq!(old(json!({"karpenter.sh/nodepool": "p"})).drift_reason(Some(&class)), Some("NodeClassDrift"));
        assert_eq!(old(json!({})).drift_reason(Some(&class)), None);
    }
}
