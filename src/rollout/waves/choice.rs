//! Which of a group's old nodes go next: those that can, and that run the most workloads which no new node has tried.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use jiff::SignedDuration;

use super::groups::Old;
use super::progress::Turn;
use crate::api::{Group, GroupProgress};
use crate::health::eviction::PodBlock;
use crate::health::{Key, Role};
use crate::karpenter::NodeClaim;
use crate::rollout::clearing::{self, Exit};
use crate::rollout::{Context, Facts};

/// So many nodes are read, and released, at a time.
const SHORTLIST: usize = 20;
const READING_LASTS: SignedDuration = SignedDuration::from_mins(5);

/// Returns up to `wanted` NodeClaims, or else the nodes that must be read first. One that is blocked is chosen if there is no
/// other, so that it goes the moment that it can.
pub(super) fn choose(
    candidates: &[&Old],
    wanted: usize,
    progress: &GroupProgress,
    turn: &Turn,
) -> Result<Vec<String>, Vec<String>> {
    let (context, facts) = (turn.context, turn.fleet.facts);
    let is_new = |claim: &&NodeClaim| !turn.fleet.is_drifted(claim) && Group::of(claim, facts.class) == progress.group;
    let mut tried: HashSet<_> = facts.usage.claims().filter(is_new).flat_map(|it| workloads(it, facts)).collect();
    let mut rest: Vec<_> =
        candidates.iter().map(|old| (*old, workloads(old.claim, facts), runs_untried(old, turn))).collect();
    let mut shortlist = Vec::new();
    for _ in 0..SHORTLIST {
        let merit = |(old, workloads, is_retry): &(&Old, Vec<Key>, bool)| {
            let can_go = (!is_blocked(old, context), !progress.passed_over.contains(&old.claim.name));
            let is_suspect = !turn.fleet.is_stable(old.claim) || turn.fleet.leftover_of(old.claim).is_some();
            let untried = workloads.iter().filter(|key| !tried.contains(key)).count();
            (can_go, is_suspect, *is_retry, untried, workloads.len(), Reverse(old.claim.created))
        };
        let Some((best, _)) = rest.iter().enumerate().max_by_key(|(_, it)| merit(it)) else { break };
        let (old, workloads, _) = rest.remove(best);
        tried.extend(workloads);
        shortlist.push(old);
    }
    let chosen = shortlist.iter().take(wanted);
    if chosen.clone().all(|old| reading(old, context).is_some()) {
        return Ok(chosen.map(|old| old.claim.name.clone()).collect());
    }
    Err(shortlist
        .iter()
        .filter(|old| reading(old, context).is_none())
        .filter_map(|old| old.claim.node.clone())
        .collect())
}

/// Whether the latest reading shows that the node's pods cannot be evicted. A node with no reading is not blocked.
pub(super) fn is_blocked(old: &Old, context: Context) -> bool {
    reading(old, context)
        .is_some_and(|blocks| matches!(clearing::exit(old.claim, None, old.node, blocks), Exit::Blocked(_)))
}

/// Whether the node can go, and runs a workload that has been in trouble on a new node without a verdict.
pub(super) fn runs_untried(old: &Old, turn: &Turn) -> bool {
    let Some(baseline) = turn.assessment.baseline.as_deref() else { return false };
    let is_untried = |key: &Key| baseline.workloads.get(key).is_some_and(|count| count.untried);
    old.can_be_released(turn.rollout.is_rollback()) && workloads(old.claim, turn.fleet.facts).iter().any(is_untried)
}

fn reading<'a>(old: &Old, context: Context<'a>) -> Option<&'a BTreeSet<PodBlock>> {
    let (time, blocks) = context.readings.get(old.claim.node.as_ref()?)?;
    (context.facts.now.duration_since(*time) < READING_LASTS).then_some(blocks)
}

/// Returns the steady workloads that would move if the node went.
fn workloads(claim: &NodeClaim, facts: Facts) -> Vec<Key> {
    let pods =
        facts.pod_view.cache().zip(claim.node.as_ref()).into_iter().flat_map(|(pod_cache, it)| pod_cache.pods_on(it));
    let distinct: BTreeSet<_> =
        pods.filter(|pod| pod.role == Role::Replica && pod.is_steady(facts.clock())).map(|pod| pod.workload).collect();
    distinct.into_iter().collect()
}
