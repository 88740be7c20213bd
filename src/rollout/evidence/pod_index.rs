//! Counts the pods of each workload in the whole cluster, by where they run. A node's conditions count as workloads too.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::api::{Baseline, Group};
use crate::health::{Clock, Health, HealthState, Key, Node, PodCache, Role, Trouble};
use crate::karpenter::label::ARCH;
use crate::karpenter::{NodeClaim, Stage};
use crate::rollout::Fleet;
use crate::time::Alarm;

pub(super) struct PodIndex<'a> {
    pub workloads: HashMap<Key, Pods<'a>>,
    /// The new nodes that have joined, and are not being deleted.
    pub new_nodes: Vec<NewNode<'a>>,
    /// Identifies each architecture that a pod may have run on.
    pub arches: BTreeSet<Key>,
}

pub(super) struct NewNode<'a> {
    pub claim: &'a NodeClaim,
    pub group: Group,
    pub arch: Key,
    /// It runs no pod but those of DaemonSets.
    pub is_empty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    /// A node of this class with the stable spec, or any other node that is older than the rollout.
    Stable,
    /// The new node with this index.
    New(usize),
    /// A node of an earlier rollout that has not succeeded. Replacing it may be what mends its pods.
    Unsettled,
    /// No node, a node that is not ready or is being deleted, or a recent node of another class.
    Elsewhere,
}

/// The pods of one revision of one owner.
#[derive(Default)]
pub(super) struct Pods<'a> {
    pub role: Role,
    /// Set for a node agent's condition, which is healthy wherever this workload, the kubelet, is.
    pub follows: Option<Key>,
    /// One of them is on a node of this class.
    pub is_here: bool,
    pub steady: u32,
    /// How many of the steady ones have flapped lately.
    pub flaky: u32,
    /// How many have been steady for `joinTimeout`, and have not.
    pub settled: u32,
    pub on_stable: OnStable,
    /// The index of the new node of each steady pod that is on one.
    pub steady_on_new: Vec<usize>,
    pub troubled: Vec<Case<'a>>,
}

#[derive(Default)]
pub(super) struct OnStable {
    pub steady: u32,
    pub flaky: u32,
    /// For each architecture that has a pod, the longest time that one has now been steady.
    pub longest: Vec<(Key, SignedDuration)>,
    /// When the latest of them turned steady.
    pub last_recovery: Option<Timestamp>,
    pub quickest_start: Option<SignedDuration>,
}

/// A pod or a node that is not steady.
pub(super) struct Case<'a> {
    pub trouble: &'a Trouble,
    pub state: HealthState,
    pub since: Timestamp,
    /// See [`Health::outlasted_by`].
    pub outlasted_by: SignedDuration,
    pub had_settled: bool,
    pub place: Place,
    /// Empty for a pod that has no node.
    pub node: &'a str,
    /// The NodeClaims on which Karpenter has expected such a pod to fit.
    pub nominations: &'a [Box<str>],
}

/// A node, as far as its pods are concerned.
#[derive(Clone, Copy)]
struct Site<'a> {
    name: &'a str,
    place: Place,
    arch: Key,
    is_own: bool,
    /// Since when its pods have been waiting for another node, or for this one to join.
    stranded_since: Option<Timestamp>,
}

struct Counter<'a, 'b> {
    pod_index: PodIndex<'a>,
    baseline: &'b Baseline,
    clock: Clock,
    alarm: &'b mut Alarm,
}

