//! What has been read of a cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use jiff::Timestamp;

use super::Request;
use super::objects::{Claim, Class, Desired, Event, Node, Pool, Write};
use super::pods::PodBlock;
use super::report::NotRead;
use crate::NAME;
use crate::api::{Outcome, PastChange};

/// The cluster at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub cluster: String,
    pub now: Timestamp,
    pub class_version: String,
    pub classes: BTreeMap<String, Class>,
    pub pools: BTreeMap<String, Pool>,
    /// Oldest first. `drift` includes what Karpenter is certain to find: see [`Claim::foreseen_drift`].
    pub claims: Vec<Claim>,
    pub desired: BTreeMap<String, Desired>,
    pub workloads: Rc<Workloads>,
    pub not_read: Vec<NotRead>,
}

/// What may hold up drifted nodes. It is read only when there are some.
#[derive(Default)]
pub struct Workloads {
    pub nodes: HashMap<String, Node>,
    /// By node. The pods themselves are not kept.
    pub pod_blocks: HashMap<String, BTreeSet<PodBlock>>,
    pub events: Vec<Event>,
    pub not_read: Vec<NotRead>,
}

impl Snapshot {
    pub fn new(
        classes: Vec<Class>,
        pools: Vec<Pool>,
        mut claims: Vec<Claim>,
        desired: Vec<Desired>,
        now: Timestamp,
    ) -> Self {
        let classes: BTreeMap<_, _> = classes.into_iter().map(|class| (class.name.clone(), class)).collect();
        let pools: BTreeMap<_, _> = pools.into_iter().map(|pool| (pool.name.clone(), pool)).collect();
        let desired = desired.into_iter().map(|desired| (desired.metadata.name.clone(), desired)).collect();
        claims.sort_by_key(|claim| claim.created);
        for claim in &mut claims {
            let class = claim.class.as_ref().and_then(|name| classes.get(name));
            claim.base.drift = claim.foreseen_drift(class, claim.pool.as_ref().and_then(|name| pools.get(name)));
        }
        Self { now, classes, pools, claims, desired, ..Self::default() }
    }

    /// Differs after any change of a spec that the request is about.
    pub fn generations(&self, request: &Request) -> Vec<i64> {
        let pools = self.pools.values().filter(|pool| pool.class.as_ref().is_some_and(|name| request.includes(name)));
        let own = self.classes.values().map(|class| &class.more.metadata);
        let own = own.chain(self.desired.values().map(|desired| &desired.metadata));
        let all = own.filter(|metadata| request.includes(&metadata.name)).chain(pools.map(|pool| &pool.more.metadata));
        all.map(|metadata| metadata.generation).collect()
    }
}

/// One class in a snapshot. A name that NodePools, NodeClaims or a DesiredNodeClass use may have no class.
pub struct Subject<'a> {
    pub name: &'a str,
    pub class: Option<&'a Class>,
    pub desired: Option<&'a Desired>,
    pub claims: Vec<&'a Claim>,
    /// Those that use it now, and those that still have NodeClaims from when they did.
    pub pools: Vec<&'a Pool>,
    pub snapshot: &'a Snapshot,
}

impl<'a> Subject<'a> {
    pub fn new(name: &'a str, snapshot: &'a Snapshot) -> Self {
        let claims: Vec<_> = snapshot.claims.iter().filter(|claim| claim.class.as_deref() == Some(name)).collect();
        let uses_it = |pool: &&Pool| {
            pool.class.as_deref() == Some(name) || claims.iter().any(|claim| claim.pool.as_ref() == Some(&pool.name))
        };
        let pools = snapshot.pools.values().filter(uses_it).collect();
        Self { name, class: snapshot.classes.get(name), desired: snapshot.desired.get(name), claims, pools, snapshot }
    }

    pub fn drifted(&self) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().copied().filter(|claim| claim.drift.is_some())
    }

    /// The DesiredNodeClass's changes, the latest first.
    pub fn history(&self) -> &'a [PastChange] {
        self.desired.map_or(&[], |desired| &desired.status.history)
    }

    /// The class's latest change as managedFields tells it, unless the history tells it better. A write of the
    /// operator's that is not in the history was a repair.
    pub fn unrecorded_change(&self) -> Option<&'a Write> {
        let write = self.class?.more.metadata.last_change()?;
        self.history().first().is_none_or(|last| write.manager != NAME && write.time > last.time.0).then_some(write)
    }

    /// When the class's spec last changed. None if it never has, or nothing says.
    pub fn changed(&self) -> Option<Timestamp> {
        // The way back from an aborted change has no entry of its own, and so no time but that of the write.
        let recorded = self.history().first().filter(|last| last.outcome != Outcome::Aborted);
        match recorded.filter(|_| self.unrecorded_change().is_none()) {
            Some(last) => Some(last.time.0),
            None => self.class?.more.metadata.last_change().map(|write| write.time),
        }
    }
}
