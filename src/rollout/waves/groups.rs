//! The groups of a class, each with its old nodes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::Group;
use crate::health::{Holder, Node};
use crate::karpenter::{NodeClaim, Stage};
use crate::rollout::Fleet;
use crate::time::later;

/// A drain that has taken this long has something in its way.
const SLOW_DRAIN: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy)]
pub(super) struct Old<'a> {
    pub claim: &'a NodeClaim,
    pub node: Option<&'a Node>,
}

pub(super) fn old_nodes<'a>(fleet: Fleet<'a>) -> BTreeMap<Group, Vec<Old<'a>>> {
    let (facts, mut groups) = (fleet.facts, BTreeMap::<_, Vec<_>>::new());
    for claim in facts.usage.pooled().filter(|claim| fleet.is_old(claim)) {
        groups.entry(Group::of(claim, facts.class)).or_default().push(Old { claim, node: facts.pod_view.node(claim) });
    }
    groups
}

impl Old<'_> {
    /// Whether Karpenter has begun on it. No hold stops that.
    pub fn is_leaving(&self) -> bool {
        self.claim.deleted_at.is_some() || self.node.is_some_and(Node::is_chosen)
    }

    pub fn lingers_at(&self) -> Option<Timestamp> {
        self.claim.deleted_at.map(|time| later(time, SLOW_DRAIN))
    }

    pub fn lingers(&self, now: Timestamp) -> bool {
        self.lingers_at().is_some_and(|time| time <= now)
    }

    pub fn is_unheld(&self) -> bool {
        self.node.is_some_and(|node| !node.hold.is_on())
    }

    pub fn held_since(&self) -> Option<Timestamp> {
        self.node?.hold.reasons.waves
    }

    /// Whether Karpenter would look at it once the waves let go. A freeze does not stop a rollback.
    pub fn can_be_released(&self, is_rollback: bool) -> bool {
        let is_ours =
            |node: &Node| node.hold.holder == Holder::Us && (is_rollback || node.hold.reasons.freeze.is_none());
        self.claim.stage == Stage::Initialized
            && !self.claim.is_rebooting
            && !self.is_leaving()
            && self.node.is_some_and(is_ours)
    }
}
