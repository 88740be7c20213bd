//! Which holds to set on a class's nodes, and which to lift.
//!
//! A hold that is set in error costs a few seconds, and one that is lifted in error may cost the fleet. So holding needs
//! no more than a drifted node, and lifting needs the stored record to say so.

use jiff::Timestamp;
use serde::Serialize;

use super::Snapshot;
use super::record::{Lifecycle, Record};
use super::rollout::waves::Roster;
use super::rollout::{Rollout, Verdict};
use crate::health::{Hold, HoldPatch, Node, Reasons};
use crate::karpenter::NodeClaim;

#[derive(Clone, Debug, PartialEq)]
pub enum HoldRequest {
    Set(Vec<HoldPatch>),
    /// Only if the resource is still as it was read. Otherwise another leader may be holding them for the next change.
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

fn nodes(seen: &Snapshot) -> impl Iterator<Item = (&NodeClaim, &Node)> {
    seen.usage.pooled().filter(|claim| claim.deleted_at.is_none()).filter_map(|it| Some((it, seen.pod_view.node(it)?)))
}

/// Whether there is anything to decide. At rest there is not.
pub fn are_in_play(record: &Record, seen: &Snapshot) -> bool {
    let is_paced = !seen.desired.spec.rollout.waves.is_empty();
    record.holding.is_some()
        || record.lifecycle.latest().is_some_and(|keeping| keeping.rollout.waves.are_under_way())
        || (is_paced && seen.usage.claims().any(|claim| claim.drift_reason(seen.class()).is_some()))
        || nodes(seen).any(|(_, node)| !node.hold.reasons.is_empty())
}

/// Before a change is written, every node is held with its time, even one that is held already. That write moves the
/// Node's version, so a lift that an earlier leader still has on its way comes to nothing.
pub fn before_change(stamp: Timestamp, seen: &Snapshot) -> impl Iterator<Item = HoldPatch> {
    nodes(seen).filter_map(move |(_, node)| node.hold_for(Reasons { waves: Some(stamp), ..node.hold.reasons }))
}

/// The holds that are missing.
pub fn to_set(record: &Record, seen: &Snapshot) -> Vec<HoldPatch> {
    let keeping = match (record.holding, &record.lifecycle) {
        (Some(stamp), _) => return before_change(stamp, seen).collect(),
        (None, Lifecycle::Keeping(keeping)) => keeping,
        (None, _) => return Vec::new(),
    };
    let roster = Roster::take(&keeping.rollout, seen.facts());
    let (held, _) = keeping.rollout.waves.sort(&roster, &seen.desired.spec.rollout.waves);
    let hold = |(_, node): (_, &Node)| {
        node.hold_for(Reasons { waves: node.hold.reasons.waves.or(Some(seen.now)), ..node.hold.reasons })
    };
    nodes(seen).filter(|(claim, _)| held.contains(&*claim.name)).filter_map(hold).collect()
}

/// Those that have done their work. A freeze is a person's to lift, but it does not stop a way back.
pub fn to_lift(rollout: &Rollout, verdict: &Verdict, seen: &Snapshot) -> Vec<HoldPatch> {
    let roster = Roster::take(rollout, seen.facts());
    let (_, released) = rollout.waves.sort(&roster, &seen.desired.spec.rollout.waves);
    let lift = |(claim, node): (&NodeClaim, &Node)| {
        let is_spared = !verdict.is_undecided && claim.drift_reason(seen.class()).is_none();
        if rollout.is_rid_of(claim, seen.class()) {
            node.hold_for(Reasons::default())
        } else if node.hold.reasons.waves.is_some() && (is_spared || released.contains(&*claim.name)) {
            node.hold_for(Reasons { waves: None, ..node.hold.reasons })
        } else {
            None
        }
    };
    nodes(seen).filter_map(lift).collect()
}
