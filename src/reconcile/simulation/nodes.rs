//! The Nodes of a fleet whose operator has the rights: their holds, taints and pods, and a Karpenter that honours holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use serde_json::{Value, json};

use super::fleet::{Boot, Node};
use super::server::{Server, merged, parse};
use crate::NAME;
use crate::class::Error;
use crate::health::eviction::{PodBlock, Shortage};
use crate::health::{self, PodCache, PodSummary, PodView};
use crate::reconcile::Answer;
use crate::rollout::clearing::ClearUp;
use crate::rollout::holds::HoldRequest;

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The Node of a NodeClaim that has joined, with its one pod.
#[derive(Clone)]
pub struct Machine {
    pub annotations: Value,
    pub taints: Vec<Taint>,
    /// A person has applied `do-not-disrupt`.
    pub is_theirs: bool,
    /// At this version the node came, or a person last lifted their hold from it.
    pub free_since: u64,
    /// These are all the versions that the Node and its pod have had, for watches to lag behind.
    versions: Vec<(u64, Arc<health::Node>)>,
    pods: Vec<(u64, Arc<PodSummary>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum PodState {
    Starting,
    Ready,
    Crashing,
}

fn pod(node: &str, state: PodState, since: Timestamp) -> Arc<PodSummary> {
    let is_ready = state == PodState::Ready;
    let (restarts, container) = match state {
        PodState::Starting | PodState::Ready => (0, json!({"running": {}})),
        PodState::Crashing => (5, json!({"waiting": {"reason": "CrashLoopBackOff"}})),
    };
    let ready =
        json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": since});
    parse(&json!({
        "metadata": {
            "namespace": "shop", "name": node, "labels": {"pod-template-hash": "6d4"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web-6d4", "uid": "web"}],
        },
        "spec": {"nodeName": node, "restartPolicy": "Always"},
        "status": {
            "phase": "Running", "startTime": since, "conditions": [ready],
            "containerStatuses": [{"name": "main", "ready": is_ready, "restartCount": restarts, "state": container}],
        },
    }))
}

fn as_seen<T>(versions: &[(u64, Arc<T>)], seen_to: u64) -> &T {
    &versions.iter().rfind(|(version, _)| *version <= seen_to).unwrap().1
}

impl Machine {
    pub fn new(name: &str, server: &Server) -> Self {
        let mut machine = Self {
            annotations: json!({}),
            taints: Vec::new(),
            is_theirs: false,
            free_since: server.version + 1,
            versions: Vec::new(),
            pods: vec![(0, pod(name, PodState::Starting, server.second()))],
        };
        machine.store(name, 0);
        machine
    }

    pub fn store(&mut self, name: &str, version: u64) {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{DO_NOT_DISRUPT}"): {}}}});
        let owner = json!({"manager": if self.is_theirs { "kubectl" } else { NAME }, "fieldsV1": fields});
        let metadata = json!({
            "name": name, "resourceVersion": version.to_string(), "annotations": self.annotations,
            "managedFields": [owner],
        });
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": metadata, "spec": {"taints": self.taints}, "status": status});
        self.versions.push((version, parse(&node)));
    }

    pub fn is_held(&self) -> bool {
        self.annotations[DO_NOT_DISRUPT] == "true"
    }

    /// Returns the version of the latest change of the Node or of its pod.
    pub fn version(&self) -> u64 {
        self.versions.last().unwrap().0.max(self.pods.last().unwrap().0)
    }

    pub fn has_other_hold_than_at(&self, version: u64) -> bool {
        as_seen(&self.versions, version).hold != as_seen(&self.versions, u64::MAX).hold
    }
}

impl Server {
    /// Returns the Nodes and Pods as a watch has them that has come as far as this version.
    pub fn pod_view(&self, seen_to: u64) -> PodView {
        let mut pod_cache = PodCache::default();
        for machine in self.fleet.nodes.iter().flat_map(|node| &node.machine) {
            let node = as_seen(&machine.versions, seen_to);
            pod_cache.nodes.insert(node.name.clone(), node.clone().into());
            pod_cache.pods.set(as_seen(&machine.pods, seen_to).clone());
        }
        PodView::Read(pod_cache.into())
    }

    /// The pods that are starting get ready, or crash. No NodeClaim shows that.
    pub fn run_pods(&mut self) {
        for index in 0..self.fleet.nodes.len() {
            if self.fleet.nodes[index].machine.as_ref().is_some_and(|machine| machine.pods.len() == 1) {
                let (version, now) = (self.next_version(), self.second());
                let node = &mut self.fleet.nodes[index];
                let state = if node.is_healthy() { PodState::Ready } else { PodState::Crashing };
                node.machine.as_mut().unwrap().pods.push((version, pod(&node.name, state, now)));
            }
        }
    }

    fn patch_node(&mut self, name: &str, guard: &str, edit: impl FnOnce(&mut Machine)) -> Result<(), Error> {
        let version = self.next_version();
        let node = self.fleet.nodes.iter_mut().find(|node| node.name == name);
        let machine = node.and_then(|node| node.machine.as_mut()).ok_or(Error::NotFound)?;
        if machine.versions.last().unwrap().0.to_string() != guard {
            return Err(Error::Conflict);
        }
        edit(machine);
        machine.store(name, version);
        Ok(())
    }

    /// `guard` says whether the resource and its latest rollout are still as they were read.
    pub fn hold_request(&mut self, request: &HoldRequest, guard: Result<(), Error>) -> Result<Answer, Error> {
        let patches = match request {
            HoldRequest::Inspect(nodes) => return Ok(self.inspect(nodes)),
            HoldRequest::Set(patches) => patches,
            HoldRequest::Lift(patches) => guard.map(|()| patches)?,
        };
        for patch in patches {
            // A Node that has changed or gone fails no other patch.
            drop(self.patch_node(&patch.node, &patch.resource_version, |machine| {
                machine.annotations = merged(machine.annotations.take(), json!(patch.annotations));
            }));
        }
        Ok(Answer::Done)
    }

    pub fn clear_up(&mut self, request: &ClearUp) -> Result<Answer, Error> {
        match request {
            _ if !self.grants_rollout_rights => return Err(Error::Denied("no rights on nodes".into())),
            ClearUp::Inspect(nodes) => return Ok(self.inspect(nodes)),
            ClearUp::SetTaints { node, resource_version, taints } => {
                self.patch_node(node, resource_version, |machine| machine.taints.clone_from(taints))?;
            }
            ClearUp::DeleteClaim(name) => {
                let index = self.fleet.nodes.iter().position(|node| node.name == *name).ok_or(Error::NotFound)?;
                let gone = self.fleet.nodes.remove(index);
                self.next_version();
                // Karpenter launches a node for the pod that was evicted.
                if gone.machine.is_some() {
                    self.launch(gone.place);
                }
            }
        }
        Ok(Answer::Done)
    }

    fn inspect(&self, names: &[String]) -> Answer {
        let blocks = |name: &String| {
            let is_blocked = self.fleet.nodes.iter().any(|node| node.name == *name && self.has_used_up_budget(node));
            let budget =
                PodBlock::Budget { name: "shop/web".into(), healthy: 1, required: 2, shortage: Shortage::ThisPod };
            (name.clone(), BTreeSet::from_iter(is_blocked.then_some(budget)))
        };
        Answer::Blocks(names.iter().map(blocks).collect())
    }

    fn has_used_up_budget(&self, node: &Node) -> bool {
        self.fleet.has_budgets && !node.is_healthy()
    }

    pub fn is_drifted(&self, node: &Node) -> bool {
        node.boot == Boot::Joined && !self.class.is_null() && node.origin != self.origin(node.place)
    }

    /// With a budget of 100%, Karpenter begins on every drifted node that is not held.
    pub fn replace_unheld(&mut self) {
        self.tend();
        let is_free = |node: &&Node| {
            node.machine.as_ref().is_some_and(|it| !it.is_held())
                && self.is_drifted(node)
                && !self.has_used_up_budget(node)
        };
        for old in self.fleet.nodes.iter().filter(is_free).cloned().collect::<Vec<_>>() {
            self.fleet.nodes.retain(|node| node.place != old.place || node.boot == Boot::Joined);
            if self.launch(old.place) == Some(Boot::Joined) {
                self.fleet.nodes.retain(|node| node.name != old.name);
            }
        }
    }
}
