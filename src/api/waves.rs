//! `spec.rollout.waves`, and `status.rollout`.

use std::fmt;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Approval, DURATION_PATTERN};
use crate::spec::duration;
use crate::text;

pub const MAX_WAVES: usize = 10;
/// A number from 1, or a percentage from 1 to 100.
pub const AMOUNT_PATTERN: &str = "^([1-9][0-9]{0,5}|([1-9][0-9]?|100)%)$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wave {
    /// How many old nodes have been replaced by the end of this wave, earlier waves included, such as 1 or 25%. Each
    /// NodePool and AMI is counted by itself, and a percentage is rounded up.
    #[schemars(schema_with = "amount")]
    pub nodes: Amount,
    /// How long the wave's new nodes must run their pods before the next wave starts.
    #[serde(default = "default_bake")]
    #[schemars(length(max = 32), regex(pattern = DURATION_PATTERN))]
    pub bake: String,
    /// Manual makes the wave wait for nodeclass-keeper approve before it starts.
    #[serde(default)]
    pub approval: Approval,
}

/// As typed: YAML makes a number of `nodes: 1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    Text(String),
}

fn amount(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "pattern": AMOUNT_PATTERN})
}

fn default_bake() -> String {
    "10m".into()
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Wave {
    /// How many of a group of this size it has replaced when it ends.
    pub fn share_of(&self, size: usize) -> usize {
        let amount = self.nodes.to_string();
        let share = match amount.strip_suffix('%') {
            Some(percent) => percent.parse().map(|percent| size.saturating_mul(percent).div_ceil(100)),
            None => amount.parse(),
        };
        share.unwrap_or(1).max(1).min(size)
    }

    /// Whether it replaces no more nodes than `other`, in a small group and in a large one.
    pub fn is_no_larger_than(&self, other: &Self) -> bool {
        [10, 100, 1000, 10_000].into_iter().all(|size| self.share_of(size) <= other.share_of(size))
    }

    pub fn bake(&self) -> SignedDuration {
        duration::parse(&self.bake).unwrap_or(SignedDuration::from_mins(10))
    }

    /// Such as "1 node" or "25%".
    pub fn describe(&self) -> String {
        let amount = self.nodes.to_string();
        amount.parse().map_or(amount, |nodes| text::count(nodes, "node"))
    }

    /// Such as "1 node, 15m, then 25% once approved, 30m, then the rest".
    pub fn describe_all(waves: &[Self]) -> Option<String> {
        let one = |wave: &Self| {
            let approval = if wave.approval == Approval::Manual { " once approved" } else { "" };
            format!("{}{approval}, {}, then ", wave.describe(), wave.bake)
        };
        (!waves.is_empty()).then(|| waves.iter().map(one).collect::<String>() + "the rest")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaveStatus {
    /// The number of the present wave, from 1. If NodePools differ, it is that of the slowest.
    pub wave: u32,
    /// How many waves there are: those of spec.rollout.waves, and a last one for the remaining nodes.
    pub waves: u32,
    /// What the wave is doing. AwaitingApproval, Halted, Frozen and Paused last until a person acts.
    pub state: WaveState,
    /// When the present wave's bake ends. Absent unless it is baking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bake_ends: Option<Time>,
    /// How many nodes are held for later waves.
    pub held: u32,
    /// What the wave is doing or waiting for, for a person.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum WaveState {
    Pending,
    AwaitingApproval,
    Replacing,
    Blocked,
    AwaitingPods,
    Baking,
    Halted,
    Frozen,
    Paused,
}

impl fmt::Display for WaveStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.state {
            WaveState::Pending => self.message.fmt(f),
            _ => write!(f, "Wave {} of {}: {}", self.wave, self.waves, self.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wave_is_at_least_one_node_and_a_percentage_is_rounded_up() {
        for (nodes, size, share) in [
            (json!(1), 20, 1),
            (json!("3"), 20, 3),
            (json!("30"), 20, 20),
            (json!("25%"), 21, 6),
            (json!("1%"), 3, 1),
            (json!("100%"), 7, 7),
            (json!(-4), 20, 1),
            (json!("half"), 20, 1),
            (json!("1"), 0, 0),
        ] {
            let wave: Wave = serde_json::from_value(json!({"nodes": nodes})).unwrap();
            assert_eq!(wave.share_of(size), share, "{nodes} of {size}");
        }
    }
}
