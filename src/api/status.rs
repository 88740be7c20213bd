use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PreflightCheck, ReleasesStatus, WaveStatus};
use crate::spec::Cause;

/// What the operator last saw and did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes, or -1 before the operator has seen the resource.
    #[serde(default = "never_observed")]
    pub observed_generation: i64,
    /// Ready, Synced, RolledOut, NodesHealthy, WorkloadsHealthy, Reconciling and Stalled. Stalled means that a person must
    /// act.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// What matters most about the class now, as kubectl get shows it. Programs should read the conditions instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// Why the template is not written to the class. Synced has the same reason, unless the class has a worse problem.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    /// A hash of the template that the class is kept at. The class has it as the annotation nodeclass-keeper.dev/drift-hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift_hash: Option<String>,
    /// Where the class differs from the template now. At most 50 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<OpenDifference>,
    /// The latest repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_reassertion: Option<Reassertion>,
    /// The change that has yet to be written, or else the latest one that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// The NodeClaims that use the class. Absent while they cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Nodes>,
    /// The present wave. Absent unless old nodes are waiting for a wave, or a wave has yet to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<WaveStatus>,
    /// The current AMI release and those that could follow it, with spec.rollout.releases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub releases: Option<ReleasesStatus>,
    /// The changes of the class's spec among its last ten rollouts, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastChange>,
    /// Problems that do not stop the operator, but can harm the class or its nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// The operator's encoded record of the spec that it enforces. It is as sensitive as userData.
    /// Not for other programs to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    /// The operator's record of the pre-flight of the change at the gate. Not for other programs to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preflight_record: Option<String>,
    /// The operator's record of what the nodes have shown, of AMI releases, and of a change that waits or was aborted at
    /// the gate. Not for other programs to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout_record: Option<String>,
}

fn never_observed() -> i64 {
    -1
}

impl Status {
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The reason of the gravest condition, or else the state of the waves. InSync means that all is well and at rest.
    pub reason: String,
    /// The message that goes with that reason.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenDifference {
    /// Where, such as spec.kubelet.clusterDNS.
    pub path: String,
    /// What happened to the declared value.
    pub cause: Cause,
    /// The field manager that set the live value, or unknown. Nothing records who removed a value.
    pub manager: String,
    /// The value in the class, shortened. userData is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<String>,
    /// The value that the template gives after server defaults, shortened. userData is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reassertion {
    /// When the class was repaired.
    pub time: Time,
    /// What was repaired. At most 50 are listed.
    pub paths: Vec<String>,
    /// The field manager whose write was undone, or unknown.
    pub manager: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The value for spec.rollout.approvedHash that lets this change through.
    pub hash: String,
    /// What the change does to running nodes. It is the highest impact of any path.
    pub impact: Impact,
    /// What changes, after server defaults. At most 50 are listed.
    pub paths: Vec<String>,
    /// The old and the new values. At most 50 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ChangedValue>,
    /// How many NodeClaims the change may replace. Absent if they could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// Why each path has its impact.
    pub reasons: Vec<PathImpact>,
    /// How the pre-flight of the change stands, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preflight: Option<PreflightStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedValue {
    /// Where, such as spec.amiSelectorTerms[0].alias.
    pub path: String,
    /// The value before the change, as shortened JSON. Absent if there was none. userData is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// The value after the change, in the same form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

impl fmt::Display for ChangedValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [before, after] = [&self.before, &self.after].map(|value| value.as_deref().unwrap_or("(none)"));
        write!(f, "{}: {before} -> {after}", self.path)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreflightStatus {
    /// What is being tried, or was tried last: the Class or a Node.
    pub check: PreflightCheck,
    /// Only Passed lets the change through. An Inconclusive pre-flight is tried again.
    pub state: PreflightState,
    /// What the pre-flight waits for, or what it has found.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PreflightState {
    Running,
    Passed,
    Failed,
    Inconclusive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PastChange {
    /// When the change was written to the class.
    pub time: Time,
    /// The hash of the change.
    pub hash: String,
    /// The field manager that wrote the template or asked for the abort, or unknown.
    pub manager: String,
    /// What it did to running nodes.
    pub impact: Impact,
    /// What changed. At most 10 are listed.
    pub paths: Vec<String>,
    /// The old and the new values. At most 10 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ChangedValue>,
    /// How it ended.
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    RollingOut,
    RolledOut,
    Superseded,
    Reverted,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathImpact {
    /// What changes.
    pub path: String,
    /// What that does to running nodes.
    pub impact: Impact,
    /// Why the path has that impact.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Impact {
    None,
    MayReplace,
    Replace,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Nodes {
    /// How many NodeClaims use the class.
    pub total: u32,
    /// How many NodeClaims Karpenter has marked as Drifted, or is about to.
    pub drifted: u32,
    /// How many NodeClaims of the current spec are not Initialized yet.
    #[serde(default)]
    pub joining: u32,
    /// How many NodeClaims of the current spec could not launch, or were not Initialized within spec.rollout.joinTimeout.
    /// One that Karpenter has deleted counts until a newer one of its NodePool and AMI joins.
    #[serde(default)]
    pub failed: u32,
    /// Why nodes are drifted, the commonest cause first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<DriftCause>,
    /// The ten newest NodeClaims that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<NodeFailure>,
    /// When the newest NodeClaim of the current spec that joined was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_joined: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriftCause {
    /// Karpenter's reason, such as AMIDrift.
    pub reason: String,
    /// How many NodeClaims have it.
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeFailure {
    /// The NodeClaim, which may have gone since.
    pub name: String,
    /// When it was created.
    pub created: Time,
    /// Karpenter's reason, such as NodeNotFound.
    pub reason: String,
    /// Karpenter's message.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// A stable name for the kind of warning.
    pub reason: String,
    /// What will go wrong, and what to do.
    pub message: String,
}

impl Warning {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
