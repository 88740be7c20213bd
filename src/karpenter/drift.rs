//! The reasons of Karpenter's `Drifted` condition.

use std::collections::BTreeMap;

use super::{Class, Usage};
use crate::api::DriftCause;

/// The commonest first.
pub fn causes(usage: &Usage, class: Option<&Class>) -> Vec<DriftCause> {
    let mut counts = BTreeMap::<&str, u32>::new();
    usage.claims().filter_map(|claim| claim.drift_reason(class)).for_each(|why| *counts.entry(why).or_default() += 1);
    let mut causes: Vec<_> = counts.into_iter().map(|(why, count)| DriftCause { reason: why.into(), count }).collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    causes
}

/// Whether the reason is an edit of the NodePool, which no change of the class brings about or mends.
pub fn is_from_pool(reason: &str) -> bool {
    matches!(reason, "NodePoolDrifted" | "RequirementsDrifted")
}

/// The reason in words that follow "because".
pub fn in_words(reason: &str) -> &str {
    match reason {
        "NodeClassDrift" | "NodeClassDrifted" => "the class's spec changed",
        "AMIDrift" => "the class resolves to another AMI",
        "SecurityGroupDrift" => "the class resolves to other security groups",
        "SubnetDrift" => "their subnet is no longer selected",
        "CapacityReservationDrift" => "their capacity reservation is no longer selected",
        "PlacementGroupDrift" => "the class resolves to another placement group",
        "NodePoolDrifted" => "their NodePool's template changed",
        "RequirementsDrifted" => "they no longer meet their NodePool's requirements",
        "InstanceTypeNotFound" => "their instance type is no longer offered",
        _ => "Karpenter calls them drifted",
    }
}