impl<'a> PodIndex<'a> {
    /// `is_new` says which of the class's nodes are being tried. Other classes' nodes from before `began` are stable, and
    /// without it they are left out.
    pub fn take(
        fleet: Fleet<'a>,
        cache: &'a PodCache,
        is_new: impl Fn(&NodeClaim) -> bool,
        began: Option<Timestamp>,
        baseline: &Baseline,
        alarm: &mut Alarm,
    ) -> Self {
        let arches = ["amd64", "arm64", ""].map(|arch| Key::of_arch(Some(arch))).into();
        let pod_index = Self { workloads: HashMap::new(), new_nodes: Vec::new(), arches };
        let mut counter = Counter { pod_index, baseline, clock: fleet.facts.clock(), alarm };
        let own: Vec<_> = fleet.facts.usage.claims().filter_map(|claim| Some((claim, cache.node(claim)?))).collect();
        let faults: BTreeSet<_> = own.iter().flat_map(|(_, node)| &node.faults).map(|fault| fault.workload).collect();
        let mut arches = HashMap::new();
        for (claim, node) in &own {
            let arch = *arches.entry(claim.label(ARCH)).or_insert_with_key(|arch| Key::of_arch(*arch));
            let place = match is_new(claim) {
                true if claim.stage != Stage::Initialized || claim.is_rebooting || claim.deleted_at.is_some() => {
                    Place::Elsewhere
                }
                true => {
                    let is_empty = cache.pods_on(&node.name).all(|pod| pod.role == Role::PerNode);
                    counter.pod_index.new_nodes.push(NewNode {
                        claim,
                        group: Group::of(claim, fleet.facts.class),
                        arch,
                        is_empty,
                    });
                    Place::New(counter.pod_index.new_nodes.len() - 1)
                }
                false if fleet.is_stable(claim) => Place::Stable,
                false => Place::Unsettled,
            };
            let stranded_since = claim.deleted_at.or((claim.stage != Stage::Initialized).then_some(claim.created));
            let site = Site { name: &node.name, place, arch, is_own: true, stranded_since };
            counter.add_conditions(node, &faults, site);
            counter.add_pods(node, cache, site);
        }
        if let Some(began) = began {
            let own: HashSet<_> = own.iter().map(|(_, node)| &node.name).collect();
            for node in cache.nodes.values().filter(|node| !own.contains(&node.name)) {
                let place = if node.created <= began { Place::Stable } else { Place::Elsewhere };
                let site = Site { name: &node.name, place, arch: node.arch, is_own: false, stranded_since: None };
                counter.add_pods(node, cache, site);
            }
            let nowhere =
                Site { name: "", place: Place::Elsewhere, arch: Key::default(), is_own: false, stranded_since: None };
            for pod in cache.pods.unscheduled().filter(|pod| pod.health.role == Role::Replica) {
                counter.add(&pod.health, nowhere, &pod.nominations);
            }
            cache.pods.uncreated().for_each(|pod| counter.add(pod, nowhere, &[]));
        }
        counter.pod_index
    }
}

