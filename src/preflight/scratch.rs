//! The objects of a pre-flight or a lookup, and which of them must be created or deleted now.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::Resource;
use serde_json::{Value, json};

use super::{Lookup, Phase, Preflight};
use crate::api::{DesiredNodeClass, PREFLIGHT_LABEL};
use crate::class::Snapshot;
use crate::karpenter::{Class, GROUP, KIND, NodeClaim, Stage, scratch};
use crate::spec;
use crate::time::later;

/// Load balancer controllers register even a cordoned or tainted node as a target, unless it has this label. Karpenter
/// copies it from the NodeClaim in its first write to the Node, which also lifts the taint `karpenter.sh/unregistered`.
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const KARPENTERS_FINALIZER: &str = "karpenter.k8s.aws/termination";
/// Karpenter lets a class with no NodeClaim go within this time, if it can.
const FINALIZING: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum ScratchRequest {
    CreateClass(Value),
    /// The class of a [`Lookup`].
    CreateLookup(Value),
    /// The watch class of an AMI family, which belongs to no pre-flight.
    CreateWatch(Value),
    /// Create this NodeClaim, unless one of any pre-flight has yet to launch, or the operator lacks a right.
    LaunchClaim(Value),
    Inspect(Inspection),
    /// A merge patch for the scratch node of this name.
    PatchNode(String, Value),
    DeleteClaim(String),
    DeleteClass(String),
    /// A merge patch that takes Karpenter's finalizer off the scratch class of this name.
    FinalizeClass(String, Value),
}

/// What no watch shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Inspection {
    /// This Node and its DaemonSet pods, and the same of a real node of its kind.
    Node { name: String, peer: Option<String> },
    /// Whether the operator has the rights of a pre-flight, and whether it may cordon a Node.
    Rights,
}

impl ScratchRequest {
    pub fn is_cleanup(&self) -> bool {
        matches!(self, Self::DeleteClaim(_) | Self::DeleteClass(_) | Self::FinalizeClass(..))
    }

    /// Whether it deletes a NodeClaim that is not known to have launched.
    pub fn frees_karpenter(&self, seen: &Snapshot) -> bool {
        let Self::DeleteClaim(name) = self else { return false };
        seen.scratch.claims.iter().all(|claim| claim.name != *name || claim.stage == Stage::Pending)
    }
}

/// What is to be done, the most urgent first. `spec` is the one that is being tried, once the gate has given it.
pub fn requests(
    preflight: Option<&Preflight>,
    spec: Option<&Value>,
    lookups: &[Lookup],
    seen: &Snapshot,
) -> Vec<ScratchRequest> {
    let running = preflight.filter(|it| it.is_running());
    let (mut kept, missing): (Vec<_>, Vec<_>) = lookups.iter().flat_map(|lookup| lookup.classes(seen)).unzip();
    kept.extend(running.into_iter().flat_map(|it| [it.class_name(seen), it.control_name(seen)]));
    let claim = running.and_then(|it| it.claim_name(seen));
    let claims = seen.scratch.claims.iter().filter(|it| it.deleted_at.is_none() && Some(&it.name) != claim.as_ref());
    let classes = seen.scratch.classes.iter().filter(|it| it.deleted_at.is_none() && !kept.contains(&it.name));
    let mut requests: Vec<_> = claims.map(|claim| ScratchRequest::DeleteClaim(claim.name.clone())).collect();
    requests.extend(classes.map(|class| ScratchRequest::DeleteClass(class.name.clone())));
    requests.extend(missing.into_iter().flatten());
    requests.extend(preflight.and_then(|preflight| preflight.scratch_request(spec, seen)));
    requests.extend(terminating(seen).filter(|(_, due)| *due <= seen.now).map(|(class, _)| finalize(class)));
    requests
}

/// Returns the scratch classes whose finalizer has nothing to clean up, each with the time from which it is removed.
///
/// From v1.7 Karpenter deletes no class without `iam:ListInstanceProfiles`, and every lookup would then leave one behind.
/// A class with no `role` has no instance profile of its own.
pub fn terminating(seen: &Snapshot) -> impl Iterator<Item = (&Class, Timestamp)> {
    let has_no_claims = seen.usage.claims.is_some() && seen.scratch.claims.is_empty();
    let classes = seen.scratch.classes.iter().filter(move |class| {
        has_no_claims
            && class.spec.get("role").is_none()
            && class.finalizers.iter().any(|it| it == KARPENTERS_FINALIZER)
    });
    classes.filter_map(|class| Some((&**class, later(class.deleted_at?, FINALIZING))))
}

fn finalize(class: &Class) -> ScratchRequest {
    let others: Vec<_> = class.finalizers.iter().filter(|it| *it != KARPENTERS_FINALIZER).collect();
    let patch = json!({"metadata": {"resourceVersion": class.resource_version, "finalizers": others}});
    ScratchRequest::FinalizeClass(class.name.clone(), patch)
}

