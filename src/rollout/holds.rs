//! Which holds to set on a class's nodes, and which to lift.
//!
//! A hold that is set in error costs a few seconds, and one that is lifted in error may cost the fleet. So holding needs
//! no more than a drifted node, and lifting needs the stored rollout to say so.

use jiff::Timestamp;
use serde::Serialize;

use super::{Assessment, Facts, Fleet, rules};
use crate::api::{Phase, RolloutSpec};
use crate::health::{Hold, HoldPatch, Node, Reasons};
use crate::karpenter::NodeClaim;

#[derive(Clone, Debug, PartialEq)]
pub enum HoldRequest {
    Set(Vec<HoldPatch>),
    /// This applies only if the resource and its latest rollout are still as they were read. Otherwise another leader may be holding them for the next change.
    Lift(Vec<HoldPatch>),
    /// Find out what keeps the pods on these nodes from being evicted.
    Inspect(Vec<String>),
}

/// What a hold of ours is waiting for. These names are public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum HoldReason {
    /// It was for waves, and no resource keeps the class now.
    Abandoned,
    Freeze,
    Waves,
}

impl HoldReason {
    /// `is_kept` says that a resource keeps the node's class.
    pub fn of(hold: Hold, is_kept: bool) -> impl Iterator<Item = Self> {
        let waves = hold.reasons.waves.map(|_| if is_kept { Self::Waves } else { Self::Abandoned });
        hold.reasons.freeze.map(|_| Self::Freeze).into_iter().chain(waves)
    }
}

fn nodes<'a>(facts: Facts<'a>) -> impl Iterator<Item = (&'a NodeClaim, &'a Node)> {
    let present = facts.usage.pooled().filter(|claim| claim.deleted_at.is_none());
    present.filter_map(move |claim| Some((claim, facts.pod_view.node(claim)?)))
}

/// Before a change is written, every node is held with its time, even one that is held already. That write moves the
/// Node's version, so a lift that an earlier leader still has on its way comes to nothing.
pub fn before_change(stamp: Timestamp, facts: Facts<'_>) -> impl Iterator<Item = HoldPatch> {
    nodes(facts).filter_map(move |(_, node)| node.hold_for(Reasons { waves: Some(stamp), ..node.hold.reasons }))
}

/// Returns the holds that are missing.
pub fn to_set(fleet: Fleet, settings: &RolloutSpec, assessment: &Assessment) -> Vec<HoldPatch> {
    let is_unheld = |node: &Node| node.hold.reasons.waves.is_none() || !node.hold.is_on();
    let mut unheld = nodes(fleet.facts).filter(|(claim, node)| is_unheld(node) && fleet.is_drifted(claim)).peekable();
    if unheld.peek().is_none() {
        return Vec::new();
    }
    let may_go = rules::may_go(fleet, settings, assessment);
    let hold = |node: &Node| {
        node.hold_for(Reasons { waves: node.hold.reasons.waves.or(Some(fleet.facts.now)), ..node.hold.reasons })
    };
    unheld.filter(|(claim, _)| !may_go(claim)).filter_map(|(_, node)| hold(node)).collect()
}

/// Returns the holds that have done their work. A freeze is a person's to lift, but it does not stop a rollback.
pub fn to_lift(fleet: Fleet, settings: &RolloutSpec, assessment: &Assessment) -> Vec<HoldPatch> {
    let mut held = nodes(fleet.facts).filter(|(_, node)| !node.hold.reasons.is_empty()).peekable();
    if !fleet.is_resolved || held.peek().is_none() {
        return Vec::new();
    }
    let may_go = rules::may_go(fleet, settings, assessment);
    let lift = |(claim, node): (&NodeClaim, &Node)| {
        let is_free =
            if fleet.is_drifted(claim) { fleet.is_old(claim) && may_go(claim) } else { !assessment.is_undecided };
        if !is_free {
            return None;
        }
        let freeze = node.hold.reasons.freeze.filter(|_| !is_rolled_back(claim, fleet));
        node.hold_for(Reasons { freeze, waves: None }).filter(|_| node.hold.reasons != Reasons { freeze, waves: None })
    };
    held.filter_map(lift).collect()
}

/// Whether the NodeClaim is one that a rollback is to be rid of. No freeze holds it.
pub fn is_rolled_back(claim: &NodeClaim, fleet: Fleet) -> bool {
    fleet.history.latest().is_some_and(|latest| latest.is_rollback())
        && fleet.leftover_of(claim).is_some_and(|own| own.status.phase == Phase::RolledBack)
}
