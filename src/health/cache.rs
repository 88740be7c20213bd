//! Every node, and the health of the pods on each. A pod that is well takes 40 bytes, and not even its name is kept.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::DeploymentCondition;
use serde::Deserialize;

use super::pod::{self, PodSummary};
use super::{Health, Node};
use crate::karpenter::NodeClaim;
use crate::meta::Meta;
use crate::text;

/// A broken CNI gives an Event for every pod, and a few are enough to tell.
const SANDBOX_EVENTS: usize = 1000;

/// Whether pods and nodes can be seen.
#[derive(Clone, Debug, Default)]
pub enum PodView {
    /// Neither has been asked for.
    #[default]
    Unread,
    /// For lack of rights, which holds nothing up.
    Denied,
    /// For another reason, which should pass. It has the Nodes if those can still be seen.
    Failed(Option<Arc<PodCache>>),
    /// Only the Nodes are known, and the pods are on their way.
    Nodes(Arc<PodCache>),
    Read(Arc<PodCache>),
}

impl PodView {
    pub fn cache(&self) -> Option<&PodCache> {
        if let Self::Read(pod_cache) = self { Some(pod_cache) } else { None }
    }

    /// Whether pods cannot be read, as against being on their way.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Denied | Self::Failed(_))
    }

    pub fn nodes(&self) -> Option<&HashMap<String, Box<Node>>> {
        match self {
            Self::Nodes(pod_cache) | Self::Read(pod_cache) | Self::Failed(Some(pod_cache)) => Some(&pod_cache.nodes),
            Self::Unread | Self::Denied | Self::Failed(None) => None,
        }
    }

    pub fn node(&self, claim: &NodeClaim) -> Option<&Node> {
        self.nodes()?.get(claim.node.as_ref()?).map(Box::as_ref)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PodCache {
    /// Boxed, since a map keeps room for up to twice as many as it has.
    pub nodes: HashMap<String, Box<Node>>,
    pub pods: PodsByNode,
    sandboxes: HashMap<u64, (Timestamp, String)>,
    /// Those that have become unavailable, by [`Trouble::workload`](super::Trouble). Only commands read them.
    outages: HashMap<String, Outage>,
    /// When a command read it. Nothing is known of the time since, so no pod runs out of time in it.
    pub taken: Option<Timestamp>,
}

/// The pods, by node.
#[derive(Clone, Debug, Default)]
pub struct PodsByNode {
    by_node: HashMap<String, Vec<(u64, Health)>>,
    /// The pods that have no node, each with when it was created.
    unscheduled: HashMap<u64, Timestamp>,
}

impl PodsByNode {
    /// Returns whether anything has changed.
    pub fn set(&mut self, PodSummary { node, id, health, created }: PodSummary) -> bool {
        if node.is_empty() {
            return match created {
                Some(created) => self.unscheduled.insert(id, created).is_none(),
                None => self.unscheduled.remove(&id).is_some(),
            };
        }
        self.unscheduled.remove(&id);
        let pods = self.by_node.entry(node.clone()).or_default();
        let before = pods.iter().position(|(other, _)| *other == id).map(|index| pods.swap_remove(index).1);
        let has_changed = before != health;
        pods.extend(health.map(|health| (id, health)));
        if pods.is_empty() {
            self.by_node.remove(&node);
        }
        has_changed
    }

    pub fn remove(&mut self, pod: PodSummary) -> bool {
        self.set(PodSummary { health: None, created: None, ..pod })
    }
}

impl PodCache {
    pub fn node(&self, claim: &NodeClaim) -> Option<&Node> {
        self.nodes.get(claim.node.as_ref()?).map(Box::as_ref)
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = Cow<'_, Health>> {
        self.pods.by_node.get(node).into_iter().flatten().map(|(id, health)| {
            let mut health = Cow::Borrowed(health);
            if let Some((time, message)) = health.trouble.as_ref().and_then(|_| self.sandboxes.get(id)) {
                health.to_mut().sandbox_failed(*time, message);
            }
            health
        })
    }

    /// Returns when the oldest pod was created that has no node, of those created since `time`.
    pub fn first_unscheduled(&self, time: Timestamp) -> Option<Timestamp> {
        self.pods.unscheduled.values().copied().filter(|created| created.as_second() >= time.as_second()).min()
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
