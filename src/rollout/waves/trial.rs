//! Do a group's new nodes run their pods? A bake starts and ends only while they do.

use jiff::Timestamp;

use crate::api::{Evidence, Group, GroupProgress, Source, Verdict};
use crate::health::HealthState;
use crate::karpenter::join::{self, JoinState};
use crate::karpenter::{NodeClaim, Stage};
use crate::rollout::{Assessment, Fleet};
use crate::text;

/// Returns the evidence on the group's wave, which passes or is unknown. None means that no pod was tried: the old nodes
/// were empty, or their pods fitted on other nodes, or have never worked.
///
/// What began to start after `moment` is not waited for, since in a large cluster some pod always has.
pub fn judge(progress: &GroupProgress, moment: Timestamp, assessment: &Assessment, fleet: Fleet) -> Option<Evidence> {
    let (facts, group) = (fleet.facts, &progress.group);
    let unknown = |message| Evidence::unknown(Source::Workloads, group, message);
    let pass = |message| Evidence { verdict: Verdict::Pass, ..unknown(message) };
    // A NodePool that was pointed at another class launches its new nodes where they are not seen.
    if facts.usage.pool(group.pool.as_deref()).is_none() {
        return Some(pass(format!(
            "Wave {} has gone by the clock, since its NodePool uses another class.",
            progress.wave
        )));
    }
    // Karpenter may replace every node with one of another architecture or NodePool, and those must have their bake too.
    let is_successor = |claim: &&NodeClaim| {
        let is_ours = Group::of(claim, facts.class).includes(group) || progress.at_least.is_some();
        is_ours && claim.deleted_at.is_none() && fleet.is_new(claim)
    };
    let successors: Vec<_> = facts.usage.claims().filter(is_successor).collect();
    let states_on = |claim: &NodeClaim| -> Vec<HealthState> {
        let node = claim.node.as_deref().filter(|_| claim.stage == Stage::Initialized);
        let pods = facts.pod_view.cache().zip(node).into_iter().flat_map(|(cache, node)| cache.pods_on(node));
        pods.filter(|pod| pod.is_movable).map(|pod| pod.state(facts.clock()).0).collect()
    };
    let states: Vec<_> = successors.iter().map(|claim| (*claim, states_on(claim))).collect();
    let running: Vec<_> =
        states.iter().filter(|(_, pods)| pods.contains(&HealthState::Well)).map(|(it, _)| it).collect();
    let mut pods = states.iter().flat_map(|(_, pods)| pods).peekable();

    if let Some(awaited) = assessment.awaited(Source::Workloads).filter(|it| it.starting_since <= Some(moment)) {
        return Some(awaited.clone());
    }
    let is_joining = |claim: &&&NodeClaim| {
        matches!(join::state(claim, facts.join_timeout, facts.now), JoinState::Joining(_))
            && (running.is_empty() || claim.created <= moment)
    };
    if let Some(claim) = successors.iter().find(is_joining) {
        let message = format!("NodeClaim {} has yet to join.", claim.name);
        return Some(Evidence { starting_since: Some(claim.created), ..unknown(message) });
    }
    if !running.is_empty() {
        let count = text::count(running.len(), "new node");
        let nodes = running.iter().take(10).map(|claim| claim.name.clone()).collect();
        return Some(Evidence {
            nodes,
            ..pass(format!("In wave {}, pods ran on {count} through the bake.", progress.wave))
        });
    }
    let has_pods = pods.peek().is_some();
    if pods.any(|state| *state < HealthState::Failing) {
        return Some(unknown(format!("The pods on the new nodes of {} have yet to get ready.", group.describe())));
    }
    if has_pods && !assessment.uncompared.is_empty() {
        let workloads = text::list(&assessment.uncompared);
        let message =
            format!("Pods of {workloads} fail on new nodes, and nothing shows whether they worked on older ones.");
        return Some(unknown(message));
    }
    None
}
