//! What has been read of a cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use super::Query;
use super::holds::Keeper;
use super::judged::Judged;
use super::objects::{Claim, Event, Pool};
use super::removal::Stuck;
use super::report::NotRead;
use crate::NAME;
use crate::api::{DesiredNodeClass, Outcome, PastChange, RolloutSpec, Status, WaveStatus};
use crate::health::eviction::PodBlock;
use crate::health::{Node, PodView};
use crate::karpenter::{Class, NodeClaim, Release, Usage};
use crate::meta::LastWrite;
use crate::rollout::{Assessment, Facts, Fleet, Rollout, see_status};
use crate::spec::redact;

/// Karpenter repeats an Event while its cause lasts, and its client lets one through every five minutes.
const EVENTS_LAST: SignedDuration = SignedDuration::from_mins(8);

/// The cluster at one moment.
#[derive(Default)]
pub struct Inventory {
    pub cluster: String,
    pub now: Timestamp,
    pub class_version: String,
    pub kubernetes_minor: Option<u32>,
    pub classes: BTreeMap<String, Class>,
    pub pools: BTreeMap<String, Pool>,
    /// Oldest first. `drift` includes what Karpenter is certain to find: see [`Claim::foreseen_drift`].
    pub claims: Vec<Claim>,
    pub desired: BTreeMap<String, DesiredNodeClass>,
    /// None if they could not be listed.
    pub rollouts: Option<Vec<Arc<Rollout>>>,
    /// The operator's. None if they were not read.
    pub leases: Option<Vec<Lease>>,
    pub workloads: Rc<Workloads>,
    pub not_read: Vec<NotRead>,
}

/// What runs on the nodes, and what may hold up those that are drifted.
pub struct Workloads {
    pub pod_view: PodView,
    /// By node. The pods themselves are not kept.
    pub pod_blocks: HashMap<String, BTreeSet<PodBlock>>,
    pub events: Vec<Event>,
    pub not_read: Vec<NotRead>,
}

/// Of a cluster with no node, where there is nothing to read.
impl Default for Workloads {
    fn default() -> Self {
        let (pod_cache, pod_blocks, events, not_read) = Default::default();
        Self { pod_view: PodView::Read(pod_cache), pod_blocks, events, not_read }
    }
}

impl Workloads {
    pub fn node(&self, claim: &NodeClaim) -> Option<&Node> {
        self.pod_view.node(claim)
    }

    /// The Events with this reason that are still news.
    pub fn recent<'a>(&'a self, reason: &'a str, now: Timestamp) -> impl Iterator<Item = &'a Event> {
        let is_recent = move |time| now.duration_since(time) < EVENTS_LAST;
        self.events.iter().filter(move |event| event.reason == reason && event.last_timestamp.is_some_and(is_recent))
    }
}

impl Inventory {
    pub fn new(
        classes: Vec<Class>,
        pools: Vec<Pool>,
        mut claims: Vec<Claim>,
        desired: Vec<DesiredNodeClass>,
        now: Timestamp,
    ) -> Self {
        let classes: BTreeMap<_, _> = classes.into_iter().map(|class| (class.name.clone(), class)).collect();
        let pools: BTreeMap<_, _> = pools.into_iter().map(|pool| (pool.name.clone(), pool)).collect();
        let desired = desired.into_iter().map(|desired| (desired.name().to_owned(), desired)).collect();
        claims.sort_by_key(|claim| claim.created);
        for claim in &mut claims {
            let class = claim.class.as_ref().and_then(|name| classes.get(name));
            claim.base.drift = claim.foreseen_drift(class, claim.pool.as_ref().and_then(|name| pools.get(name)));
        }
        Self { now, rollouts: Some(Vec::new()), classes, pools, claims, desired, ..Self::default() }
    }

    /// Differs after any change of a spec that the query is about.
    pub fn generations(&self, query: &Query) -> Vec<i64> {
        let pools = self.pools.values().filter(|pool| pool.class.as_ref().is_some_and(|name| query.includes(name)));
        let classes = self.classes.values().map(|class| (&class.name, class.generation));
        let desired =
            self.desired.iter().map(|(name, desired)| (name, desired.metadata.generation.unwrap_or_default()));
        let own = classes.chain(desired).filter(|(name, _)| query.includes(name)).map(|(_, generation)| generation);
        own.chain(pools.map(|pool| pool.more.metadata.generation)).collect()
    }
}

