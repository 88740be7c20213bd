//! Why nodes are on their way out, where it is not for drift.

use super::inventory::{ClassView, Inventory};
use super::objects::{Claim, Event};
use super::report::Tally;
use super::{blockers, tally};
use crate::karpenter::Stage;

/// A reason, and the same in words.
type Why = (&'static str, &'static str);

/// The reasons of the Events with which Karpenter passes on what EC2 has told it.
const INTERRUPTIONS: [Why; 5] = [
    ("SpotInterrupted", "EC2 is taking their spot instances back"),
    ("CapacityReservationInstanceInterrupted", "EC2 is taking their reserved instances back"),
    ("InstanceUnhealthy", "EC2 calls their instances unhealthy, or is retiring them"),
    ("InstanceStopping", "their instances were stopped"),
    ("InstanceTerminating", "their instances were terminated"),
];
/// Those of the condition `DisruptionReason`. Repair sets it from v1.15.
const DISRUPTIONS: [Why; 4] = [
    ("Underutilized", "consolidation: their pods fit on fewer or cheaper nodes"),
    ("Empty", "consolidation: they are empty"),
    ("Drifted", "Karpenter began to replace them while they were drifted"),
    REPAIR,
];
const REPAIR: Why = ("Unhealthy", "node repair: they have been unhealthy for too long");
const EXPIRY: Why = ("Expired", "they have reached expireAfter, which no budget and no hold stops");
const UNTOLD: Why = ("Deleted", "their NodeClaims or Nodes were deleted, and nothing says why");

/// The commonest first.
pub fn causes(view: &ClassView) -> Vec<Tally> {
    let all = view.claims.iter().filter_map(|claim| why(claim, view.inventory));
    tally(all, |_, words| words.first().copied().unwrap_or_default().into())
}

/// None for a node that stays, never joined, or goes because it is drifted.
fn why(claim: &Claim, inventory: &Inventory) -> Option<Why> {
    if claim.stage != Stage::Initialized || !blockers::is_leaving(claim, inventory) {
        return None;
    }
    let events = || inventory.workloads.events.iter().filter(|event| event.involved_object.name == claim.name);
    // EC2 also tells of the instances that Karpenter itself ends.
    let is_cause = |event: &&Event| event.reason != "InstanceTerminating" || event.last_timestamp <= claim.deleted_at;
    let interruption =
        INTERRUPTIONS.into_iter().find(|(reason, _)| events().filter(is_cause).any(|it| it.reason == *reason));
    let forced = interruption.or(claim.is_under_repair().then_some(REPAIR)).or(claim.has_expired().then_some(EXPIRY));
    let chosen = DISRUPTIONS.into_iter().find(|(reason, _)| claim.disruption_reason() == Some(reason));
    let is_for_drift = |(reason, _): &Why| claim.drift.is_some() && ["Drifted", UNTOLD.0].contains(reason);
    Some(forced.or(chosen).unwrap_or(UNTOLD)).filter(|why| !is_for_drift(why))
}