impl Preflight {
    fn scratch_request(&self, spec: Option<&Value>, seen: &Snapshot) -> Option<ScratchRequest> {
        let create = |name: String, spec| Some(ScratchRequest::CreateClass(class_object(&name, spec, seen)));
        match &self.phase {
            Phase::Resolving { .. } if self.class(seen).is_none() => create(self.class_name(seen), spec?),
            Phase::Comparing { .. } if self.control(seen).is_none() => {
                create(self.control_name(seen), &seen.class()?.spec)
            }
            // A NodeClaim that cannot be watched could not be deleted at its first launch error. So none is created
            // then, and one that may still be launching goes.
            Phase::Queued { .. } if seen.usage.claims.is_none() => None,
            Phase::Joining { .. } if seen.usage.claims.is_none() => {
                self.claim_name(seen).map(ScratchRequest::DeleteClaim)
            }
            Phase::Queued { .. } if self.isolation.is_none() => Some(ScratchRequest::Inspect(Inspection::Rights)),
            Phase::Queued { .. } => self.claim_object(seen).map(ScratchRequest::LaunchClaim),
            Phase::Forbidden { until, .. } => {
                (*until <= seen.now).then_some(ScratchRequest::Inspect(Inspection::Rights))
            }
            _ => {
                let name = self.node(seen)?.into();
                let peer = self.peers(seen).first().and_then(|peers| peers.node().map(String::from));
                Some(ScratchRequest::Inspect(Inspection::Node { name, peer }))
            }
        }
    }

    pub(super) fn class_name(&self, seen: &Snapshot) -> String {
        scratch::name(seen.desired.name(), &self.id())
    }

    /// That of the copy of the current spec.
    fn control_name(&self, seen: &Snapshot) -> String {
        scratch::name(seen.desired.name(), &spec::digest(json!([self.id(), "control"])))
    }

    fn claim_name(&self, seen: &Snapshot) -> Option<String> {
        let node = self.scratch_node()?;
        let parts = match &node.kind {
            Some(kind) => json!([self.id(), kind, self.retries]),
            // It was launched by a release that knew only of AMIs.
            None => json!([self.id(), node.ami]),
        };
        Some(scratch::name(seen.desired.name(), &spec::digest(parts)))
    }

    pub(super) fn class<'a>(&self, seen: &'a Snapshot) -> Option<&'a Class> {
        class_named(&self.class_name(seen), seen)
    }

    pub(super) fn control<'a>(&self, seen: &'a Snapshot) -> Option<&'a Class> {
        class_named(&self.control_name(seen), seen)
    }

    pub(super) fn live_class<'a>(&self, seen: &'a Snapshot) -> Option<&'a Class> {
        self.class(seen).filter(|class| class.deleted_at.is_none())
    }

    pub(super) fn claim<'a>(&self, seen: &'a Snapshot) -> Option<&'a NodeClaim> {
        let name = self.claim_name(seen)?;
        seen.scratch.claims.iter().map(Arc::as_ref).find(|claim| claim.name == name)
    }

    fn claim_object(&self, seen: &Snapshot) -> Option<Value> {
        let rollout = &seen.desired.spec.rollout;
        // Karpenter removes it by itself, should the operator never come back.
        let lifetime = 2 * rollout.join_timeout().as_secs() + rollout.preflight.soak().as_secs() + 300;
        let ours = json!({
            "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata(&self.claim_name(seen)?, seen),
            "spec": {
                "nodeClassRef": {"group": GROUP, "kind": KIND, "name": self.class_name(seen)},
                "expireAfter": format!("{lifetime}s"),
            },
        });
        let mut claim = self.peers(seen).first()?.claim();
        json_patch::merge(&mut claim, &ours);
        json_patch::merge(&mut claim, &json!({"metadata": {"labels": {NO_LOAD_BALANCERS: "true"}}}));
        Some(spec::normalize(claim))
    }
}

pub(super) fn class_named<'a>(name: &str, seen: &'a Snapshot) -> Option<&'a Class> {
    seen.scratch.classes.iter().map(Arc::as_ref).find(|class| class.name == name)
}

pub(super) fn class_object(name: &str, spec: &Value, seen: &Snapshot) -> Value {
    json!({"apiVersion": seen.api_version(), "kind": KIND, "metadata": metadata(name, seen), "spec": spec})
}

/// With the owner, the garbage collector removes what the operator is not there to.
fn metadata(name: &str, seen: &Snapshot) -> Value {
    let owner = json!({
        "apiVersion": DesiredNodeClass::api_version(&()), "kind": DesiredNodeClass::kind(&()),
        "name": seen.desired.name(), "uid": seen.desired.uid(),
    });
    json!({"name": name, "labels": {PREFLIGHT_LABEL: scratch::label(seen.desired.name())}, "ownerReferences": [owner]})
}
