//! Removing the nodes that have failed: the node of a second try, and those of a rollout that was rolled back.
//!
//! Karpenter replaces most nodes of such a rollout by itself, but never three kinds:
//!
//! - one that has not initialized;
//! - one whose crashing pod uses up its PodDisruptionBudget;
//! - those that are NotReady, once they use up the NodePool's budget.
//!
//! Deleting the NodeClaim has Karpenter drain such a node through the eviction API, which still honours every
//! PodDisruptionBudget.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;

use super::{Facts, Fleet, Rollout};
use crate::health::eviction::{PodBlock, Shortage};
use crate::health::{Health, HealthState, Holder, Node, PodCache, ROLLBACK_TAINT};
use crate::karpenter::budget::{self, Opening};
use crate::karpenter::join::{self, JoinState};
use crate::karpenter::{NodeClaim, Stage};
use crate::text;

/// No NodeClaim is deleted on an older reading of its node.
const FRESH: SignedDuration = SignedDuration::from_secs(4);
/// A blocked node may wait all night for a person, so it is read again only this often.
const REREAD_BLOCKED: SignedDuration = SignedDuration::from_secs(20);
/// A node with no fault is read only to name what holds it.
const STALE: SignedDuration = SignedDuration::from_mins(2);
/// How many nodes one request reads.
const BATCH: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum ClearUp {
    /// The list has several writers, so it is replaced only if the Node is still at that version.
    SetTaints {
        node: String,
        resource_version: String,
        taints: Vec<Taint>,
    },
    /// Find out what keeps the pods on these nodes from being evicted.
    Inspect(Vec<String>),
    DeleteClaim(String),
}

/// By node: when it was inspected, and what was found.
pub type Readings = BTreeMap<String, (Timestamp, BTreeSet<PodBlock>)>;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The most urgent first.
    pub requests: Vec<ClearUp>,
    /// What a person has to do something about.
    pub obstacles: BTreeSet<String>,
}

/// How a drifted node will go.
#[derive(Debug, PartialEq)]
pub enum Exit {
    ByKarpenter,
    ByDeletion,
    /// Not before a person acts. It says why.
    Blocked(String),
}

/// What may keep Karpenter from a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Uninitialized,
    NotReady,
    FailingPods,
}

/// A node of a rollout that has failed gets no time to recover.
fn least_fault(claim: &NodeClaim, fleet: Fleet) -> HealthState {
    if fleet.is_bad_leftover(claim) { HealthState::Unsteady } else { HealthState::Failing }
}

/// Whether this is a leftover on which the failure shows. Such a node waits for no wave, unless the spec that would
/// replace it fails too.
pub fn shows_failure(claim: &NodeClaim, fleet: Fleet) -> bool {
    let Some(own) = fleet.leftover_of(claim) else { return false };
    if !fleet.is_resolved || fleet.history.latest().is_some_and(Rollout::is_failing) {
        return false;
    }
    if claim.stage != Stage::Initialized {
        let has_failed = join::state(claim, fleet.facts.join_timeout, fleet.facts.now) == JoinState::Failed;
        return has_failed || fleet.is_bad_leftover(claim);
    }
    own.failures().any(|failure| failure.nodes.contains(&claim.name))
        || fault(claim, fleet) == Some(Fault::NotReady)
        || fleet.has_failing_workload(claim)
}

pub fn fault(claim: &NodeClaim, fleet: Fleet) -> Option<Fault> {
    if claim.stage != Stage::Initialized {
        return Some(Fault::Uninitialized);
    }
    if claim.is_rebooting {
        return None;
    }
    let facts = fleet.facts;
    let pod_cache = facts.pod_view.cache()?;
    let node = pod_cache.node(claim)?;
    let least = least_fault(claim, fleet);
    let is_down = |health: &Health| health.state(facts.clock()).0 >= least;
    match node.is_ready() {
        true => pod_cache.pods_on(&node.name).any(is_down).then_some(Fault::FailingPods),
        false => is_down(&node.kubelet).then_some(Fault::NotReady),
    }
}

pub fn exit(claim: &NodeClaim, fault: Option<Fault>, node: Option<&Node>, blocks: &BTreeSet<PodBlock>) -> Exit {
    let is_down = matches!(fault, Some(Fault::Uninitialized | Fault::NotReady));
    if let Some(node) = node.filter(|node| node.hold.holder == Holder::Others && claim.deleted_at.is_none()) {
        return Exit::Blocked(format!("karpenter.sh/do-not-disrupt is on node {}", node.name));
    }
    // With a grace period no pod holds Karpenter up.
    if claim.has_grace_period && !is_down {
        return Exit::ByKarpenter;
    }
    if let Some(obstacle) = blocks.iter().find_map(lasting_obstacle) {
        return Exit::Blocked(obstacle);
    }
    let shortages = || {
        blocks.iter().filter_map(|block| match block {
            PodBlock::Budget { name, shortage, .. } if fault.is_some() => Some((name, shortage)),
            _ => None,
        })
    };
    let can_free_a_pod = claim.deleted_at.is_none() && shortages().any(|(_, it)| *it == Shortage::ThisPod);
    let deadlock = shortages().find_map(|(budget, shortage)| match shortage {
        Shortage::Deadlock { pod } => Some(format!(
            "PodDisruptionBudget {budget} lets not even the failing pod {pod} be evicted. Delete that pod, or give the \
             budget unhealthyPodEvictionPolicy: AlwaysAllow"
        )),
        _ => None,
    });
    if is_down || can_free_a_pod { Exit::ByDeletion } else { deadlock.map_or(Exit::ByKarpenter, Exit::Blocked) }
}

