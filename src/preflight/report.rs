//! What is read of a scratch node, beside a real node of its kind.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Scheduling;
use crate::health::{Clock, Health, HealthState, Pod};
use crate::karpenter::device;
use crate::text;

#[derive(Clone, Debug, Default)]
pub struct Inspected {
    pub scratch: NodeReport,
    /// Empty if there is none to compare with.
    pub real: NodeReport,
}

/// A Node and its DaemonSet pods, as read just now.
#[derive(Clone, Debug, Default)]
pub struct NodeReport {
    /// With the Node's resourceVersion. None if it has gone.
    pub scheduling: Option<(String, Scheduling)>,
    pub members: Vec<ReadyState>,
    /// Those of which it has any to allocate.
    pub resources: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ReadyState {
    /// Such as `pod kube-system/aws-node-x7k2p`.
    pub what: String,
    /// Such as `kube-system/aws-node`.
    pub daemon_set: Option<String>,
    pub is_ready: bool,
    /// When that last changed, or the pod restarted. It shows a lapse that fell between two readings.
    pub since: Timestamp,
    /// A pod has its health as a wave would judge it. A node has only its condition.
    pub health: Option<Health>,
}

impl ReadyState {
    /// Returns None for any other pod than a DaemonSet's. So it does for one that its DaemonSet is replacing, which stops
    /// being ready through no fault of the node.
    pub fn of_daemon(pod: &Pod) -> Option<Self> {
        let (daemon_set, health) = (Some(pod.daemon_set()?), pod.health()?);
        let what = format!("pod {}", pod.key());
        Some(Self { what, daemon_set, is_ready: pod.is_ready(), since: health.since, health: Some(health) })
    }

    /// Whether it is a pod that has yet to use up its own time to start.
    pub(super) fn has_time(&self, clock: Clock) -> bool {
        self.health.as_ref().is_some_and(|health| health.state(clock).0 < HealthState::Failing)
    }

    /// A pod must be steady, just as in a wave.
    pub(super) fn is_steady(&self, clock: Clock) -> bool {
        self.is_ready && self.health.as_ref().is_none_or(|health| health.is_steady(clock))
    }
}

impl Inspected {
    /// The DaemonSets that do not work on the real node either, and so say nothing of the change.
    pub(super) fn already_failing(&self, clock: Clock) -> impl Iterator<Item = String> {
        self.real.members.iter().filter(move |it| !it.is_steady(clock)).filter_map(|it| it.daemon_set.clone())
    }

    /// The DaemonSets that only the real node runs.
    pub(super) fn absent(&self) -> BTreeSet<&str> {
        &self.real.daemon_sets() - &self.scratch.daemon_sets()
    }

    /// The GPUs and accelerators that only the real node has. A plugin with no driver may be ready all the same.
    pub(super) fn missing_devices(&self) -> impl Iterator<Item = String> {
        let missing = self.real.resources.difference(&self.scratch.resources);
        missing.filter(|name| device::ACCELERATORS.contains(&name.as_str())).map(|name| format!("the device {name}"))
    }
}

impl NodeReport {
    fn daemon_sets(&self) -> BTreeSet<&str> {
        self.members.iter().filter_map(|it| it.daemon_set.as_deref()).collect()
    }
}

/// Of those that pass `test`, if any does.
pub(super) fn names(members: &[ReadyState], test: impl Fn(&ReadyState) -> bool) -> Option<String> {
    let names: Vec<_> = members.iter().filter(|it| test(it)).map(|it| &it.what).collect();
    (!names.is_empty()).then(|| text::list(names))
}
