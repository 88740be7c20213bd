//! `spec.rollout.releases`, and `status.releases`.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DURATION_PATTERN;
use crate::spec::duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleasesSpec {
    /// How long the operator waits before it takes a release, from when it first saw it.
    #[schemars(length(max = 32), regex(pattern = DURATION_PATTERN))]
    pub min_age: String,
}

impl Default for ReleasesSpec {
    fn default() -> Self {
        Self { min_age: "168h".into() }
    }
}

impl ReleasesSpec {
    pub fn min_age(&self) -> SignedDuration {
        duration::parse(&self.min_age).unwrap_or(SignedDuration::from_hours(168))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleasesStatus {
    /// The family of the alias, such as al2023.
    pub family: String,
    /// The version that the class is pinned to. Absent until it is.
    #[serde(rename = "inForce", skip_serializing_if = "Option::is_none")]
    pub pinned_to: Option<String>,
    /// The version that AWS calls the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<String>,
    /// The candidate that will be taken next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Since when there has been a newer release that AWS has not withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind_since: Option<Time>,
    /// The releases that could follow the current one, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    /// The version of the release, such as v20251120.
    pub version: String,
    /// A Waiting release is younger than minAge. An Incomplete one lacks an image that nodes need, such as for GPUs.
    /// A Skipped one has failed or was aborted.
    /// A Superseded one was soon followed by another, which may be its fix. A Withdrawn one was removed by AWS.
    pub state: CandidateState,
    /// When the operator first saw the release with every image that the nodes need.
    pub first_seen: Time,
    /// When the release is minAge old.
    pub due: Time,
    /// The state in words.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CandidateState {
    Waiting,
    AwaitingOthers,
    Due,
    Incomplete,
    Skipped,
    Superseded,
    Withdrawn,
}