/// One that would still be there if every pod were well.
fn lasting_obstacle(block: &PodBlock) -> Option<String> {
    match block {
        PodBlock::DoNotDisrupt { pod, .. } => Some(format!("karpenter.sh/do-not-disrupt is on pod {pod}")),
        PodBlock::OverlappingBudgets { names } => {
            Some(format!("PodDisruptionBudgets {} select the same pod", text::list(names)))
        }
        PodBlock::Budget { name, shortage: Shortage::NoSlack, .. } => {
            Some(format!("PodDisruptionBudget {name} allows no eviction even while all its pods are ready"))
        }
        PodBlock::Budget { .. } => None,
    }
}

/// Whether a drain with these blocks cannot end while the node with `others` stays. Most drains merely wait their turn.
fn hangs(drain: &BTreeSet<PodBlock>, others: &BTreeSet<PodBlock>) -> bool {
    let is_used_up = |budget| {
        others.iter().any(
            |it| matches!(it, PodBlock::Budget { name, shortage, .. } if name == budget && *shortage != Shortage::OtherPods),
        )
    };
    drain.iter().any(|block| match block {
        PodBlock::Budget { shortage: Shortage::ThisPod, .. } => false,
        PodBlock::Budget { name, shortage: Shortage::OtherPods, .. } => is_used_up(name),
        _ => true,
    })
}

/// Returns the leftovers that have not initialized. One of a rollout with no known fault first gets its time.
pub fn never_initialized<'a>(fleet: Fleet<'a>) -> Vec<&'a NodeClaim> {
    let mut leftovers = fleet.leftovers();
    leftovers.retain(|claim| claim.stage != Stage::Initialized && shows_failure(claim, fleet));
    leftovers
}

/// Returns the new nodes that are to be replaced for a second try.
pub fn accidents<'a>(fleet: Fleet<'a>) -> Vec<&'a NodeClaim> {
    let rollout = fleet.history.under_way().filter(|rollout| !rollout.is_halted());
    let names: Vec<_> = rollout.into_iter().flat_map(Rollout::second_tries).flat_map(|it| &it.nodes).collect();
    fleet.facts.usage.pooled().filter(|claim| names.contains(&&claim.name)).collect()
}

/// Whether there is anything to clear up. At rest there is not.
pub fn is_needed(fleet: Fleet) -> bool {
    let is_tainted = |claim| fleet.facts.pod_view.node(claim).is_some_and(|node| node.has_taint(ROLLBACK_TAINT));
    !fleet.leftovers().is_empty() || !accidents(fleet).is_empty() || fleet.facts.usage.claims().any(is_tainted)
}

/// `may_go` is rule 5. `deleted` are the NodeClaims whose deletion the watch may not show yet.
pub fn plan(
    fleet: Fleet,
    may_go: impl Fn(&NodeClaim) -> bool,
    readings: &Readings,
    deleted: &BTreeSet<String>,
) -> Plan {
    let facts = fleet.facts;
    let Some(pod_cache) = facts.pod_view.cache().filter(|_| fleet.is_resolved) else { return Plan::default() };
    let mut clearing = Clearing { pod_cache, readings, deleted, facts, unread: Vec::new(), plan: Plan::default() };
    let (leftovers, latest) = (fleet.leftovers(), fleet.history.latest());

    // The taints come before any deletion, or an evicted pod could land on the next bad node.
    let taints_healthy = latest.is_some_and(|it| it.is_rollback() && !it.is_failing() && !it.status.untainted);
    let is_tainted =
        |claim: &&NodeClaim| fleet.is_bad_leftover(claim) && (taints_healthy || shows_failure(claim, fleet));
    clearing.taint(&leftovers.iter().copied().filter(is_tainted).collect::<Vec<_>>());

    // While the current spec fails too, whatever replaces a node is no better.
    if latest.is_some_and(Rollout::is_failing) {
        return clearing.finish();
    }
    for claim in leftovers.into_iter().filter(|claim| may_go(claim)) {
        let fault = fault(claim, fleet).filter(|fault| *fault != Fault::Uninitialized || shows_failure(claim, fleet));
        if fault.is_some() || fleet.is_bad_leftover(claim) {
            clearing.remove(claim, fault, false);
        }
    }
    for claim in accidents(fleet) {
        clearing.remove(claim, fault(claim, fleet).or(Some(Fault::FailingPods)), true);
    }
    clearing.finish()
}