impl<'a> Counter<'a, '_> {
    fn add_conditions(&mut self, node: &'a Node, faults: &BTreeSet<Key>, site: Site<'a>) {
        self.add(&node.kubelet, site, &[]);
        for key in faults.iter().filter(|_| node.is_ready()) {
            match node.faults.iter().find(|fault| fault.workload == *key) {
                Some(fault) => self.add(fault, site, &[]),
                None => self.add_steady(*key, &node.kubelet, site),
            }
            self.pod_index.workloads.entry(*key).or_default().follows = Some(node.kubelet.workload);
        }
    }

    /// On a node that is not ready no pod is, so only the node speaks. A DaemonSet says nothing of another class's nodes.
    fn add_pods(&mut self, node: &'a Node, cache: &'a PodCache, mut site: Site<'a>) {
        site.stranded_since = site.stranded_since.or((!node.is_ready()).then_some(node.kubelet.since));
        let counts = |pod: &&Health| pod.role == Role::Replica || (pod.role == Role::PerNode && site.is_own);
        cache.pods_on(&node.name).filter(counts).for_each(|pod| self.add(pod, site, &[]));
    }

    fn pods(&mut self, key: Key, health: &Health, site: Site) -> &mut Pods<'a> {
        let pods = self.pod_index.workloads.entry(key).or_default();
        (pods.role, pods.is_here) = (health.role, pods.is_here || site.is_own);
        pods
    }

    fn add(&mut self, health: &'a Health, site: Site<'a>, nominations: &'a [Box<str>]) {
        let Some(trouble) = health.trouble.as_deref() else { return self.add_steady(health.workload, health, site) };
        let usual_start = self.baseline.workloads.get(&health.workload).map_or(0, |count| count.start_seconds);
        let clock = Clock { usual_start: SignedDuration::from_secs(usual_start.into()), ..self.clock };
        let (timing, since, place) = match (health.state(clock), site.stranded_since) {
            ((HealthState::Steady, _), _) if health.has_ended() => return,
            ((HealthState::Steady, _), _) => return self.add_steady(health.workload, health, site),
            (timing, None) => (timing, health.trouble_since(clock), site.place),
            (_, Some(_)) if health.role == Role::PerNode || health.has_ended() => return,
            (_, Some(since)) if site.place == Place::Unsettled => (clock.awaiting_node(since), since, Place::Unsettled),
            (_, Some(since)) => (clock.awaiting_node(since), since, Place::Elsewhere),
        };
        let (state, next_change) = timing;
        self.alarm.set(next_change);
        let (outlasted_by, had_settled) = (health.outlasted_by(clock), health.had_settled(clock));
        let pods = self.pods(health.workload, health, site);
        pods.troubled.push(Case {
            trouble,
            state,
            since,
            outlasted_by,
            had_settled,
            place,
            node: site.name,
            nominations,
        });
        if place == Place::Stable {
            pods.on_stable.note(site.arch, SignedDuration::ZERO);
        }
    }

    fn add_steady(&mut self, key: Key, health: &Health, site: Site) {
        let clock = self.clock;
        let (is_flaky, lasted) = (health.is_flaky(clock), clock.now.duration_since(health.since));
        let pods = self.pods(key, health, site);
        pods.steady += 1;
        pods.flaky += u32::from(is_flaky);
        pods.settled += u32::from(!is_flaky && lasted >= clock.join_timeout);
        match site.place {
            Place::New(index) if site.stranded_since.is_none() => pods.steady_on_new.push(index),
            Place::Stable => {
                let stable = &mut pods.on_stable;
                stable.steady += 1;
                stable.flaky += u32::from(is_flaky);
                stable.note(site.arch, if is_flaky { SignedDuration::ZERO } else { lasted });
                stable.last_recovery = stable.last_recovery.max(Some(health.since));
                stable.quickest_start = stable.quickest_start.into_iter().chain(health.start_took(clock)).min();
            }
            Place::New(_) | Place::Unsettled | Place::Elsewhere => {}
        }
    }
}

impl OnStable {
    fn note(&mut self, arch: Key, lasted: SignedDuration) {
        match self.longest.iter_mut().find(|(known, _)| *known == arch) {
            Some((_, longest)) => *longest = lasted.max(*longest),
            None => self.longest.push((arch, lasted)),
        }
    }
}

impl<'a> Pods<'a> {
    /// Returns what people call the workload, such as "Deployment shop/cart". Only a troubled pod keeps that name, and a
    /// node's condition has none.
    pub fn name(&self) -> Option<&'a str> {
        self.troubled.first()?.trouble.workload.as_deref()
    }

    pub fn failing_on_new(&self) -> impl Iterator<Item = &Case<'a>> {
        self.troubled.iter().filter(|case| case.state == HealthState::Failing && case.new_node().is_some())
    }

    pub fn is_down_on_stable(&self) -> bool {
        self.down_on_stable().next().is_some()
    }

    /// Returns those on stable nodes with which something has gone wrong.
    pub fn down_on_stable(&self) -> impl Iterator<Item = &Case<'a>> + Clone {
        self.troubled.iter().filter(|case| case.is_down_on_stable())
    }
}

impl Case<'_> {
    pub fn is_down_on_stable(&self) -> bool {
        self.place == Place::Stable && self.state >= HealthState::Unsteady
    }

    /// Returns since when the workload has lacked this pod. A pod that has yet to settle on a new node counts from its
    /// creation, because it may have waited long for that node.
    pub fn missing_since(&self) -> Timestamp {
        let is_node_condition = self.trouble.workload.is_none();
        let is_settling = self.new_node().is_some() && !self.had_settled;
        if is_settling && !is_node_condition { self.since.min(self.trouble.created) } else { self.since }
    }

    pub fn new_node(&self) -> Option<usize> {
        if let Place::New(index) = self.place { Some(index) } else { None }
    }
}

/// Returns how many items there are, as the baseline stores it.
pub(super) fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