/// One class in an inventory. A name that NodePools, NodeClaims or a DesiredNodeClass use may have no class.
pub struct ClassView<'a> {
    pub name: &'a str,
    pub class: Option<&'a Class>,
    pub desired: Option<&'a DesiredNodeClass>,
    pub claims: Vec<&'a Claim>,
    /// Those that use it now, and those that still have NodeClaims from when they did.
    pub pools: Vec<&'a Pool>,
    /// As the operator would have it.
    pub usage: Usage,
    /// The reasons of checks that are passed over.
    pub allow: String,
    pub join_timeout: SignedDuration,
    pub judged: Judged,
    pub stuck: Stuck,
    pub inventory: &'a Inventory,
}

impl<'a> ClassView<'a> {
    /// One of Karpenter's messages, fit to show. After an abort it may still quote the template's `userData`.
    pub fn scrub(&self, message: &str) -> String {
        let declared = self.desired.map(|desired| &desired.spec.template.spec);
        redact::message(message, &Vec::from_iter(self.class.map(|class| &class.spec).into_iter().chain(declared)))
    }

    /// Returns one of the operator's messages without its advice to run `status`.
    pub fn relay(&self, message: &str) -> String {
        message.replace(&see_status(self.name), "")
    }

    pub fn new(name: &'a str, inventory: &'a Inventory, query: &Query) -> Self {
        let claims: Vec<_> = inventory.claims.iter().filter(|claim| claim.class.as_deref() == Some(name)).collect();
        let uses_it = |pool: &&Pool| {
            pool.class.as_deref() == Some(name) || claims.iter().any(|claim| claim.pool.as_ref() == Some(&pool.name))
        };
        let pools: Vec<_> = inventory.pools.values().filter(uses_it).collect();
        let (class, desired) = (inventory.classes.get(name), inventory.desired.get(name));

        let declared = desired.map(|desired| desired.spec.rollout.join_timeout());
        let join_timeout = query.join_timeout.or(declared).unwrap_or_else(|| RolloutSpec::default().join_timeout());
        let own_pools = pools.iter().filter(|pool| pool.class.as_deref() == Some(name));
        let usage = Usage {
            claims: Some(claims.iter().map(|claim| Arc::new(claim.base.clone())).collect()),
            pools: own_pools.map(|pool| Arc::new(pool.base.clone())).collect(),
        };
        let release = Release::of(class, &inventory.class_version);
        let pod_view = &inventory.workloads.pod_view;
        let allow = super::allow(class, desired);
        let facts = Facts { pod_view, allow: &allow, ..Facts::of(class, &usage, release, join_timeout, inventory.now) };
        let judged = Judged::new(name, desired, inventory.rollouts.as_deref(), facts);
        let stuck = Stuck::find(judged.fleet(facts), &judged.assessment, &inventory.workloads);
        Self { name, class, desired, claims, pools, usage, allow, join_timeout, judged, stuck, inventory }
    }

    pub fn facts(&self) -> Facts<'_> {
        let (inventory, release) = (self.inventory, Release::of(self.class, &self.inventory.class_version));
        let facts = Facts::of(self.class, &self.usage, release, self.join_timeout, inventory.now);
        Facts { pod_view: &inventory.workloads.pod_view, allow: &self.allow, ..facts }
    }

    pub fn fleet(&self) -> Fleet<'_> {
        self.judged.fleet(self.facts())
    }

    pub fn assessment(&self) -> &Assessment {
        &self.judged.assessment
    }

    pub fn status(&self) -> Option<&'a Status> {
        self.desired?.status.as_ref()
    }

    pub fn waves(&self) -> Option<&'a WaveStatus> {
        self.status()?.rollout.as_ref()
    }

    pub fn keeper(&self) -> Keeper<'a> {
        Keeper::new(self.desired, self.inventory.not_read.iter().all(|it| it.resource != "desirednodeclasses"))
    }

    pub fn drifted(&self) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().copied().filter(|claim| claim.drift.is_some())
    }

    /// The DesiredNodeClass's changes, the latest first.
    pub fn history(&self) -> &'a [PastChange] {
        self.status().map_or(&[], |status| &status.history)
    }

    /// The class's latest change as managedFields tells it, unless the history tells it better. A write of the
    /// operator's that is not in the history was a repair.
    pub fn unrecorded_change(&self) -> Option<LastWrite> {
        let write = self.class?.last_change()?;
        self.history().first().is_none_or(|last| write.manager != NAME && write.time > last.time.0).then_some(write)
    }

    /// When the class's spec last changed. None if it never has, or nothing says.
    pub fn changed(&self) -> Option<Timestamp> {
        // The rollback of an aborted change has no entry of its own, and so no time but that of the write.
        let recorded = self.history().first().filter(|last| last.outcome != Outcome::Aborted);
        match recorded.filter(|_| self.unrecorded_change().is_none()) {
            Some(last) => Some(last.time.0),
            None => self.class?.last_change().map(|write| write.time),
        }
    }
}
