//! Which nodes to boot, and how each is made like the real ones that it stands for.
//!
//! Nodes are of one kind if they get the same AMI, have the same maker of GPU and the same tenancy, and their NodePools
//! ask the same of them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Isolation, Phase, Preflight, ScratchNode};
use crate::api::PREFLIGHT_LABEL;
use crate::checks::fit::{self, Offer};
use crate::class::Snapshot;
use crate::karpenter::label::{self, ACCELERATORS, ARCH, CAPACITY_TYPE, GPU_MAKER, INSTANCE_TYPE, TENANCY};
use crate::karpenter::machine::Machine;
use crate::karpenter::requirement::{self, Requirement, current_key};
use crate::karpenter::resolved::{Ami, Resolved};
use crate::karpenter::{NodeClaim, NodePool, Stage, Taint};
use crate::time::later;
use crate::{spec, text};

pub(super) const QUEUE_LIMIT: SignedDuration = SignedDuration::from_mins(10);

/// The nodes of one kind in one NodePool.
pub(super) struct Peers<'a> {
    pool: &'a NodePool,
    ami: &'a Ami,
    /// Those that the NodePool would launch again. There are none just after an edit of its requirements.
    claims: Vec<&'a NodeClaim>,
    /// That of the `claims`, if there are any.
    hardware: Option<Hardware<'a>>,
    isolation: Isolation,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Hardware<'a> {
    gpu_maker: Option<&'a str>,
    has_accelerator: bool,
    is_dedicated: bool,
}

impl Preflight {
    /// One node at a time, for each kind that the class has.
    pub(super) fn next_node(&mut self, seen: &Snapshot) -> Phase {
        // Karpenter would delete a NodeClaim of a missing class, which would pass for a lack of capacity.
        let Some(class) = self.live_class(seen) else { return Phase::Resolving { since: seen.now } };
        let all = match self.all_peers(&Offer::of(class), seen) {
            Ok(all) => all,
            Err(why) => return Phase::Failed { why },
        };
        if let Some(peers) = all.iter().find(|peers| !self.tried.contains(&peers.kind())) {
            let (ami, pool) = (peers.ami.id.clone(), Some(peers.pool.name.clone()));
            let node = ScratchNode { ami, pool, kind: Some(peers.kind()), ..ScratchNode::default() };
            return Phase::Queued { node, since: Some(seen.now) };
        }
        let idle = seen.usage.pools.iter().filter(|pool| all.iter().all(|peers| peers.pool.name != pool.name));
        let idle = text::list(idle.map(|pool| &pool.name));
        if !idle.is_empty() && !self.booted.is_empty() {
            self.untried.insert(format!("NodePool {idle}, which has no node or can launch none"));
        }
        self.pass()
    }

    pub(super) fn follow_queue(
        &mut self,
        node: ScratchNode,
        since: Option<Timestamp>,
        seen: &Snapshot,
    ) -> Option<Phase> {
        if let Some(claim) = self.claim(seen) {
            return Some(Phase::Joining { node, since: claim.created });
        }
        if self.peers(seen).is_empty() {
            return Some(self.next_node(seen));
        }
        let is_late = since.is_some_and(|since| seen.now >= later(since, QUEUE_LIMIT));
        is_late.then(|| self.inconclusive("The scratch NodeClaim could not be created in time.".into(), seen.now))
    }

    /// Those that the scratch node stands for. It takes after the first.
    pub(super) fn peers<'a>(&'a self, seen: &'a Snapshot) -> Vec<Peers<'a>> {
        let kind = self.scratch_node().and_then(|node| node.kind.as_ref());
        let all = self.live_class(seen).and_then(|class| self.all_peers(&Offer::of(class), seen).ok());
        all.into_iter().flatten().filter(|peers| Some(&peers.kind()) == kind).collect()
    }

    /// Fails if the new spec leaves some node with no successor. With no node to try, the change that stops every launch
    /// would be the one to pass at once.
    fn all_peers<'a>(&'a self, offer: &Offer, seen: &'a Snapshot) -> Result<Vec<Peers<'a>>, String> {
        let Some(resolved) = self.resolved.as_deref() else { return Ok(Vec::new()) };
        let (mut all, isolation) = (BTreeMap::new(), self.isolation.unwrap_or(Isolation::Taint));
        let current = seen.class().map(Offer::of).unwrap_or_default();
        for pool in &seen.usage.pools {
            // Until a NodeClaim has launched, nothing shows which AMI it needs.
            let is_running = |claim: &&NodeClaim| claim.stage != Stage::Pending && claim.deleted_at.is_none();
            let running = seen.usage.claims_of(pool).filter(is_running);
            let obstacle = |offer| fit::obstacle(pool, offer, &seen.usage, seen.allow());
            match obstacle(offer) {
                None => {}
                Some(misfit) if running.clone().next().is_some() && obstacle(&current).is_none() => {
                    return Err(misfit.message());
                }
                Some(_) => continue,
            }
            let wanted = pool.wants();
            for claim in running {
                let type_ = claim.label(INSTANCE_TYPE);
                let is_typical = claim.drift.as_deref() != Some("RequirementsDrifted")
                    && type_.is_none_or(|name| Machine::is_allowed(name, &wanted));
                let ami = if is_typical { resolved.ami_for(claim) } else { successors_ami(claim, pool, resolved) };
                let type_ = type_.unwrap_or("of unknown type");
                let ami =
                    ami.ok_or_else(|| format!("No AMI of the new spec suits a node like {} ({type_}).", claim.name))?;
                let hardware = is_typical.then(|| Hardware::of(claim));
                let peers = all.entry((&ami.id, &pool.name, hardware));
                let peers = peers.or_insert_with(|| Peers { pool, ami, claims: Vec::new(), hardware, isolation });
                peers.claims.extend(is_typical.then_some(claim));
            }
        }
        Ok(all.into_values().collect())
    }
}

