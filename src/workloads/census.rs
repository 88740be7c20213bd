//! Every node, and the vitals of the pods on each. A pod that is well takes 40 bytes, and not even its name is kept.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::DeploymentCondition;
use serde::Deserialize;

use super::pod::{self, Sighting};
use super::{Node, Vitals};
use crate::karpenter::NodeClaim;
use crate::meta::Meta;
use crate::text;

/// A broken CNI gives an Event for every pod, and a few are enough to tell.
const SANDBOX_EVENTS: usize = 1000;

/// Whether pods and nodes can be seen.
#[derive(Clone, Debug, Default)]
pub enum Sight {
    /// Neither has been asked for.
    #[default]
    Unread,
    /// For lack of rights, which holds nothing up.
    Denied,
    /// For another reason, which should pass. It has the Nodes if those can still be seen.
    Failed(Option<Arc<Census>>),
    /// Only the Nodes are known. No change needs the pods, or they are on their way.
    Nodes(Arc<Census>),
    Read(Arc<Census>),
}

impl Sight {
    pub fn census(&self) -> Option<&Census> {
        if let Self::Read(census) = self { Some(census) } else { None }
    }

    pub fn nodes(&self) -> Option<&HashMap<String, Box<Node>>> {
        match self {
            Self::Nodes(census) | Self::Read(census) | Self::Failed(Some(census)) => Some(&census.nodes),
            Self::Unread | Self::Denied | Self::Failed(None) => None,
        }
    }

    pub fn node(&self, claim: &NodeClaim) -> Option<&Node> {
        self.nodes()?.get(claim.node.as_ref()?).map(Box::as_ref)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Census {
    /// Boxed, since a map keeps room for up to twice as many as it has.
    pub nodes: HashMap<String, Box<Node>>,
    pub pods: Roll,
    sandboxes: HashMap<u64, (Timestamp, String)>,
    /// Those that have become unavailable, by [`Trouble::workload`](super::Trouble). Only commands read them.
    outages: HashMap<String, Outage>,
    /// When a command read it. Nothing is known of the time since, so no pod runs out of time in it.
    pub taken: Option<Timestamp>,
}

/// The pods, by node.
#[derive(Clone, Debug, Default)]
pub struct Roll(HashMap<String, Vec<(u64, Vitals)>>);

impl Roll {
    /// Returns whether anything has changed.
    pub fn set(&mut self, Sighting { node, id, vitals }: Sighting) -> bool {
        let pods = self.0.entry(node.clone()).or_default();
        let before = pods.iter().position(|(other, _)| *other == id).map(|index| pods.swap_remove(index).1);
        let has_changed = before != vitals;
        pods.extend(vitals.map(|vitals| (id, vitals)));
        if pods.is_empty() {
            self.0.remove(&node);
        }
        has_changed
    }

    pub fn remove(&mut self, pod: Sighting) -> bool {
        self.set(Sighting { vitals: None, ..pod })
    }
}

impl Census {
    pub fn node(&self, claim: &NodeClaim) -> Option<&Node> {
        self.nodes.get(claim.node.as_ref()?).map(Box::as_ref)
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = Cow<'_, Vitals>> {
        self.pods.0.get(node).into_iter().flatten().map(|(id, vitals)| {
            let mut vitals = Cow::Borrowed(vitals);
            if let Some((time, message)) = vitals.trouble.as_ref().and_then(|_| self.sandboxes.get(id)) {
                vitals.to_mut().sandbox_failed(*time, message);
            }
            vitals
        })
    }

    pub fn forget_pods(&mut self) {
        (self.pods, self.sandboxes) = Default::default();
    }

    pub fn note_sandbox(&mut self, SandboxEvent { pod, time, message }: SandboxEvent) {
        if self.sandboxes.len() >= SANDBOX_EVENTS {
            self.sandboxes.retain(|_, (earlier, _)| time.duration_since(*earlier) < SignedDuration::from_mins(5));
        }
        if self.sandboxes.get(&pod).map_or(self.sandboxes.len() < SANDBOX_EVENTS, |(earlier, _)| *earlier <= time) {
            self.sandboxes.insert(pod, (time, message));
        }
    }

    pub fn note_deployment(&mut self, Deployment { metadata, status }: Deployment) {
        let completed = status.conditions.iter().find(|it| it.reason.as_deref() == Some("NewReplicaSetAvailable"));
        let down = status.conditions.iter().find(|it| it.type_ == "Available" && it.status == "False");
        let outage = || {
            let (completed, began) = (completed?.last_update_time.as_ref()?.0, down?.last_transition_time.as_ref()?.0);
            Some((format!("Deployment {}/{}", metadata.namespace, metadata.name), Outage { completed, began }))
        };
        self.outages.extend(outage());
    }

    /// Whether this revision of a Deployment was available at `from`, and stopped being so by `until`.
    pub fn went_down(&self, workload: &str, from: Timestamp, until: Timestamp) -> bool {
        self.outages.get(workload).is_some_and(|it| it.completed <= from && (from..=until).contains(&it.began))
    }
}

#[derive(Clone, Copy, Debug)]
struct Outage {
    /// When the Deployment finished rolling out its current revision.
    completed: Timestamp,
    began: Timestamp,
}

/// Its conditions are the one trace of how a workload did on nodes that have gone.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    metadata: Meta,
    status: DeploymentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeploymentStatus {
    conditions: Vec<DeploymentCondition>,
}

/// An Event with the reason `FailedCreatePodSandBox`. No container has been made by then, so it quotes nothing of one.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WireEvent")]
pub struct SandboxEvent {
    pod: u64,
    time: Timestamp,
    message: String,
}

impl SandboxEvent {
    pub const SELECTOR: &str = "involvedObject.kind=Pod,reason=FailedCreatePodSandBox";
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEvent {
    metadata: Meta,
    involved_object: Meta,
    message: String,
    last_timestamp: Option<Timestamp>,
}

impl From<WireEvent> for SandboxEvent {
    fn from(WireEvent { metadata, involved_object: pod, message, last_timestamp }: WireEvent) -> Self {
        // What comes before is the same in each, and has an id of 64 digits.
        let cause = message.split_once("\": ").map_or(message.as_str(), |(_, cause)| cause);
        Self {
            pod: pod::id(&pod.namespace, &pod.name),
            time: last_timestamp.unwrap_or(metadata.creation_timestamp),
            message: text::clip(&text::one_line(cause), 240),
        }
    }
}
