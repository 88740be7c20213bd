//! Counts the pods of each workload on a set of nodes. A node's own conditions count as two more workloads.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::LISTED;
use crate::api::Group;
use crate::health::{Health, HealthState, Key, PodCache, Trouble};
use crate::karpenter::label::ARCH;
use crate::karpenter::{NodeClaim, Stage};
use crate::rollout::Facts;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub well: u32,
    pub starting: u32,
    pub unwell: u32,
    pub failing: u32,
}

/// One workload on the new nodes of one group.
#[derive(Default)]
pub(super) struct Presence {
    pub tally: Tally,
    /// The first few NodeClaims on which it fails.
    pub failing_on: Vec<String>,
    /// Since when the pod that has been starting for longest has.
    pub starting_since: Option<Timestamp>,
    pub worst: Option<Case>,
    /// When the newest node was launched on which it is not well.
    pub last_launch: Timestamp,
    pub next_change: Option<Timestamp>,
}

/// A pod or a node that is not well.
pub(super) struct Case {
    state: HealthState,
    pub trouble: Trouble,
    pub node: String,
}

pub(super) type Present = BTreeMap<Group, BTreeMap<Key, Presence>>;

impl Tally {
    fn add(&mut self, health: HealthState) {
        *match health {
            HealthState::Well => &mut self.well,
            HealthState::Starting => &mut self.starting,
            HealthState::Unwell => &mut self.unwell,
            HealthState::Failing => &mut self.failing,
        } += 1;
    }

    pub fn down(&self) -> u32 {
        self.unwell + self.failing
    }

    pub fn total(&self) -> u32 {
        self.well + self.starting + self.down()
    }
}

pub(super) fn arch_key(arch: Option<&str>) -> Key {
    Key::of(&[arch.unwrap_or_default()])
}

/// A node's own vitals, and those of its pods. On a node that is not ready no pod is, so only the node speaks.
pub(super) fn members<'a>(claim: &'a NodeClaim, pod_cache: &'a PodCache) -> impl Iterator<Item = Cow<'a, Health>> {
    let node = pod_cache.node(claim).filter(|_| claim.stage == Stage::Initialized);
    let pods = node.filter(|node| node.is_ready()).into_iter().flat_map(|node| pod_cache.pods_on(&node.name));
    node.into_iter().flat_map(|node| &node.health).map(Cow::Borrowed).chain(pods)
}

/// By workload and architecture. On a node that is being drained, only what is still well says anything.
pub(super) fn on_older<'a>(
    claims: impl Iterator<Item = &'a NodeClaim>,
    pod_cache: &PodCache,
    facts: Facts,
) -> HashMap<Key, Tally> {
    let (mut tallies, mut arches, clock) = (HashMap::<_, Tally>::new(), HashMap::new(), facts.clock());
    for claim in claims {
        let arch = *arches.entry(claim.label(ARCH)).or_insert_with_key(|arch| arch_key(*arch));
        for health in members(claim, pod_cache) {
            let state = if health.keeps_crashing(clock.now) { HealthState::Failing } else { health.state(clock).0 };
            if state == HealthState::Well || claim.deleted_at.is_none() {
                tallies.entry(health.workload.and(arch)).or_default().add(state);
            }
        }
    }
    tallies
}

/// A node that is being deleted is left out, so an interruption is no failure.
pub(super) fn on_new(claims: &[&NodeClaim], pod_cache: &PodCache, facts: Facts) -> Present {
    let mut groups = Present::new();
    for claim in claims.iter().filter(|claim| claim.deleted_at.is_none()) {
        let workloads = groups.entry(Group::of(claim, facts.class)).or_default();
        for health in members(claim, pod_cache) {
            workloads.entry(health.workload).or_default().add(&health, claim, facts);
        }
    }
    groups
}

impl Presence {
    fn add(&mut self, health: &Health, claim: &NodeClaim, facts: Facts) {
        let (state, next_change) = health.state(facts.clock());
        self.tally.add(state);
        let Some(trouble) = health.trouble.as_deref().filter(|_| state != HealthState::Well) else { return };
        if state == HealthState::Failing && self.failing_on.len() < LISTED && !self.failing_on.contains(&claim.name) {
            self.failing_on.push(claim.name.clone());
        }
        self.next_change = self.next_change.into_iter().chain(next_change).min();
        let starting = (state == HealthState::Starting).then_some(health.since);
        self.starting_since = self.starting_since.into_iter().chain(starting).min();
        self.last_launch = self.last_launch.max(claim.created);
        // By name among equals, or the message would change with the order of events.
        if self.worst.as_ref().is_none_or(|worst| (state, &worst.trouble.name) > (worst.state, &trouble.name)) {
            self.worst = Some(Case { state, trouble: trouble.clone(), node: claim.node.clone().unwrap_or_default() });
        }
    }
}
