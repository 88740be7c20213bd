//! The Nodes of a fleet whose operator has the rights: their holds, their pods, and a Karpenter that honours holds.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fleet::{Boot, CRASHING, Node};
use super::server::{Server, merged, parse};
use crate::NAME;
use crate::decide::Error;
use crate::decide::holds::HoldRequest;
use crate::decide::machine::Answer;
use crate::decide::rollout::tests::stage::pod;
use crate::decide::rollout::tests::trial::at;
use crate::health::{self, PodCache, PodSummary, PodView};

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The Node of a NodeClaim that has joined, with its one pod.
#[derive(Clone)]
pub struct Machine {
    pub annotations: Value,
    /// A person has applied `do-not-disrupt`.
    pub is_theirs: bool,
    /// Every version that it has had, for watches to lag behind.
    versions: Vec<(u64, Arc<health::Node>)>,
    pod: Arc<PodSummary>,
}

impl Machine {
    pub fn new(name: &str, server: &Server) -> Self {
        let letter = if super::fleet::is(&server.class["spec"], CRASHING) { 'C' } else { 'w' };
        let second = server.now.duration_since(at(0)).as_secs();
        let pod = parse(&pod(letter, name, name, second, second));
        let mut machine = Self { annotations: json!({}), is_theirs: false, versions: Vec::new(), pod };
        machine.store(name, 0);
        machine
    }

    pub fn store(&mut self, name: &str, version: u64) {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{DO_NOT_DISRUPT}"): {}}}});
        let owner = json!({"manager": if self.is_theirs { "kubectl" } else { NAME }, "fieldsV1": fields});
        let metadata = json!({"name": name, "resourceVersion": version.to_string(), "annotations": self.annotations, "managedFields": [owner]});
        let node = json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.versions.push((version, parse(&node)));
    }

    pub fn is_held(&self) -> bool {
        self.annotations[DO_NOT_DISRUPT] == "true"
    }
}

impl Server {
    /// As a watch has it that has come as far as that version.
    pub fn pod_view(&self, seen_to: u64) -> PodView {
        let mut pod_cache = PodCache::default();
        for machine in self.fleet.nodes.iter().flat_map(|node| &node.machine) {
            let (_, node) = machine.versions.iter().rfind(|(version, _)| *version <= seen_to).unwrap();
            pod_cache.nodes.insert(node.name.clone(), (**node).clone().into());
            pod_cache.pods.set((*machine.pod).clone());
        }
        PodView::Read(pod_cache.into())
    }

    pub fn hold_request(&mut self, request: &HoldRequest, guard: Result<(), Error>) -> Result<Answer, Error> {
        let patches = match request {
            HoldRequest::Inspect(nodes) => {
                return Ok(Answer::Blocks(nodes.iter().map(|node| (node.clone(), Default::default())).collect()));
            }
            HoldRequest::Set(patches) => patches,
            HoldRequest::Lift(patches) => guard.map(|()| patches)?,
        };
        for patch in patches {
            let version = self.next_version();
            let machine =
                self.fleet.nodes.iter_mut().find(|it| it.name == patch.node).and_then(|it| it.machine.as_mut());
            if let Some(machine) =
                machine.filter(|it| it.versions.last().unwrap().0.to_string() == patch.resource_version)
            {
                machine.annotations = merged(machine.annotations.take(), json!(patch.annotations));
                machine.store(&patch.node, version);
            }
        }
        Ok(Answer::Done)
    }

    pub fn is_drifted(&self, node: &Node) -> bool {
        node.boot == Boot::Joined && !self.class.is_null() && node.origin != self.origin(node.place)
    }

    /// With a budget of 100%, Karpenter begins on every drifted node that is not held.
    pub fn replace_unheld(&mut self) {
        self.tend();
        let is_free = |node: &&Node| self.is_drifted(node) && node.machine.as_ref().is_some_and(|it| !it.is_held());
        for old in self.fleet.nodes.iter().filter(is_free).cloned().collect::<Vec<_>>() {
            self.fleet.nodes.retain(|node| node.place != old.place || node.boot == Boot::Joined);
            if self.launch(old.place) == Some(Boot::Joined) {
                self.fleet.nodes.retain(|node| node.name != old.name);
            }
        }
    }
}
