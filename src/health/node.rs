//! A Node, cut down to how it fares and what bears on its disruption.

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use super::Hold;
use super::state::{Health, Key, Sign, Trouble};
use crate::karpenter::{Condition, Conditions};
use crate::meta::Meta;
use crate::text;

/// The key of the taint that keeps new pods off the nodes of a change that has been rolled back.
pub const ROLLBACK_TAINT: &str = "nodeclass-keeper.dev/taken-back";

/// node-problem-detector's own conditions. Those of its plugins end in `Problem` or `Unhealthy`.
const PROBLEMS: [&str; 7] = [
    "KernelDeadlock",
    "ReadonlyFilesystem",
    "CorruptDockerOverlay2",
    "FrequentKubeletRestart",
    "FrequentDockerRestart",
    "FrequentContainerdRestart",
    "FrequentUnregisterNetDevice",
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    pub name: String,
    pub resource_version: String,
    pub hold: Hold,
    pub taints: Box<[Taint]>,
    /// By its kubelet, and by its agents. Each is compared between nodes as if it were a workload.
    pub health: [Health; 2],
}

impl Node {
    pub fn is_ready(&self) -> bool {
        let [kubelet, _] = &self.health;
        kubelet.trouble.is_none()
    }

    /// Returns when it last turned ready or unready.
    pub fn ready_since(&self) -> jiff::Timestamp {
        let [kubelet, _] = &self.health;
        kubelet.since
    }

    /// Whether Karpenter has chosen it for disruption. The second key is the taint's before Karpenter 1.0.
    pub fn is_chosen(&self) -> bool {
        self.has_taint("karpenter.sh/disrupted") || self.has_taint("karpenter.sh/disruption")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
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
struct WireSpec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireStatus {
    conditions: Conditions,
}

/// The EKS node agent's conditions, such as `KernelReady`, are bad when False. Pressure is left out: pods cause it.
fn is_bad(condition: &&Condition) -> bool {
    match condition.type_.as_str() {
        "Ready" => false,
        type_ if type_.ends_with("Ready") => condition.is_false(),
        type_ => {
            condition.is_true()
                && (PROBLEMS.contains(&type_) || type_.ends_with("Problem") || type_.ends_with("Unhealthy"))
        }
    }
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let unreported = Condition { type_: "Ready".into(), status: "Unknown".into(), ..Condition::default() };
        let ready = status.conditions.get("Ready").unwrap_or(&unreported);
        let health = |source: &str, bad: Option<&Condition>| {
            let trouble = bad.map(|Condition { type_, status, reason, .. }| Trouble {
                workload: None,
                name: metadata.name.as_str().into(),
                reason: text::clip(format!("{type_}={status} {reason}").trim_end(), 160).into(),
                budget: None,
                sign: Sign::SickNode,
                allowance: Default::default(),
            });
            let since = bad.unwrap_or(ready).last_transition_time.unwrap_or(metadata.creation_timestamp);
            Health { workload: Key::of(&[source]), is_movable: false, since, trouble: trouble.map(Box::new) }
        };
        Self {
            health: [
                health("kubelet", Some(ready).filter(|ready| !ready.is_true())),
                health("agents", status.conditions.iter().find(is_bad)),
            ],
            hold: Hold::of(&metadata),
            taints: spec.taints.into(),
            name: metadata.name,
            resource_version: metadata.resource_version,
        }
    }
}
