//! The objects of a pre-flight, and which of them must be created or deleted now.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::Resource;
use serde_json::{Value, json};

use super::claim::running_nodes;
use super::{Phase, Preflight};
use crate::api::{DesiredNodeClass, PREFLIGHT_LABEL};
use crate::decide::Snapshot;
use crate::karpenter::label::{ACCELERATORS, GPU_MAKER, INSTANCE_TYPE};
use crate::karpenter::requirement::Requirement;
use crate::karpenter::{Class, GROUP, KIND, NodeClaim, NodePool, SCRATCH_INFIX, Stage};
use crate::spec;

#[derive(Clone, Debug, PartialEq)]
pub enum ScratchRequest {
    CreateClass(Value),
    /// Create this NodeClaim, unless one of any pre-flight has yet to launch, or the operator lacks a right.
    LaunchClaim(Value),
    Inspect(Inspection),
    DeleteClaim(String),
    DeleteClass(String),
}

/// What no watch shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Inspection {
    /// This Node and its DaemonSet pods.
    Node(String),
    /// Whether the operator has the rights that it lacked.
    Rights,
}

impl ScratchRequest {
    pub(in crate::decide) fn is_cleanup(&self) -> bool {
        matches!(self, Self::DeleteClaim(_) | Self::DeleteClass(_))
    }

    /// Whether it deletes a NodeClaim that is not known to have launched.
    pub(in crate::decide) fn frees_karpenter(&self, seen: &Snapshot) -> bool {
        let Self::DeleteClaim(name) = self else { return false };
        seen.scratch.claims.iter().all(|claim| claim.name != *name || claim.stage == Stage::Pending)
    }
}

/// What is to be done, the most urgent first. `spec` is the one that is being tried, once the gate has given it.
pub fn requests(preflight: Option<&Preflight>, spec: Option<&Value>, seen: &Snapshot) -> Vec<ScratchRequest> {
    let running = preflight.filter(|it| it.is_running());
    let (class, claim) = (running.map(|it| it.class_name(seen)), running.and_then(|it| it.claim_name(seen)));
    let claims = seen.scratch.claims.iter().filter(|it| it.deleted_at.is_none() && Some(&it.name) != claim.as_ref());
    let classes = seen.scratch.classes.iter().filter(|it| it.deleted_at.is_none() && Some(&it.name) != class.as_ref());
    let mut requests: Vec<_> = claims.map(|claim| ScratchRequest::DeleteClaim(claim.name.clone())).collect();
    requests.extend(classes.map(|class| ScratchRequest::DeleteClass(class.name.clone())));
    requests.extend(preflight.and_then(|preflight| preflight.scratch_request(spec, seen)));
    requests
}

impl Preflight {
    fn scratch_request(&self, spec: Option<&Value>, seen: &Snapshot) -> Option<ScratchRequest> {
        match &self.phase {
            Phase::Resolving { .. } if self.class(seen).is_none() => {
                Some(ScratchRequest::CreateClass(self.class_object(spec?, seen)))
            }
            // A NodeClaim that cannot be watched could not be deleted at its first launch error. So none is created
            // then, and one that may still be launching goes.
            Phase::Queued { ami } if seen.usage.claims.is_some() => {
                self.claim_object(ami, seen).map(ScratchRequest::LaunchClaim)
            }
            Phase::Joining { .. } if seen.usage.claims.is_none() => {
                self.claim_name(seen).map(ScratchRequest::DeleteClaim)
            }
            Phase::Forbidden { until, .. } => {
                (*until <= seen.now).then_some(ScratchRequest::Inspect(Inspection::Rights))
            }
            _ => self.node(seen).map(|node| ScratchRequest::Inspect(Inspection::Node(node.into()))),
        }
    }

    fn is_running(&self) -> bool {
        matches!(
            self.phase,
            Phase::Resolving { .. } | Phase::Queued { .. } | Phase::Joining { .. } | Phase::Soaking { .. }
        )
    }

    pub(super) fn class_name(&self, seen: &Snapshot) -> String {
        name(seen, &self.id())
    }

    fn claim_name(&self, seen: &Snapshot) -> Option<String> {
        let (Phase::Queued { ami } | Phase::Joining { ami, .. } | Phase::Soaking { ami, .. }) = &self.phase else {
            return None;
        };
        Some(name(seen, &spec::digest(json!([self.id(), ami]))))
    }