struct Clearing<'a> {
    pod_cache: &'a PodCache,
    readings: &'a Readings,
    deleted: &'a BTreeSet<String>,
    facts: Facts<'a>,
    /// Each with when its reading ran out.
    unread: Vec<(Option<Timestamp>, String)>,
    plan: Plan,
}

impl<'a> Clearing<'a> {
    fn node(&self, claim: &NodeClaim) -> Option<&'a Node> {
        self.pod_cache.node(claim)
    }

    fn is_going(&self, claim: &NodeClaim) -> bool {
        claim.deleted_at.is_some() || self.deleted.contains(&claim.name)
    }

    /// Gives the taint to these, and takes it from any other node of the class.
    fn taint(&mut self, bad: &[&NodeClaim]) {
        let bad: HashSet<_> = bad.iter().map(|claim| &claim.name).collect();
        for claim in self.facts.usage.claims().filter(|claim| claim.deleted_at.is_none()) {
            let is_bad = bad.contains(&claim.name);
            let Some(node) = self.node(claim).filter(|node| node.has_taint(ROLLBACK_TAINT) != is_bad) else { continue };
            let ours = Taint { key: ROLLBACK_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
            let others = node.taints.iter().filter(|taint| taint.key != ROLLBACK_TAINT).cloned();
            self.plan.requests.push(ClearUp::SetTaints {
                node: node.name.clone(),
                resource_version: node.resource_version.clone(),
                taints: others.chain(is_bad.then_some(ours)).collect(),
            });
        }
    }

    /// As last read. None if its node never has been.
    fn blocks(&self, claim: &NodeClaim) -> Option<&'a BTreeSet<PodBlock>> {
        const NO_PODS: &BTreeSet<PodBlock> = &BTreeSet::new();
        claim.node.as_ref().map_or(Some(NO_PODS), |node| self.readings.get(node).map(|(_, blocks)| blocks))
    }

    /// Whether that reading is recent enough. If not, another is asked for.
    fn check_reading(&mut self, claim: &NodeClaim, lasts: SignedDuration) -> bool {
        let Some(node) = &claim.node else { return true };
        let ends = self.readings.get(node).and_then(|(time, _)| time.checked_add(lasts).ok());
        let is_recent = ends > Some(self.facts.now);
        self.unread.extend((!is_recent).then(|| (ends, node.clone())));
        is_recent
    }

    /// `is_current` says that the node is not drifted, so that Karpenter will never take it by itself.
    fn remove(&mut self, claim: &NodeClaim, fault: Option<Fault>, is_current: bool) {
        let found = self.blocks(claim).map(|blocks| (exit(claim, fault, self.node(claim), blocks), blocks));
        let lasts = match found {
            _ if fault.is_none() => STALE,
            Some((Exit::Blocked(_), _)) => REREAD_BLOCKED,
            _ => FRESH,
        };
        let is_recent = self.check_reading(claim, lasts);
        let Some((exit, blocks)) = found else { return };
        match exit {
            Exit::Blocked(obstacle) => drop(self.plan.obstacles.insert(obstacle)),
            Exit::ByKarpenter if !is_current || claim.is_rebooting => {}
            _ if !self.is_going(claim) && self.has_room_for(claim, blocks) && is_recent => {
                self.plan.requests.push(ClearUp::DeleteClaim(claim.name.clone()));
            }
            Exit::ByDeletion | Exit::ByKarpenter => {}
        }
    }

    /// As many nodes go at once as the NodePool's budget allows. Unlike for Karpenter, one that is NotReady or whose drain
    /// hangs does not use it up: both may be waiting for this very deletion.
    fn has_room_for(&mut self, claim: &NodeClaim, blocks: &BTreeSet<PodBlock>) -> bool {
        let (usage, now) = (self.facts.usage, self.facts.now);
        if claim.stage != Stage::Initialized {
            return true;
        }
        let Some(pool) = usage.pool(claim.pool.as_deref()) else { return self.facts.pools_are_listed };
        let counted = usage.claims().filter(|other| other.pool == claim.pool && other.stage == Stage::Initialized);
        let Some(limit) = budget::limit(&pool.budgets, counted.clone().map(|_| 1).sum(), now) else { return true };
        if limit.nodes == 0 && budget::next_opening(&pool.budgets, now) == Opening::Never {
            self.plan
                .obstacles
                .insert(format!("the budget of NodePool {} ({}) lets no node go", pool.name, limit.budget));
        }
        let mut going = 0;
        for other in counted.filter(|other| other.name != claim.name) {
            going += u32::from(match other.deleted_at {
                Some(_) => {
                    !self.check_reading(other, 2 * FRESH) || !self.blocks(other).is_some_and(|it| hangs(it, blocks))
                }
                None => self.is_going(other) || self.node(other).is_some_and(Node::is_chosen),
            });
        }
        going < limit.nodes
    }

    fn finish(mut self) -> Plan {
        self.unread.sort();
        self.unread.dedup();
        let nodes: Vec<_> = self.unread.into_iter().take(BATCH).map(|(_, node)| node).collect();
        self.plan.requests.extend((!nodes.is_empty()).then_some(ClearUp::Inspect(nodes)));
        self.plan
    }
}

#[cfg(test)]
mod tests;
