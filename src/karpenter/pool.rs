//! A NodePool, at v1 or v1beta1, cut down to what the operator needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::budget::Budget;
use super::condition::Conditions;
use super::label::{CAPACITY_TYPE, RESERVATION, RESERVATION_TYPE};
use super::requirement::{self, ByKey, Requirement};
use super::wire::Reference;
use crate::api::ALLOW;
use crate::meta::{LastWrite, Meta};
use crate::{spec, text};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct NodePool {
    pub name: String,
    /// The EC2NodeClass that it uses; none if it is another provider's.
    pub class: Option<String>,
    /// Its `nodeClassRef` has a wrong group or kind.
    pub is_class_mistyped: bool,
    /// The kubelet settings from v1beta1 that it carries in an annotation.
    pub old_kubelet: Option<String>,
    pub budgets: Vec<Budget>,
    pub requirements: Vec<Requirement>,
    /// Those of its template. To Karpenter each is one more requirement.
    pub labels: Vec<Requirement>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub termination_grace_period: Option<String>,
    /// It has a fixed number of nodes, and its limit leaves no room to launch a replacement beside them.
    pub is_static_at_limit: bool,
    /// The value of its annotation [`ALLOW`], or "".
    pub allow: String,
    /// Why Karpenter calls it invalid, as it is now.
    pub refusal: Option<String>,
    /// A digest of its name and `spec.template`, which is all of it that bears on what a node is like.
    pub template: String,
    /// Karpenter's hash of it, as [`versioned`](super::versioned) gives it.
    pub hash: Option<Box<str>>,
    pub last_write: Option<LastWrite>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl NodePool {
    pub const OLD_KUBELET: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";
    pub const MISTYPED: &str = "Its nodeClassRef names no kind that exists, so it launches no nodes. Write the group \
                                karpenter.k8s.aws and the kind EC2NodeClass.";
    pub const AT_LIMIT: &str =
        "has limits.nodes no higher than its replicas, so no replacement can launch. Raise the limit";

    /// All that it asks of a node.
    pub fn all_requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.requirements.iter().chain(&self.labels)
    }

    /// The same, by key.
    pub fn wants(&self) -> ByKey<'_> {
        requirement::by_key(self.all_requirements())
    }

    /// Whether it allows neither on-demand nor spot.
    pub fn needs_reservation(&self) -> bool {
        let wanted = self.wants();
        let admits = |key, value| requirement::admits(&wanted, key, value);
        let allows_others = admits(CAPACITY_TYPE, Some("on-demand")) || admits(CAPACITY_TYPE, Some("spot"));
        !(allows_others && admits(RESERVATION, None) && admits(RESERVATION_TYPE, None))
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
#[serde(default)]
struct WireStatus {
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    template: Value,
    disruption: Disruption,
    replicas: Value,
    limits: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Disruption {
    budgets: Vec<Budget>,
}

impl From<Wire> for NodePool {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let part = |pointer| spec.template.pointer(pointer).unwrap_or(&Value::Null);
        let reference = Reference::deserialize(part("/spec/nodeClassRef")).ok();
        let labels = BTreeMap::<String, String>::deserialize(part("/metadata/labels")).unwrap_or_default();
        let most_nodes = spec.limits.get("nodes").and_then(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()));
        let validation = status.conditions.get("ValidationSucceeded");
        let validation = validation.filter(|it| it.observed_generation.is_none_or(|seen| seen == metadata.generation));
        Self {
            labels: labels.into_iter().map(|(key, value)| Requirement::one_of(&key, [value])).collect(),
            taints: Vec::deserialize(part("/spec/taints")).unwrap_or_default(),
            startup_taints: Vec::deserialize(part("/spec/startupTaints")).unwrap_or_default(),
            termination_grace_period: part("/spec/terminationGracePeriod").as_str().map(String::from),
            is_static_at_limit: spec.replicas.as_u64().zip(most_nodes).is_some_and(|(replicas, most)| most <= replicas),
            allow: metadata.annotation(ALLOW).unwrap_or_default().into(),
            refusal: validation.filter(|it| it.is_false()).map(|it| text::clip(&it.message, 300)),
            requirements: Vec::deserialize(part("/spec/requirements")).unwrap_or_default(),
            template: spec::digest(json!([metadata.name, spec.template])),
            hash: super::pool_drift::hash_on(&metadata),
            last_write: LastWrite::in_fields(metadata.managed_fields.as_deref()),
            name: metadata.name,
            is_class_mistyped: reference.as_ref().is_some_and(Reference::is_mistyped),
            class: reference.and_then(Reference::class),
            old_kubelet: metadata.annotations.get(Self::OLD_KUBELET).cloned(),
            budgets: spec.disruption.budgets,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_that_is_half_ours_is_mistyped() {
        for (reference, is_mistyped) in [
            (json!({}), false),
            (json!({"kind": "EC2NodeClass"}), false),
            (json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}), false),
            (json!({"group": "eks.amazonaws.com", "kind": "NodeClass"}), false),
            (json!({"group": "karpenter.sh", "kind": "EC2NodeClass"}), true),
            (json!({"apiVersion": "karpenter.k8s.aws/v1beta1", "kind": "EC2Nodeclass"}), true),
        ] {
            let pool = json!({"spec": {"template": {"spec": {"nodeClassRef": reference}}}});
            assert_eq!(NodePool::deserialize(&pool).unwrap().is_class_mistyped, is_mistyped, "{reference}");
        }
    }
}
