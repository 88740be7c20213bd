//! The time in which a change is unproven for workloads: from before its write until ten minutes after its last pod has
//! moved. The operator reads pods only then.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::precedent::Precedent;
use super::{PROOF, Regression, Shown, presence};
use crate::api::Wave;
use crate::decide::backoff::later;
use crate::decide::rollout::{Facts, Rollout, RolloutState, joining};
use crate::health::{Key, PodView};
use crate::karpenter::NodeClaim;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    /// When the class left its last good spec. The nodes up to then are the *older* ones. Those of a change in between
    /// are not: their pods may crash as the new ones do, and would pass for pods that always have.
    pub older_until: Timestamp,
    #[serde(skip_serializing_if = "Precedent::is_empty")]
    pub precedent: Arc<Precedent>,
    /// The workloads for which the change has failed. Only their precedent reaches the mark, which must stay small.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub regressed: BTreeSet<Key>,
    /// If it is for nodes that something else has drifted: their NodePools, each with its newest such node. The latest
    /// change is then over, and not to blame for what they do.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_drift: BTreeMap<String, Timestamp>,
}

impl Watch {
    /// For a class that is about to leave a good spec. It may still have nodes of a change that was taken back.
    pub fn begin(before: &Rollout, facts: Facts) -> Self {
        let leftovers = before.leftovers(facts);
        let first_left = leftovers.iter().map(|claim| later(claim.created, -SignedDuration::from_secs(1))).min();
        let good = facts.usage.claims().filter(|claim| leftovers.iter().all(|left| left.name != claim.name));
        let older =
            facts.pod_view.cache().map(|pod_cache| presence::on_older(good, pod_cache, facts)).unwrap_or_default();
        // What has stopped working on the nodes of the change before must not pass for having always failed.
        let earlier = before.watch.as_ref().map(|watch| watch.precedent.handed_on()).unwrap_or_default();
        let precedent = earlier.noting(&older, false, facts.now).into();
        Self { precedent, ..Self::after(first_left.unwrap_or(facts.now)) }
    }

    /// For a class that left one at that time, with nobody looking.
    pub fn after(older_until: Timestamp) -> Self {
        Self { older_until, ..Self::default() }
    }

    pub fn for_mark(&self) -> Self {
        Self { precedent: Precedent::only(&self.regressed).into(), ..self.clone() }
    }
}

/// The watch as it goes on, and when it would end. `is_settled` says that no node is left to replace, and no pod to wait
/// for.
pub(in crate::decide::rollout) fn follow(
    rollout: &Rollout,
    precedent: Arc<Precedent>,
    shown: &mut Shown,
    state: &RolloutState,
    is_settled: bool,
    facts: Facts,
) -> (Option<Watch>, Option<Timestamp>) {
    let Some(mut watch) = rollout.watch.clone().map(|watch| Watch { precedent, ..watch }) else { return (None, None) };
    if *state != RolloutState::Failed {
        watch.regressed.clear();
    } else if watch.regressed.is_empty() {
        watch.regressed = shown.regressions.iter().map(Regression::key).collect();
    }
    shown.settled.take_if(|_| rollout.waves.are_under_way());
    let is_calm =
        is_settled && !rollout.waves.are_under_way() && shown.regressions.is_empty() && *state != RolloutState::Failed;
    shown.settled = shown.settled.or(is_calm.then_some(facts.now)).filter(|_| shown.regressions.is_empty());
    let end = shown.settled.map(|settled| later(settled, PROOF));
    let is_over = match facts.pod_view {
        PodView::Denied => is_calm,
        PodView::Read(_) => is_calm && end <= Some(facts.now),
        // With no node, nothing is read.
        PodView::Unread | PodView::Nodes(_) | PodView::Failed(_) => is_calm && facts.usage.total() == Some(0),
    };
    if is_over {
        *shown = Shown::default();
    }
    (Some(watch).filter(|_| !is_over), end.filter(|_| !is_over))
}

impl Rollout {
    /// The watch, unless the change has had its time.
    pub fn own_watch(&self) -> Option<&Watch> {
        self.watch.as_ref().filter(|watch| watch.other_drift.is_empty())
    }

    /// Whether workloads have had their time on the change's nodes: until the last bake of `plan`, or else ten minutes.
    pub fn has_baked(&self, plan: &[Wave]) -> bool {
        if plan.is_empty() { self.own_watch().is_none() } else { !self.waves.are_under_way() }
    }

    /// Waves begin for nodes of `pool` that were launched up to `newest`. If some are newer than the change, it has not drifted
    /// them, and they are what the next nodes are compared with.
    pub(in crate::decide::rollout) fn watch_replacement_of(&mut self, pool: &str, newest: Timestamp, is_failing: bool) {
        let is_over = self.state == RolloutState::Done || self.own_watch().is_none();
        let watch = self.watch.get_or_insert_with(|| Watch::after(newest));
        watch.other_drift.extend(is_over.then(|| (pool.into(), newest)));
        if (is_over || Some(newest) > self.since) && !is_failing {
            watch.older_until = watch.older_until.max(newest);
        }
    }

    /// Tells the nodes whose pods speak of the change: those launched from it, and those of an earlier try that Karpenter
    /// has found to fit it. Of other drift, only the nodes speak that replace the drifted ones.
    pub fn new_nodes(&self, facts: Facts) -> impl Fn(&NodeClaim) -> bool {
        let is_compared = self.knows_its_leftovers(facts) && !self.lag.as_ref().is_some_and(|lag| lag.lasts(facts));
        let since_good = self.watch.as_ref().filter(|_| is_compared).map(|watch| watch.older_until);
        let other_drift = self.watch.as_ref().map(|watch| &watch.other_drift).filter(|pools| !pools.is_empty());
        move |claim| {
            let fits_since = |time: Timestamp| claim.created > time && joining::is_evidence(claim, None, facts);
            match other_drift {
                Some(pools) => claim.pool.as_ref().and_then(|pool| pools.get(pool)).copied().is_some_and(fits_since),
                None => joining::is_evidence(claim, self.since, facts) || since_good.is_some_and(fits_since),
            }
        }
    }

    /// Whether the operator has a use for pods. A change that no node has tried stays open for months, and has none.
    pub fn needs_pods(&self, facts: Facts) -> bool {
        let is_new = self.new_nodes(facts);
        let is_involved = |claim: &NodeClaim| claim.drift_reason(facts.class).is_some() || is_new(claim);
        let may_drift = || {
            self.lag.as_ref().is_some_and(|lag| lag.lasts(facts))
                || facts.class.is_some_and(|class| class.is_ahead_of_karpenter())
        };
        let has_nodes = facts.usage.claims().next().is_some();
        has_nodes
            && (self.taken_back.is_some()
                || (self.watch.is_some() && (facts.usage.claims().any(is_involved) || may_drift())))
    }
}
