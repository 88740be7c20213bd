//! The nodes that a change leaves behind when it is taken back.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Facts, Rollout};
use crate::decide::backoff::later;
use crate::health::HealthState;
use crate::karpenter::{Class, NodeClaim, drift};
use crate::text;

/// For a moment after the way back, Karpenter may still launch from what it had resolved before.
const STRAGGLERS: SignedDuration = SignedDuration::from_secs(10);

/// The time in which the class had a spec that it has gone back from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TakenBack {
    from: Timestamp,
    until: Timestamp,
    /// It had failed, or was aborted. Otherwise Git merely changed its mind, and nothing is wrong with those nodes.
    was_bad: bool,
    /// The times in between, if it has gone back more than once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    respites: Vec<Respite>,
}

/// From a way back until the next change that is taken back, the class had a good spec.
pub(super) type Respite = Range<Timestamp>;

impl TakenBack {
    /// For a class that leaves its good spec again. Only the latest are kept, since the mark must stay small.
    pub(super) fn respites_until(&self, now: Timestamp) -> Vec<Respite> {
        let earlier = self.respites.iter().skip(self.respites.len().saturating_sub(3));
        earlier.cloned().chain([self.until..now]).collect()
    }

    /// A NodeClaim's age is known to the second, so one from the first or the last second counts.
    fn includes(&self, launch: Timestamp) -> bool {
        let second = launch.as_second();
        let is_in = |respite: &Respite| respite.start.as_second() < second && second < respite.end.as_second();
        (self.from.as_second()..=self.until.as_second()).contains(&second) && !self.respites.iter().any(is_in)
    }
}

impl Rollout {
    /// What a way back that is written now leaves behind of this rollout, and of any that it followed.
    pub fn take_back(&self, was_bad: bool, now: Timestamp) -> Option<TakenBack> {
        let earlier = self.taken_back.as_ref();
        // A retry has made the nodes of the earlier try its own.
        let after_older = self.watch.as_ref().map(|watch| later(watch.older_until, SignedDuration::from_secs(1)));
        let first_try = |left: Timestamp| after_older.map_or(left, |time| time.min(left));
        let from = self.last_good.iter().map(|good| first_try(good.left)).chain(earlier.map(|it| it.from)).min()?;
        let respites = self.last_good.as_ref().map(|good| &good.respites).or(earlier.map(|it| &it.respites));
        Some(TakenBack {
            from,
            until: later(now, STRAGGLERS),
            was_bad: was_bad || earlier.is_some_and(|it| it.was_bad),
            respites: respites.cloned().unwrap_or_default(),
        })
    }

    pub fn left_bad_nodes(&self) -> bool {
        self.taken_back.as_ref().is_some_and(|it| it.was_bad)
    }

    /// The NodeClaims of that time that do not fit the class. After a retry they fit again.
    pub fn leftovers<'a>(&self, facts: Facts<'a>) -> Vec<&'a NodeClaim> {
        facts.usage.claims().filter(|claim| self.is_leftover(claim, facts.class)).collect()
    }

    fn is_leftover(&self, claim: &NodeClaim, class: Option<&Class>) -> bool {
        let Some(taken_back) = &self.taken_back else { return false };
        let is_unfit = claim.drift_reason(class).is_some_and(|reason| !drift::is_from_pool(reason));
        taken_back.includes(claim.created) && (is_unfit || claim.drift_from_class(class).is_some())
    }

    /// Whether the NodeClaim is one that a way back is to be rid of. No wave and no freeze holds it.
    pub fn is_rid_of(&self, claim: &NodeClaim, class: Option<&Class>) -> bool {
        self.is_going_back() && self.is_leftover(claim, class)
    }

    /// Until Karpenter has stamped and resolved the class, the bad nodes look current and the good ones drifted.
    pub fn knows_its_leftovers(&self, facts: Facts) -> bool {
        let is_seen = facts.class.is_some_and(|class| !class.is_ahead_of_karpenter() && class.not_ready().is_none());
        is_seen
            && facts.usage.claims.is_some()
            && !facts.is_edited
            && !self.lag.as_ref().is_some_and(|lag| lag.is_unstamped(facts))
    }
}

/// Why the way back has not mended the workloads yet, if pods still fail on the nodes of a bad change.
pub(super) fn still_failing(rollout: &Rollout, leftovers: &[&NodeClaim], facts: Facts) -> Option<String> {
    let pod_cache = facts.pod_view.cache().filter(|_| rollout.left_bad_nodes())?;
    let nodes = leftovers.iter().filter_map(|claim| pod_cache.node(claim)).filter(|it| it.is_ready());
    let pods = nodes.flat_map(|node| pod_cache.pods_on(&node.name).map(move |health| (health, &node.name)));
    let failing = pods.filter(|(health, _)| health.state(facts.clock()).0 == HealthState::Failing);
    let troubles: Vec<_> = failing.filter_map(|(health, node)| Some((health.trouble.clone()?, node))).collect();
    let (first, node) = troubles.iter().min_by_key(|(trouble, _)| (trouble.budget.is_none(), &trouble.name))?;
    let (workload, pods) = (first.workload.as_deref()?, text::count(troubles.len(), "pod"));
    Some(first.told(
        node,
        &format!("{workload} still fails on nodes of the change that was taken back, with {pods} failing there"),
    ))
}
