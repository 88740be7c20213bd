//! Do a group's new nodes run their pods? A bake starts and ends only while they do.

use jiff::Timestamp;

use super::position::Position;
use crate::decide::rollout::evidence::Group;
use crate::decide::rollout::{Facts, Verdict};
use crate::health::HealthState;
use crate::karpenter::join::{self, JoinState};
use crate::karpenter::{NodeClaim, Stage};
use crate::text;

#[derive(Debug, PartialEq)]
pub(super) enum Trial {
    Running,
    /// It says for what.
    Awaiting(String),
    /// The old nodes were empty, or their pods fitted on other nodes, or have never worked.
    NoPod,
}

/// What began to start after `moment` is not waited for: in a large cluster some pod always has.
pub(super) fn judge(group: &Group, position: &Position, moment: Timestamp, verdict: &Verdict, facts: Facts) -> Trial {
    // A NodePool that was pointed at another class launches its new nodes where they are not seen.
    if facts.usage.pool(group.pool.as_deref()).is_none() {
        return Trial::Running;
    }
    // Karpenter may replace every node with one of another architecture or NodePool, and those must have their bake too.
    let is_successor = |claim: &&NodeClaim| {
        let is_new = claim.created > position.old_until && claim.drift_reason(facts.class).is_none();
        let is_ours = Group::of(claim, facts.class).includes(group) || position.has_tried_no_pod();
        is_new && is_ours && claim.deleted_at.is_none()
    };
    let successors = facts.usage.claims().filter(is_successor);
    let nodes = successors.clone().filter(|claim| claim.stage == Stage::Initialized).flat_map(|claim| &claim.node);
    let pods = nodes.flat_map(|node| facts.pod_view.cache().into_iter().flat_map(|pod_cache| pod_cache.pods_on(node)));
    let healths: Vec<_> = pods.filter(|pod| pod.is_movable).map(|pod| pod.state(facts.clock()).0).collect();

    let is_running = healths.contains(&HealthState::Well);
    let is_joining = |claim: &&NodeClaim| {
        matches!(join::state(claim, facts.join_timeout, facts.now), JoinState::Joining(_))
            && (!is_running || claim.created <= moment)
    };
    let awaited = verdict.awaited_pods.as_ref().filter(|it| it.starting_since <= Some(moment));
    match (awaited, successors.clone().find(is_joining)) {
        (Some(pods), _) => Trial::Awaiting(pods.message.clone()),
        (_, Some(claim)) => Trial::Awaiting(format!("NodeClaim {} has yet to join.", claim.name)),
        _ if is_running => Trial::Running,
        _ if healths.iter().any(|health| *health < HealthState::Failing) => {
            Trial::Awaiting(format!("The pods on the new nodes of {} have yet to get ready.", group.describe()))
        }
        _ if !healths.is_empty() && !verdict.uncompared.is_empty() => Trial::Awaiting(format!(
            "Pods of {} fail on new nodes, and nothing shows whether they worked on older ones.",
            text::list(&verdict.uncompared)
        )),
        _ => Trial::NoPod,
    }
}
