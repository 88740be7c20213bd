//! What the operator does for a frozen class, whether or not a resource keeps it: it holds the nodes that come later, and
//! ends a freeze whose time is up.

use super::{Fleet, holds};
use crate::health::{HoldPatch, Reasons};
use crate::karpenter::Freeze;

#[derive(Debug, PartialEq)]
pub enum FreezeRequest {
    PatchHolds(Vec<HoldPatch>),
    /// The annotations go after the holds, because only they say that the freeze has ended.
    RemoveAnnotations,
}

pub fn next_request(fleet: Fleet) -> Option<FreezeRequest> {
    let facts = fleet.facts;
    let freeze = Freeze::of(facts.class?)?;
    let (claims, nodes) = (facts.usage.claims.as_ref()?, facts.pod_view.nodes()?);
    let has_ended = freeze.has_ended(facts.now);
    let mut patches = Vec::new();
    for claim in claims.iter().filter(|claim| claim.deleted_at.is_none()) {
        let Some(node) = claim.node.as_ref().and_then(|name| nodes.get(name)) else { continue };
        let reasons = node.hold.reasons;
        if has_ended && reasons.freeze.is_some() {
            patches.extend(node.hold_for(Reasons { freeze: None, ..reasons }));
        } else if !has_ended && reasons.freeze.is_none() && !holds::is_rolled_back(claim, fleet) {
            patches.extend(node.hold_for(Reasons { freeze: Some(freeze.since), ..reasons }));
        }
    }
    if patches.is_empty() {
        return has_ended.then_some(FreezeRequest::RemoveAnnotations);
    }
    Some(FreezeRequest::PatchHolds(patches))
}