/// For a node that its NodePool no longer allows: an AMI that its replacement could get.
fn successors_ami<'a>(claim: &NodeClaim, pool: &NodePool, resolved: &'a Resolved) -> Option<&'a Ami> {
    let mut machines = Machine::all_for(&pool.wants());
    machines.sort_by_key(|machine| Some(machine.arch) != claim.label(ARCH));
    machines.iter().find_map(|machine| resolved.amis.iter().find(|ami| ami.suits(machine)))
}

impl<'a> Hardware<'a> {
    fn of(claim: &'a NodeClaim) -> Self {
        Self {
            gpu_maker: claim.label(GPU_MAKER),
            has_accelerator: claim.label(ACCELERATORS).is_some(),
            is_dedicated: claim.label(TENANCY) == Some("dedicated"),
        }
    }
}

impl Peers<'_> {
    fn kind(&self) -> String {
        spec::digest(json!([self.ami.id, self.hardware, self.template()]))
    }

    /// The parts of a NodeClaim that make it like them.
    pub(super) fn claim(&self) -> Value {
        let mut requirements = self.requirements();
        // The cheapest type that a NodePool allows may be too small for its DaemonSets. But a reservation has only one
        // type, and after an edit of the NodePool those of its nodes may be ruled out.
        let current = self.claims.iter().filter(|claim| !claim.is_drifted_by_pool());
        let types: BTreeSet<_> = current.filter_map(|claim| claim.label(INSTANCE_TYPE)).collect();
        let maker = self.hardware.and_then(|it| it.gpu_maker);
        requirements.extend(match types.is_empty() || self.pool.needs_reservation() {
            true => maker.map(|maker| Requirement::one_of(GPU_MAKER, [maker])),
            false => Some(Requirement::one_of(INSTANCE_TYPE, types)),
        });
        // Karpenter waits for a device to be registered only if the NodeClaim asks for it.
        let devices = self.devices().iter().filter(|_| self.isolation == Isolation::Cordon);
        let requests: BTreeMap<_, _> = devices.map(|device| (device, "1")).collect();
        let resources = (!requests.is_empty()).then(|| json!({"requests": requests}));
        let mut claim = self.template();
        json_patch::merge(&mut claim, &json!({"spec": {"requirements": requirements, "resources": resources}}));
        claim
    }

    /// What comes from the NodePool. Under a taint that stays, nothing could run that lifts a startup taint.
    fn template(&self) -> Value {
        let pool = self.pool;
        let ours = Taint { key: PREFLIGHT_LABEL.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let (labels, taints, startup_taints) = match self.isolation {
            Isolation::Cordon => (self.labels(), pool.taints.as_slice(), pool.startup_taints.as_slice()),
            Isolation::Taint => Default::default(),
        };
        let annotations = pool.old_kubelet.as_ref().map(|it| json!({NodePool::OLD_KUBELET: it}));
        json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "requirements": self.requirements(),
                "taints": taints.iter().chain([&ours]).collect::<Vec<_>>(),
                "startupTaints": (!startup_taints.is_empty()).then_some(startup_taints),
                // With a shorter one, a pod that had got there all the same would be killed whatever protects it.
                "terminationGracePeriod": pool.termination_grace_period,
            },
        })
    }

    fn requirements(&self) -> Vec<Requirement> {
        let of_pool = self.pool.all_requirements().filter(|it| label::is_well_known(current_key(&it.key)));
        let mut all: Vec<_> = self.ami.requirements.iter().chain(of_pool).cloned().collect();
        // An interruption would leave the try inconclusive.
        if requirement::admits(&self.pool.wants(), CAPACITY_TYPE, Some("on-demand")) {
            all.push(Requirement { operator: "NotIn".into(), ..Requirement::one_of(CAPACITY_TYPE, ["spot"]) });
        }
        let is_dedicated = self.hardware.is_some_and(|it| it.is_dedicated);
        all.extend(is_dedicated.then(|| Requirement::one_of(TENANCY, ["dedicated"])));
        all
    }

    /// Those of the template, and one value for each requirement on a label of the NodePool's own.
    fn labels(&self) -> BTreeMap<&str, &str> {
        let own = self.pool.wants().into_iter().filter(|(key, _)| !label::is_well_known(key));
        own.filter_map(|(key, wanted)| Some((key, *wanted.listed()?.first()?))).collect()
    }

    /// The most that any of them has waited for.
    fn devices(&self) -> &[Box<str>] {
        self.claims.iter().map(|claim| &*claim.devices).max_by_key(|devices| devices.len()).unwrap_or_default()
    }

    /// One whose DaemonSets show which ought to run.
    pub(super) fn node(&self) -> Option<&str> {
        self.claims.iter().filter(|claim| claim.stage == Stage::Initialized).find_map(|claim| claim.node.as_deref())
    }

    /// What the scratch node lacks, for want of the right to cordon it.
    pub(super) fn left_out(&self) -> Option<String> {
        let pool = self.pool;
        let parts = [("labels", self.labels().len()), ("taints", pool.taints.len() + pool.startup_taints.len())];
        let parts =
            parts.iter().filter(|(_, count)| *count > 0).map(|(name, _)| *name).collect::<Vec<_>>().join(" and ");
        (self.isolation == Isolation::Taint && !parts.is_empty())
            .then(|| format!("the {parts} of NodePool {}", pool.name))
    }
}
