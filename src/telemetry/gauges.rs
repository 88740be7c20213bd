//! The gauges of one class.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::api::{Source, Status, WaveStatus};
use crate::class::Snapshot;

use crate::karpenter::budget;

/// Its sample is the second since which it waits, so that it grows between two looks at the class.
const RELEASE_WAITING: &str = "release_waiting_seconds";

pub const GAUGES: [(&str, &str); 22] = [
    ("synced", "1 if the class matches its template."),
    ("sync_state", "1, with the reason of the Synced condition."),
    ("held", "1, with the reason why the template is not applied, even if Synced reports a worse problem."),
    ("ready", "1 if the Ready condition is True."),
    ("stalled", "1 if a person must act."),
    ("class_ready", "1 if Karpenter calls the class ready, 0 if it does not. Absent while it says nothing."),
    ("rolled_out", "1 if every node has the current spec, 0 if some do not or may not. Absent if that cannot be told."),
    (
        "nodes_healthy",
        "0 if nodes of the current spec do not join or cannot launch, else 1. Absent if that cannot be told.",
    ),
    ("workloads_healthy", "0 if a workload fails on new nodes and not on old ones, else 1. Absent without the rights."),
    ("differences", "Open differences between the class and its template."),
    ("node_pools", "NodePools that use the class."),
    ("nodes", "NodeClaims that use the class."),
    ("nodes_drifted", "NodeClaims of the class that are drifted."),
    ("nodes_joining", "NodeClaims of the current spec that are not Initialized yet."),
    ("nodes_failed", "NodeClaims of the current spec that have failed to join."),
    ("drift", "Drifted NodeClaims, by NodePool and by Karpenter's reason."),
    ("nodes_awaiting_window", "Drifted NodeClaims whose NodePool's budget has a schedule that lets none go now."),
    ("wave", "The wave that the class is in, with its state. Absent while there is none."),
    ("release", "1, with the current AMI release. Absent unless the class follows releases."),
    (RELEASE_WAITING, "How long a newer AMI release has been waiting, or 0."),
    ("release_min_age_seconds", "How long a new AMI release is meant to wait: spec.rollout.releases.minAge."),
    ("warning", "1 for each reason in status.warnings."),
];

#[derive(Clone)]
pub struct Sample {
    pub gauge: &'static str,
    /// Beside `nodeclass`.
    pub labels: Box<[(&'static str, Box<str>)]>,
    value: u32,
}

impl Sample {
    pub fn value(&self, now: Timestamp) -> u32 {
        match self.gauge {
            RELEASE_WAITING => seconds(now.as_second()).saturating_sub(self.value),
            _ => self.value,
        }
    }
}

fn seconds(count: i64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

pub fn samples(seen: &Snapshot, status: &Status) -> Vec<Sample> {
    let plain = |gauge, value: u32| Sample { gauge, labels: Box::default(), value };
    let with_reason = |gauge, reason: &str| Sample { gauge, labels: [("reason", reason.into())].into(), value: 1 };
    let conditions = [
        ("synced", "Synced"),
        ("ready", "Ready"),
        ("stalled", "Stalled"),
        ("rolled_out", "RolledOut"),
        ("nodes_healthy", "NodesHealthy"),
        ("workloads_healthy", "WorkloadsHealthy"),
    ];
    let known = |(gauge, type_)| Some((gauge, status.condition(type_).filter(|it| it.status != "Unknown")?));
    let mut all: Vec<_> = conditions
        .into_iter()
        .filter_map(known)
        .map(|(gauge, it)| plain(gauge, (it.status == "True").into()))
        .collect();
    all.extend(status.condition("Synced").map(|synced| with_reason("sync_state", &synced.reason)));
    all.extend(status.held.as_ref().map(|reason| with_reason("held", reason)));
    // A `Ready` that Karpenter has left from an earlier spec stays True.
    let has_failed = status.condition("RolledOut").is_some_and(|it| it.reason == Source::Class.reason());
    let is_ready = seen.class().and_then(|class| class.ready.as_ref()).map(|ready| ready.is_true());
    all.extend(has_failed.then_some(false).or(is_ready).map(|is_ready| plain("class_ready", is_ready.into())));
    all.push(plain("differences", status.differences.iter().map(|_| 1).sum()));
    all.push(plain("node_pools", seen.usage.pools.iter().map(|_| 1).sum()));
    let warnings: BTreeSet<_> = status.warnings.iter().map(|warning| &warning.reason).collect();
    all.extend(warnings.into_iter().map(|reason| with_reason("warning", reason)));
    let state = |wave: &WaveStatus| [("state", format!("{:?}", wave.state).into())].into();
    all.extend(status.rollout.as_ref().map(|wave| Sample { gauge: "wave", labels: state(wave), value: wave.wave }));
    if let Some((releases, declared)) = status.releases.as_ref().zip(seen.desired.spec.rollout.releases.as_ref()) {
        let labels = |version: &str| [("family", releases.family.as_str().into()), ("version", version.into())].into();
        all.extend(releases.pinned_to.as_ref().map(|it| Sample { gauge: "release", labels: labels(it), value: 1 }));
        all.push(plain(
            RELEASE_WAITING,
            releases.behind_since.as_ref().map_or(u32::MAX, |it| seconds(it.0.as_second())),
        ));
        all.push(plain("release_min_age_seconds", seconds(declared.min_age().as_secs())));
    }

    let Some(nodes) = &status.nodes else { return all };
    let mut drift = BTreeMap::<_, u32>::new();
    for claim in seen.usage.claims() {
        if let Some(key) = claim.pool.as_deref().zip(claim.drift_reason(seen.class())) {
            *drift.entry(key).or_default() += 1;
        }
    }
    let is_closed = |name: &str| {
        seen.usage.pools.iter().any(|pool| pool.name == name && budget::awaits_window(&pool.budgets, seen.now))
    };
    all.extend([
        plain("nodes", nodes.total),
        plain("nodes_drifted", nodes.drifted),
        plain("nodes_joining", nodes.joining),
        plain("nodes_failed", nodes.failed),
        plain("nodes_awaiting_window", drift.iter().filter(|((pool, _), _)| is_closed(pool)).map(|(_, n)| n).sum()),
    ]);
    all.extend(drift.into_iter().map(|((pool, reason), value)| Sample {
        gauge: "drift",
        labels: [("nodepool", pool.into()), ("reason", reason.into())].into(),
        value,
    }));
    all
}
