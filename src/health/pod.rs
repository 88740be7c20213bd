//! A Pod, cut down to what tells how it fares and whether it can be evicted.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;

use super::state::{Health, Key, STABLE, Sign, Trouble};
use crate::karpenter::Conditions;
use crate::meta::Owner;
use crate::text;

/// On a new node, many programs crash once or twice while they wait for DNS or a sidecar. With the kubelet's back-off
/// the fourth crash comes 70 s after the first.
const CRASHES: u32 = 4;
/// The kubelet's first report calls a pod unready, about when it starts it. Any later one means that it had been ready.
const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(2);
/// The kubelet's reasons for ending a pod that the node's settings do not allow. Its others, such as `OutOfcpu`, pass.
const REJECTIONS: [&str; 2] = ["SysctlForbidden", "AppArmor"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

/// What the pod cache keeps of a Pod.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Pod")]
pub struct PodSummary {
    pub(super) node: String,
    pub(super) id: u64,
    /// None if the pod says nothing about its node.
    pub(super) health: Option<Health>,
    /// None if the pod has ended, or is being deleted.
    pub(super) created: Option<Timestamp>,
}

impl From<Pod> for PodSummary {
    fn from(pod: Pod) -> Self {
        let created = pod.is_active().then_some(pod.metadata.creation_timestamp);
        Self {
            created,
            id: id(&pod.metadata.namespace, &pod.metadata.name),
            health: pod.health(),
            node: pod.spec.node_name,
        }
    }
}

impl PodSummary {
    pub fn has_trouble(&self) -> bool {
        self.health.as_ref().is_some_and(|health| health.trouble.is_some())
    }

    /// Notes the PodDisruptionBudget that the pod has used up.
    pub fn using_up(mut self, budget: Option<String>) -> Self {
        if let Some(trouble) = self.health.as_mut().and_then(|health| health.trouble.as_mut()) {
            trouble.budget = budget.map(Into::into);
        }
        self
    }
}

pub(super) fn id(namespace: &str, name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (namespace, name).hash(&mut hasher);
    hasher.finish()
}

impl Pod {
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        self.metadata.key()
    }

    pub(super) fn is_active(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && !["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    fn is_rejected(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && REJECTIONS.contains(&self.status.reason.as_str())
    }

    pub(super) fn is_ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }

    /// Only a pod that is meant to keep running, and whose owner makes others like it, can be compared.
    fn health(&self) -> Option<Health> {
        let keeps_running =
            (self.is_active() || self.is_rejected()) && ["", "Always"].contains(&self.spec.restart_policy.as_str());
        let owner = self.metadata.owner_references.first().filter(|owner| keeps_running && owner.kind != "Node")?;
        let revision = self.metadata.labels.get("controller-revision-hash").map_or("", String::as_str);
        let changed = |type_| self.status.conditions.get(type_)?.last_transition_time;
        let since = changed("Ready").or_else(|| changed("PodScheduled")).unwrap_or(self.metadata.creation_timestamp);
        let trouble = self.sign(since).map(|(sign, reason)| Trouble {
            workload: Some(self.workload(owner).into()),
            name: self.metadata.key().into(),
            reason: text::clip(&reason, 160).into(),
            budget: None,
            sign,
            allowance: self.spec.containers.iter().map(Container::allowance).max().unwrap_or_default(),
        });
        let (workload, is_movable) = (Key::of(&[&owner.uid, revision]), owner.kind != "DaemonSet");
        Some(Health { workload, is_movable, since, trouble: trouble.map(Box::new) })
    }

    /// As people know it: by its Deployment, and not by its ReplicaSet.
    fn workload(&self, owner: &Owner) -> String {
        let hash = self.metadata.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        let (kind, name) = deployment.map_or((&*owner.kind, &*owner.name), |name| ("Deployment", name));
        text::clip(&format!("{kind} {}/{name}", self.metadata.namespace), 160)
    }

    fn sign(&self, since: Timestamp) -> Option<(Sign, String)> {
        if self.is_rejected() {
            return Some((Sign::Rejected, format!("{} (the kubelet rejects the pod)", self.status.reason)));
        }
        let unfinished = self.status.init_container_statuses.iter().filter(|it| !it.has_succeeded());
        let containers = unfinished.chain(&self.status.container_statuses);
        if self.is_ready() {
            let restarted = containers.filter(|it| it.restart_count > 0);
            let last = restarted.max_by_key(|it| it.started())?;
            let (at, last_run) = (last.started().unwrap_or(since), last.last_run().unwrap_or_default());
            let sign = Sign::Restarted { at, keeps_crashing: last.keeps_crashing(), last_run };
            return Some((sign, last.describe()));
        }
        let had_been_ready = self.status.start_time.is_some_and(|start| since.duration_since(start) > FIRST_REPORT);
        let least = if had_been_ready { Sign::Unready } else { Sign::Starting };
        let gravest = containers.filter(|it| !it.ready).map(|it| (it.sign(), it)).min_by_key(|(sign, _)| match sign {
            Some(Sign::Crashing) => 0,
            Some(Sign::Uncreatable) => 1,
            Some(_) => 2,
            None => 3,
        });
        Some(match gravest {
            Some((sign, container)) => (sign.unwrap_or(least), container.describe()),
            None => (least, "it is not ready, and the kubelet gives no reason".into()),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    creation_timestamp: Timestamp,
    deletion_timestamp: Option<Timestamp>,
}

impl Metadata {
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub do_not_disrupt: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    node_name: String,
    restart_policy: String,
    containers: Vec<Container>,
    pub tolerations: Vec<Toleration>,
    pub node_selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    startup_probe: Probe,
    readiness_probe: Probe,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    initial_delay_seconds: i32,
    period_seconds: i32,
    failure_threshold: i32,
}

impl Container {
    fn allowance(&self) -> SignedDuration {
        let Probe { initial_delay_seconds: delay, period_seconds: period, failure_threshold: tries } =
            self.startup_probe;
        let startup = i64::from(delay) + i64::from(period) * i64::from(tries);
        SignedDuration::from_secs(startup.max(self.readiness_probe.initial_delay_seconds.into()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub phase: String,
    reason: String,
    pub start_time: Option<Timestamp>,
    pub conditions: Conditions,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    restart_count: u32,
    state: States,
    last_state: States,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct States {
    waiting: Option<State>,
    running: Option<State>,
    terminated: Option<State>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    reason: String,
    exit_code: i32,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

impl ContainerStatus {
    fn has_succeeded(&self) -> bool {
        self.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0)
    }

    fn started(&self) -> Option<Timestamp> {
        self.state.running.as_ref()?.started_at
    }

    fn last_end(&self) -> Option<&State> {
        self.state.terminated.as_ref().or(self.last_state.terminated.as_ref())
    }

    fn last_run(&self) -> Option<SignedDuration> {
        let end = self.last_end()?;
        // A container that could not even start has the start time 1970.
        Some(end.finished_at?.duration_since(end.started_at.filter(|time| *time > Timestamp::UNIX_EPOCH)?))
    }

    fn keeps_crashing(&self) -> bool {
        let crashes = self.restart_count.saturating_add(self.state.running.is_none().into());
        crashes >= CRASHES && self.last_run().is_none_or(|run| run < STABLE)
    }

    /// Of a container that is not ready. None if nothing has gone wrong.
    fn sign(&self) -> Option<Sign> {
        match self.state.waiting.as_ref().map_or("", |waiting| &waiting.reason) {
            _ if self.keeps_crashing() => Some(Sign::Crashing),
            "CreateContainerError" | "RunContainerError" => Some(Sign::Uncreatable),
            "" | "ContainerCreating" | "PodInitializing" if self.restart_count == 0 && self.last_end().is_none() => {
                None
            }
            // Such as an image that cannot be pulled. A registry's bad minute hits only new nodes, which have no images.
            _ => Some(Sign::Unready),
        }
    }

    fn describe(&self) -> String {
        let reason = match (&self.state.waiting, &self.state.terminated) {
            (Some(state), _) | (_, Some(state)) => &state.reason,
            _ if self.ready => "Restarted",
            _ => "Running but not ready",
        };
        let restarts =
            (self.restart_count > 0).then(|| format!(", {}", text::count(self.restart_count as usize, "restart")));
        let end = self.last_end().map(|end| format!(", last exit {} {}", end.exit_code, end.reason));
        format!(
            "{reason} (container {}{}{})",
            self.name,
            restarts.unwrap_or_default(),
            end.unwrap_or_default().trim_end()
        )
    }
}
