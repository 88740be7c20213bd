//! Which nodes a change replaces.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::api::MAX_LISTED;
use crate::api::{Change, ChangedValue, Impact, PathImpact};
use crate::karpenter::label::ZONE;
use crate::karpenter::resolved::{Resolved, SecurityGroup};
use crate::karpenter::{Class, NodeClaim, Prediction, Stage, Usage};

/// A prediction, brought to bear on the NodeClaims that there are.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// Gravest first.
    pub effects: Vec<PathImpact>,
    /// Those that are replaced, or may be. None if NodeClaims cannot be read.
    pub claims: Option<Vec<Arc<NodeClaim>>>,
}

/// Whether an effect reaches a NodeClaim.
type Test<'a> = Box<dyn Fn(&NodeClaim) -> bool + 'a>;

impl Reach {
    pub fn new(prediction: &Prediction, usage: &Usage) -> Self {
        Self::exact(prediction, usage, None)
    }

    /// `resolution` is the class as it is, and what Karpenter made of the new selector terms in a pre-flight.
    pub fn exact(prediction: &Prediction, usage: &Usage, resolution: Option<(&Class, &Resolved)>) -> Self {
        let (mut effects, mut tests) = (Vec::new(), Vec::new());
        for effect in &prediction.effects {
            let settled = resolution.and_then(|(class, new)| settle(effect, class, new, usage));
            let (effect, test) = settled.unwrap_or_else(|| (effect.clone(), unsettled(effect, prediction, usage)));
            tests.extend((effect.impact != Impact::None).then_some(test));
            effects.push(effect);
        }
        effects.sort_by_key(|effect| std::cmp::Reverse(effect.impact));
        let is_reached = |claim: &&Arc<NodeClaim>| claim.pool.is_some() && tests.iter().any(|test| test(claim));
        let claims = usage.claims.as_ref().map(|claims| claims.iter().filter(is_reached).cloned().collect());
        Self { effects, claims: if tests.is_empty() { Some(Vec::new()) } else { claims } }
    }

    /// Without the nodes that a rollback spares.
    pub fn without(mut self, is_spared: impl Fn(&NodeClaim) -> bool) -> Self {
        self.claims.iter_mut().for_each(|claims| claims.retain(|claim| !is_spared(claim)));
        self
    }

    pub fn impact(&self) -> Impact {
        self.effects.first().map_or(Impact::None, |effect| effect.impact)
    }

    pub fn nodes(&self) -> Option<u32> {
        self.claims.as_ref().map(|claims| claims.len().try_into().unwrap_or(u32::MAX))
    }

    /// Nodes that cannot be counted are assumed to exist.
    pub fn may_replace_nodes(&self) -> bool {
        self.impact() != Impact::None && self.nodes() != Some(0)
    }

    /// None if no stored value changes.
    pub fn describe(&self, hash: &str, values: &[ChangedValue]) -> Option<Change> {
        let reasons: Vec<_> = self.effects.iter().take(MAX_LISTED).cloned().collect();
        let paths = reasons.iter().map(|effect| effect.path.clone()).collect();
        let (impact, nodes) = (self.impact(), self.nodes());
        (!reasons.is_empty()).then(|| Change {
            hash: hash.into(),
            impact,
            paths,
            values: values.into(),
            nodes,
            reasons,
            preflight: None,
        })
    }
}

fn unsettled<'a>(effect: &PathImpact, prediction: &Prediction, usage: &'a Usage) -> Test<'a> {
    // Only `kubelet` on Karpenter 1.0 replaces nodes while the class's hash stays. There a NodePool's conversion
    // annotation takes its place, so that NodePool's nodes do not drift.
    let is_overridable = effect.impact == Impact::Replace && !prediction.moves_hash;
    let overriding = usage.pools.iter().filter(move |pool| is_overridable && pool.old_kubelet.is_some());
    Box::new(move |claim| overriding.clone().all(|pool| claim.pool.as_ref() != Some(&pool.name)))
}

/// What an edit of selector terms does, now that it is known what they resolve to. It follows Karpenter's own rules
/// for drift. None where that is still open.
fn settle<'a>(
    effect: &PathImpact,
    class: &'a Class,
    new: &'a Resolved,
    usage: &Usage,
) -> Option<(PathImpact, Test<'a>)> {
    let old = class.is_ready().then_some(&class.resolved);
    let ids = |items: &[SecurityGroup]| items.iter().map(|item| item.id.clone()).collect::<BTreeSet<_>>();
    let field =
        effect.path.strip_prefix("spec.")?.split(['.', '[']).next().filter(|_| effect.impact == Impact::MayReplace)?;
    let (impact, reason, test): (_, _, Test) = match field {
        "amiSelectorTerms" => {
            // A node whose image is not known may get any.
            usage.pooled().all(|claim| claim.image.is_some() || claim.stage == Stage::Pending).then_some(())?;
            let gets_another = move |claim: &NodeClaim| {
                let next = new.ami_for(claim).map(|ami| &ami.id);
                let was_due = old.and_then(|old| old.ami_for(claim)).map(|ami| &ami.id);
                claim.image.is_some() && (next.is_none() || (next != claim.image.as_ref() && next != was_due))
            };
            (Impact::Replace, "these nodes get another AMI", Box::new(gets_another))
        }
        "securityGroupSelectorTerms" => {
            let differ = ids(&old?.security_groups) != ids(&new.security_groups);
            (Impact::Replace, "the terms resolve to other security groups", Box::new(move |_| differ))
        }
        // A NodeClaim shows its zone and not its subnet.
        "subnetSelectorTerms" => {
            let dropped = old?.subnets.iter().filter(|subnet| new.subnets.iter().all(|kept| kept.id != subnet.id));
            let zones: Vec<_> = dropped.map(|subnet| subnet.zone.as_str()).collect();
            let (impact, reason) = match new.subnets.iter().any(|subnet| zones.contains(&subnet.zone.as_str())) {
                true => (Impact::MayReplace, "their zone loses a subnet, and a NodeClaim does not show which it is in"),
                false => (Impact::Replace, "their zone has no subnet left"),
            };
            let is_in_one =
                move |claim: &NodeClaim| zones.iter().any(|zone| claim.label(ZONE).is_none_or(|it| it == *zone));
            (impact, reason, Box::new(is_in_one))
        }
        "capacityReservationSelectorTerms" => {
            let is_kept = |id: &String| new.capacity_reservations.iter().any(|kept| kept.id == *id);
            let loses = !old?.capacity_reservations.iter().all(|reservation| is_kept(&reservation.id));
            (Impact::MayReplace, "a capacity reservation is no longer selected", Box::new(move |_| loses))
        }
        _ => return None,
    };
    // A class that has scaled to zero has no node to show that the change is harmless. It stays one that may replace
    // nodes, or its first nodes would not be judged as its own, and there would be no rollback from it.
    usage.pooled().find(|claim| claim.image.is_some())?;
    let (impact, reason) = match usage.pooled().any(&test) {
        true => (impact, reason),
        false => (Impact::None, "the new terms still select what each node has"),
    };
    Some((PathImpact { path: effect.path.clone(), impact, reason: format!("pre-flight: {reason}") }, test))
}
