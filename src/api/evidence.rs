//! What a rollout is judged by: its evidence, and the baseline from before it began.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// All evidence has this shape, whatever its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    /// Where it comes from.
    pub source: Source,
    /// What it is about, such as a workload or a NodePool.
    pub subject: String,
    /// The group of nodes that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// The NodeClaims that show it. At most ten are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Unknown neither passes a wave nor fails it.
    pub verdict: Verdict,
    /// What was seen.
    pub message: String,
    /// The rollout is not the cause of this failure: it was there before, or is on nodes that the rollout leaves alone.
    #[serde(skip_serializing_if = "Not::not")]
    pub unrelated: bool,
    /// Identifies the revision of the workload that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Key>,
    /// Since when a pod or a node has been starting, if that is all that keeps the verdict Unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_since: Option<Timestamp>,
    /// When the first of the NodeClaims that did not join was created. An older node does not end the failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_launch: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Source {
    Class,
    NodePool,
    Launches,
    #[default]
    Workloads,
    Leftovers,
    Preflight,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Pass,
    Fail,
    #[default]
    Unknown,
}

/// The nodes of one NodePool with one AMI.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Group {
    /// The NodePool. Absent for standalone NodeClaims.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The AMI. Absent for NodeClaims that have not launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami: Option<String>,
    /// The architecture, such as arm64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
}

/// How the class, its NodePools and its workloads did on the stable spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    /// Karpenter did not call the class ready.
    #[serde(skip_serializing_if = "Not::not")]
    pub class_not_ready: bool,
    /// Digests of the templates of the NodePools that could launch a node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launchable_pools: Vec<String>,
    /// The groups whose nodes did not join.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing_groups: Vec<Group>,
    /// The rollout was failing already when the operator was upgraded.
    #[serde(skip_serializing_if = "Not::not")]
    pub failing_at_upgrade: bool,
    /// The workloads that worked when they were last seen on stable nodes, each for one architecture.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub worked: BTreeSet<Key>,
    /// The workloads that have had failing pods there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Flaw>")]
    pub flaws: BTreeMap<Key, Flaw>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Flaw {
    /// The most pods that have failed at once. They may move, and take their fault with them.
    pub failed: u32,
    /// Set while a workload that had worked does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    /// When the workload began to work again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outage {
    /// How many pods the workload had when the outage began.
    pub pods: u32,
    /// How many had failed before it.
    pub failed: u32,
}

/// A short digest of what pods are compared by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Key(#[schemars(with = "i64")] u32);

impl Key {
    /// Keys are stored, so this digest must never change.
    pub fn of(parts: &[&str]) -> Self {
        Self(Sha256::digest(parts.join("\n")).first_chunk().copied().map_or(0, u32::from_be_bytes))
    }

    /// Returns the key of both together.
    pub fn and(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }
}
