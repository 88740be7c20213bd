//! A NodePool, at v1 or v1beta1, cut down to what the operator needs.

use serde::Deserialize;
use serde_json::{Value, json};

use super::budget::Budget;
use super::requirement::Requirement;
use super::wire::Reference;
use crate::meta::{LastWrite, Meta};
use crate::spec;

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
    /// A digest of its name and `spec.template`, which is all of it that bears on what a node is like.
    pub template: String,
    pub last_write: Option<LastWrite>,
}

impl NodePool {
    pub const OLD_KUBELET: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";
    pub const MISTYPED: &str = "Its nodeClassRef names no kind that exists, so it launches no nodes. Write the group \
                                karpenter.k8s.aws and the kind EC2NodeClass.";
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: WireSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    template: Value,
    disruption: Disruption,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Disruption {
    budgets: Vec<Budget>,
}

impl From<Wire> for NodePool {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let part = |pointer| spec.template.pointer(pointer).unwrap_or(&Value::Null);
        let reference = Reference::deserialize(part("/spec/nodeClassRef")).ok();
        Self {
            requirements: Vec::deserialize(part("/spec/requirements")).unwrap_or_default(),
            template: spec::digest(json!([metadata.name, spec.template])),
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
