//! Format `v3:` of the record, in which the rollout was part of the resource's status and of the mark.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use crate::api::{self, Baseline, Change, Group, Key, PodCount, RolloutCause};
use crate::class::{self, Missed, Precondition, Purpose, Record, Revision, rollouts};
use crate::rollout::{self, Launch};

pub const FORMAT: &str = "v3:";

/// Format `v2:` has the same lifecycle around another `K`.
#[derive(Default, Deserialize)]
pub enum Lifecycle<K = Keeping> {
    #[default]
    Unkept,
    Applying(Box<Applying<K>>),
    Keeping(K),
    Paused(K),
}

#[derive(Deserialize)]
pub struct Applying<K> {
    pub next: K,
    pub purpose: Purpose,
    pub change: Option<Change>,
    pub starts_rollout: bool,
    pub premise: Premise,
    pub prior: Lifecycle<K>,
    pub manager: String,
}

#[derive(Deserialize)]
pub enum Premise {
    InForce,
    Live(Option<String>),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keeping {
    pub in_force: Arc<Revision>,
    pub rollout: Rollout,
    pub change: Option<Change>,
    pub missed: Option<Missed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    pub state: State,
    pub since: Option<Timestamp>,
    pub lag: Option<Lag>,
    pub last_good: Option<LastGood>,
    pub failed: Vec<Launch>,
    pub is_inherited: bool,
    pub watch: Option<Watch>,
    pub taken_back: Option<TakenBack>,
    pub waves: Waves,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
pub enum State {
    Unproven,
    Proven,
    #[default]
    Done,
    Failed,
    GoingBack,
    Aborted {
        template: String,
        waiting: Option<String>,
        why: String,
    },
}

#[derive(Deserialize)]
pub struct Lag {
    pub time: Timestamp,
    #[serde(flatten)]
    pub rest: api::Lag,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastGood {
    pub fingerprint: String,
    pub revision: Option<Arc<Revision>>,
    pub left: Timestamp,
    pub was_ready: bool,
    pub pools: Vec<String>,
    pub failing: Vec<Group>,
    pub traits: Option<Traits>,
    pub release: Option<AmiRelease>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traits {
    pub hash: String,
    pub hash_version: Option<String>,
    /// These are digests of the ids.
    pub amis: BTreeSet<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AmiRelease {
    pub version: String,
    pub kubernetes_minor: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    #[serde(rename = "precedent")]
    pub baseline: WorkloadBaseline,
    /// Where this has any NodePool, the change was over and something else had drifted nodes.
    pub other_drift: BTreeMap<String, Timestamp>,
}

/// Both are by workload and architecture.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkloadBaseline {
    worked: BTreeSet<Key>,
    flaws: BTreeMap<Key, Flaw>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Flaw {
    failed: u32,
}

impl WorkloadBaseline {
    /// A key does not show its architecture, so failing pods get an entry for each. The wrong one fits no workload.
    fn converted(&self) -> Baseline {
        let flawed = self.flaws.iter().filter(|(_, flaw)| flaw.failed > 0).flat_map(|(key, flaw)| {
            let count = PodCount { pods: flaw.failed, unsteady: flaw.failed, ..PodCount::default() };
            ["amd64", "arm64"].map(|arch| (key.and(Key::of_arch(Some(arch))), count))
        });
        let steady_seconds = self.worked.iter().map(|key| (*key, u32::MAX)).collect();
        Baseline { steady_seconds, workloads: flawed.collect(), ..Baseline::default() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TakenBack {
    pub from: Timestamp,
    pub was_bad: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Waves {
    /// Each key is a digest of the group and of what its new nodes are launched from.
    pub groups: BTreeMap<String, Position>,
    pub began: Timestamp,
    pub approved: usize,
    pub halt: Option<Halt>,
}

#[derive(Deserialize)]
pub struct Halt {
    pub why: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Position {
    /// Waves were counted from 0.
    pub wave: usize,
    pub activity: Activity,
    pub old_until: Timestamp,
    pub size: usize,
    pub gone: usize,
    pub at_least: usize,
    pub released: BTreeSet<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub enum Activity {
    #[default]
    Waiting,
    Replacing,
    Arriving(Timestamp),
    Baking(Timestamp),
    Rest,
}

/// The field `evidence` of `status.rolloutRecord`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub launches: Vec<Launch>,
    pub workloads: Workloads,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workloads {
    pub regressions: Vec<Regression>,
}

#[derive(Deserialize)]
pub struct Regression {
    pub workload: Key,
    pub group: Group,
    pub message: String,
}

impl Lifecycle {
    pub fn landed(&self) -> Option<&Keeping> {
        match self {
            Self::Unkept => None,
            Self::Applying(applying) => applying.prior.landed(),
            Self::Keeping(keeping) | Self::Paused(keeping) => Some(keeping),
        }
    }

    pub fn migrate(self, keeper: &str) -> class::Lifecycle {
        match self {
            Self::Unkept => class::Lifecycle::Unkept,
            Self::Keeping(keeping) => class::Lifecycle::Keeping(keeping.migrate()),
            Self::Paused(keeping) => class::Lifecycle::Paused(keeping.migrate()),
            Self::Applying(applying) => class::Lifecycle::Applying(applying.migrate(keeper).into()),
        }
    }

    /// An abort that was stored and not yet written blocks the template of the rollout that it undoes.
    pub fn note_abort(&self, aborted: &mut rollout::Rollout) {
        if let Self::Applying(applying) = self
            && let State::Aborted { template, why, .. } = &applying.next.rollout.state
            && applying.purpose == Purpose::Abort
        {
            aborted.request_abort(super::rollouts::UNKNOWN, applying.next.rollout.since.unwrap_or_default());
            aborted.spec.template_hash.clone_from(template);
            aborted.set_message(why);
        }
    }
}

impl Applying<Keeping> {
    fn migrate(self, keeper: &str) -> class::Applying {
        let Self { next, purpose, change, starts_rollout, premise, prior, manager } = self;
        let cause = match purpose {
            Purpose::Create | Purpose::Adopt => RolloutCause::Adoption,
            Purpose::Update => RolloutCause::Template,
            Purpose::Revert | Purpose::Abort => RolloutCause::Rollback,
        };
        let mut spec = rollouts::spec_of(cause, &next.in_force, change);
        spec.requested_by = Some(manager).filter(|_| purpose != Purpose::Abort);
        spec.write_id = rollouts::write_id(&Record { keeper: keeper.into(), ..Record::default() }, &next.in_force);
        let mut rollout = rollout::Rollout::starting(spec, next.rollout.since.unwrap_or_default());
        rollout.status.karpenter_lag = next.rollout.lag.as_ref().map(|lag| lag.rest.clone());
        rollout.status.baseline = Some(next.rollout.baseline().into());
        let precondition = match premise {
            Premise::InForce => Precondition::Current,
            Premise::Live(digest) => Precondition::Live(digest),
        };
        let rollouts = if starts_rollout { vec![rollout] } else { Vec::new() };
        class::Applying { next: next.migrate(), purpose, rollouts, precondition, prior: prior.migrate(keeper) }
    }
}

impl Keeping {
    pub fn migrate(self) -> class::Keeping {
        let stable = self.rollout.last_good.as_ref().map(LastGood::digest);
        class::Keeping { current: self.in_force, stable, missed: self.missed }
    }
}

impl LastGood {
    pub fn digest(&self) -> String {
        self.revision.as_ref().map_or_else(|| self.fingerprint.clone(), |revision| revision.digest())
    }
}

impl Rollout {
    pub fn baseline(&self) -> Baseline {
        let workloads = self.watch.as_ref().map(|watch| watch.baseline.converted()).unwrap_or_default();
        let Some(LastGood { was_ready, pools, failing, .. }) = self.last_good.clone() else { return workloads };
        Baseline { class_not_ready: !was_ready, launchable_pools: pools, failing_groups: failing, ..workloads }
    }
}