    fn class<'a>(&self, seen: &'a Snapshot) -> Option<&'a Class> {
        let name = self.class_name(seen);
        seen.scratch.classes.iter().map(Arc::as_ref).find(|class| class.name == name)
    }

    pub(super) fn live_class<'a>(&self, seen: &'a Snapshot) -> Option<&'a Class> {
        self.class(seen).filter(|class| class.deleted_at.is_none())
    }

    pub(super) fn claim<'a>(&self, seen: &'a Snapshot) -> Option<&'a NodeClaim> {
        let name = self.claim_name(seen)?;
        seen.scratch.claims.iter().map(Arc::as_ref).find(|claim| claim.name == name)
    }

    fn class_object(&self, spec: &Value, seen: &Snapshot) -> Value {
        let metadata = metadata(&self.class_name(seen), seen);
        json!({"apiVersion": seen.api_version(), "kind": KIND, "metadata": metadata, "spec": spec})
    }

    /// A node like those that will get this AMI, which no pod but a DaemonSet's will land on.
    fn claim_object(&self, ami: &str, seen: &Snapshot) -> Option<Value> {
        let resolved = self.resolved.as_ref()?;
        let peers = running_nodes(seen).filter(|claim| resolved.ami_for(claim).is_some_and(|it| it.id == ami));
        // One AMI may be listed for several kinds of instance, and one kind is enough.
        let model = peers.clone().next();
        let variant = model.and_then(|it| resolved.ami_for(it)).or(resolved.amis.iter().find(|it| it.id == ami))?;
        let peers =
            peers.filter(|peer| resolved.ami_for(peer) == Some(variant) && device(peer) == model.and_then(device));
        let types: BTreeSet<_> = peers.filter_map(|claim| claim.label(INSTANCE_TYPE)).collect();

        let mut requirements = variant.requirements.clone();
        requirements.push(Requirement::one_of("karpenter.sh/capacity-type", ["on-demand"]));
        requirements.extend((!types.is_empty()).then(|| Requirement::one_of(INSTANCE_TYPE, types)));
        let rollout = &seen.desired.spec.rollout;
        // Karpenter removes it by itself, should the operator never come back.
        let lifetime = rollout.join_timeout().as_secs() + rollout.preflight.soak().as_secs() + 300;
        let pool = seen.usage.pools.iter().find(|pool| model.is_some_and(|it| it.pool.as_ref() == Some(&pool.name)));
        let mut metadata = metadata(&self.claim_name(seen)?, seen);
        let old_kubelet = pool.and_then(|pool| pool.old_kubelet.as_ref());
        json_patch::merge(
            &mut metadata,
            &json!({"annotations": old_kubelet.map(|it| json!({NodePool::OLD_KUBELET: it}))}),
        );
        Some(spec::normalize(json!({
            "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata,
            "spec": {
                "nodeClassRef": {"group": GROUP, "kind": KIND, "name": self.class_name(seen)},
                "requirements": requirements,
                // Karpenter waits for a device to be registered only if the NodeClaim asks for it.
                "resources": model.and_then(device).map(|device| json!({"requests": {device: "1"}})),
                "taints": [{"key": PREFLIGHT_LABEL, "effect": "NoSchedule"}],
                "expireAfter": format!("{lifetime}s"),
                "terminationGracePeriod": "1m",
            },
        })))
    }
}

fn device(claim: &NodeClaim) -> Option<&'static str> {
    match claim.label(GPU_MAKER) {
        Some("nvidia") => Some("nvidia.com/gpu"),
        Some("amd") => Some("amd.com/gpu"),
        _ => claim.label(ACCELERATORS).map(|_| "aws.amazon.com/neuron"),
    }
}

/// At most 63 characters, since Karpenter makes a label's value of a class's name.
fn name(seen: &Snapshot, id: &str) -> String {
    format!("{}{}{}", prefix(seen.desired.name(), 42), SCRATCH_INFIX, prefix(id, 10))
}

fn prefix(name: &str, length: usize) -> &str {
    name.get(..length).unwrap_or(name).trim_end_matches(['.', '-'])
}

/// With the owner, the garbage collector removes what the operator is not there to.
fn metadata(name: &str, seen: &Snapshot) -> Value {
    let owner = json!({
        "apiVersion": DesiredNodeClass::api_version(&()), "kind": DesiredNodeClass::kind(&()),
        "name": seen.desired.name(), "uid": seen.desired.uid(),
    });
    json!({"name": name, "labels": {PREFLIGHT_LABEL: prefix(seen.desired.name(), 63)}, "ownerReferences": [owner]})
}
