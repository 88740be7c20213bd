//! Keeping every pod off a scratch node but those of DaemonSets.
//!
//! The node registers with a taint of ours, which few DaemonSets tolerate: a GPU's device plugin does not, for one.
//! Every DaemonSet tolerates a cordon, so the operator cordons the node and then drops the taint.

use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::PREFLIGHT_LABEL;

/// The admission policy lets the operator cordon a Node only together with this annotation.
const CORDON: &str = "nodeclass-keeper.dev/cordon";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Isolation {
    /// The taint stays, because the operator may not patch Nodes.
    Taint,
    Cordon,
}

/// What a Node has that keeps pods off it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Scheduling {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

impl Scheduling {
    pub(super) fn has_our_taint(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == PREFLIGHT_LABEL)
    }

    /// The next merge patch on the way to a cordon with no taint of ours.
    pub(super) fn next_patch(&self, resource_version: &str) -> Option<Value> {
        // This one must not lose a race with Karpenter's writes: Custom userData can leave the node without the taint.
        if !self.unschedulable {
            return Some(json!({"metadata": {"annotations": {CORDON: "preflight"}}, "spec": {"unschedulable": true}}));
        }
        let others: Vec<_> = self.taints.iter().filter(|taint| taint.key != PREFLIGHT_LABEL).collect();
        self.has_our_taint()
            .then(|| json!({"metadata": {"resourceVersion": resource_version}, "spec": {"taints": others}}))
    }
}
