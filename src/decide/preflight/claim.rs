//! The node check, up to the soak: which node to boot, and whether its NodeClaim launches and joins.

use jiff::{SignedDuration, Timestamp};

use super::{Phase, Preflight};
use crate::api::PreflightCheck;
use crate::decide::Snapshot;
use crate::decide::backoff::later;
use crate::karpenter::health::{self, Blame, Standing};
use crate::karpenter::label::INSTANCE_TYPE;
use crate::karpenter::{NodeClaim, Stage};
use crate::spec::redact;

/// While any NodeClaim has not launched, Karpenter neither provisions nor disrupts, in the whole cluster.
const LAUNCH_LIMIT: SignedDuration = SignedDuration::from_secs(28);
/// How long a NodeClaim that was created may be missing from the watch before it counts as deleted.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(5);
/// EC2 has more ways to refuse a spec than Karpenter has names for, such as a volume smaller than its snapshot. From
/// this attempt on, a launch error of no known kind is the spec's, or it would be tried for ever and page nobody.
const ATTEMPTS_IN_DOUBT: u32 = 2;

/// The nodes that a scratch node stands for. Until a NodeClaim has launched, nothing shows which AMI it needs.
pub(super) fn running_nodes(seen: &Snapshot) -> impl Iterator<Item = &NodeClaim> + Clone {
    seen.usage.pooled().filter(|claim| claim.stage != Stage::Pending && claim.deleted_at.is_none())
}

impl Preflight {
    /// One node at a time, for each AMI that a node of the class would get.
    pub(super) fn next_node(&mut self, seen: &Snapshot) -> Phase {
        let ami_for = |claim| self.resolved.as_ref()?.ami_for(claim);
        // Karpenter calls a class ready that has any AMI at all. With only one for another architecture, there would
        // be no node to try, and the change that stops every launch would be the one to pass at once.
        if let Some(claim) = running_nodes(seen).find(|claim| ami_for(claim).is_none()) {
            let kind = claim.label(INSTANCE_TYPE).unwrap_or("of unknown type");
            let why = format!("No AMI of the new spec suits a node like {} ({kind}).", claim.name);
            return Phase::Failed { why };
        }
        let in_use = running_nodes(seen).filter_map(ami_for).map(|ami| &ami.id);
        match in_use.filter(|id| !self.booted.contains(id)).min() {
            Some(ami) => Phase::Queued { ami: ami.clone() },
            None => {
                self.passed = PreflightCheck::Node;
                Phase::Idle
            }
        }
    }

    pub(super) fn follow_claim(&self, since: Timestamp, seen: &Snapshot) -> Option<Phase> {
        let inconclusive = |why: &str| self.inconclusive(why.into(), seen.now);
        let Some(claim) = self.claim(seen).filter(|claim| claim.deleted_at.is_none()) else {
            let why = "The scratch NodeClaim was deleted, as Karpenter does when there is no capacity.";
            return (self.claim(seen).is_some() || seen.now >= later(since, WATCH_LAG)).then(|| inconclusive(why));
        };
        let (reason, message) = health::why_not_joined(claim);
        let message = redact::message(message, self.live_class(seen).map(|class| &class.spec).as_slice());
        let words = format!("{reason}: {}.", message.trim_end_matches('.'));
        match health::launch_blame(claim) {
            Some(blame) => {
                let why = format!("A node could not be launched: {words}");
                let is_the_specs =
                    blame == Blame::Spec || (blame == Blame::Unknown && self.attempt >= ATTEMPTS_IN_DOUBT);
                Some(if is_the_specs { Phase::Failed { why } } else { inconclusive(&why) })
            }
            None if claim.stage == Stage::Pending => (seen.now >= later(since, LAUNCH_LIMIT))
                .then(|| inconclusive("Karpenter did not launch the scratch NodeClaim in time.")),
            None => (standing(claim, seen) == Standing::Failed).then(|| {
                let image = claim.image.as_deref().unwrap_or("the new spec");
                let what = if claim.stage == Stage::Launched { "did not register" } else { "was not initialized" };
                Phase::Failed { why: format!("The node from {image} {what} in time: {words}") }
            }),
        }
    }

    pub(super) fn claim_deadlines(&self, since: Timestamp, seen: &Snapshot) -> Vec<Timestamp> {
        let mut times = vec![later(since, WATCH_LAG), later(since, LAUNCH_LIMIT)];
        if let Some(Standing::Joining(deadline)) = self.claim(seen).map(|claim| standing(claim, seen)) {
            times.extend(deadline);
        }
        times
    }
}

fn standing(claim: &NodeClaim, seen: &Snapshot) -> Standing {
    health::standing(claim, seen.desired.spec.rollout.join_timeout(), seen.now)
}
