//! Has the latest change reached every node, and do they work?

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use super::Snapshot;
use super::backoff::later;
use super::record::{Keeping, Rollout, Stamp};
use crate::karpenter::health::{self, Health, Terms};
use crate::karpenter::{self, Condition, Prediction, Stage};
use crate::spec;

/// Before v1.1 `Ready` does not say which generation it is about, so just after a change it is about the old one.
const READY_LAG: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Done,
    NodeClaimsUnavailable,
    NodesNotJoining(String),
    ClassNotReady(Condition),
    NodesDrifted,
    /// With the time at which Karpenter is taken to have noticed, where nothing else will show it.
    AwaitingKarpenter(Option<Timestamp>),
    /// No old node is left, and none of the change's own has joined yet.
    NodesJoining,
}

impl Progress {
    /// Why the spec in force breaks nodes, if it does.
    pub fn failure(&self) -> Option<String> {
        match self {
            Self::NodesNotJoining(why) => Some(why.clone()),
            Self::ClassNotReady(ready) if ready.is_false() => {
                Some(format!("Karpenter called the class not ready: {}: {}", ready.reason, ready.message))
            }
            _ => None,
        }
    }
}

pub fn health(keeping: Option<&Keeping>, seen: &Snapshot) -> Option<Health> {
    let terms = Terms {
        since: keeping.and_then(|keeping| keeping.since),
        join_timeout: seen.desired.spec.rollout.join_timeout(),
        earlier: seen.desired.status.as_ref().and_then(|status| status.nodes.as_ref()),
        now: seen.now,
    };
    health::assess(&seen.usage, seen.class(), terms)
}

pub fn progress(keeping: Option<&Keeping>, health: Option<&Health>, seen: &Snapshot) -> Progress {
    if let Some(why) = health.and_then(|health| health.not_joining.clone()) {
        return Progress::NodesNotJoining(why);
    }
    if let Some(ready) = seen.class().and_then(|class| class.not_ready()) {
        return Progress::ClassNotReady(ready);
    }
    let Some(Health { nodes, .. }) = health else { return Progress::NodeClaimsUnavailable };
    if nodes.drifted > 0 {
        return Progress::NodesDrifted;
    }
    if !has_verdict(seen) {
        return Progress::AwaitingKarpenter(None);
    }
    let Some(rollout) = keeping.and_then(|keeping| keeping.stage.rollout()) else { return Progress::Done };
    match awaiting_karpenter(rollout, seen) {
        Some(awaiting) => awaiting,
        None if nodes.joining > 0 && nodes.last_joined.is_none() => Progress::NodesJoining,
        None => Progress::Done,
    }
}

/// Whether the change that `keeping` follows has finished rolling out. Its own nodes drifting again since, as when
/// `@latest` moves, is no part of it. A class with no node has none left to replace, but nothing has tried the change
/// either: it must still be the one that its first nodes are judged by, and that has a way back.
pub fn is_over(keeping: &Keeping, seen: &Snapshot) -> bool {
    let health = health(Some(keeping), seen);
    let has_nodes = seen.usage.pooled().any(|claim| claim.stage == Stage::Initialized);
    match progress(Some(keeping), health.as_ref(), seen) {
        Progress::Done => has_nodes || health.is_some_and(|health| health.nodes.last_joined.is_some()),
        Progress::NodesDrifted => {
            has_nodes && keeping.stage.rollout().is_some_and(|rollout| !seen.usage.any_launched_before(rollout.time))
        }
        _ => false,
    }
}

/// Whether Karpenter has said all that it will about this generation of the class.
pub fn has_verdict(seen: &Snapshot) -> bool {
    let class = seen.class().filter(|class| class.deleted_at.is_none() && !class.is_ahead_of_karpenter());
    class.is_some_and(|class| class.ready.is_some() || !seen.release().reports_ready)
}

/// No node is drifted. Either the change spares them all, or Karpenter has not looked yet.
fn awaiting_karpenter(rollout: &Rollout, seen: &Snapshot) -> Option<Progress> {
    let class = seen.class()?;
    let has_older_nodes = seen.usage.any_launched_before(rollout.time);
    let hash = class.metadata.annotation(karpenter::HASH);
    let is_unstamped = rollout.outdated.as_ref().is_some_and(|stamp| hash.is_none() || stamp.hash.as_deref() == hash);
    let waits = [
        (has_older_nodes && rollout.unhashed).then_some(seen.release().notices_within),
        class.ready.as_ref().filter(|ready| ready.observed_generation.is_none()).map(|_| READY_LAG),
    ];
    let until = waits.into_iter().flatten().max().map(|wait| later(rollout.time, wait)).filter(|end| *end > seen.now);
    (until.is_some() || (has_older_nodes && is_unstamped)).then_some(Progress::AwaitingKarpenter(until))
}

/// Karpenter's hash of the spec in force, if it has stamped that and `prediction` moves it.
pub fn outgoing_hash<'a>(rollout: Option<&Rollout>, prediction: &Prediction, seen: &'a Snapshot) -> Option<&'a str> {
    let hash = seen.class()?.metadata.annotation(karpenter::HASH).filter(|_| prediction.moves_hash)?;
    let outdated = rollout.and_then(|rollout| rollout.outdated.as_ref()?.hash.as_deref());
    Some(hash).filter(|hash| Some(*hash) != outdated)
}

/// Notes what is needed to tell later whether Karpenter has noticed the change to `new`.
pub fn begin(earlier: Option<&Rollout>, prediction: &Prediction, new: &Value, seen: &Snapshot) -> Rollout {
    let hash = seen.class().and_then(|class| class.metadata.annotation(karpenter::HASH)).map(String::from);
    // Karpenter may not have noticed the change before this one either.
    let unnoticed = earlier.and_then(|rollout| rollout.outdated.clone()).filter(|stamp| stamp.hash == hash);
    // Karpenter's hash is of the spec as it stands, which may hold part of the change already.
    let live = seen.class().map_or(&Value::Null, |class| &class.spec);
    let moves_hash =
        prediction.moves_hash && (live.is_null() || karpenter::predict(seen.release(), live, new).moves_hash);
    let fresh = moves_hash.then(|| Stamp { hash, spec: hashed_part(live) });
    let outdated = unnoticed.or(fresh).filter(|stamp| stamp.spec != hashed_part(new));
    Rollout { time: seen.now, outdated, unhashed: !moves_hash }
}

/// Identifies a spec whatever its selector terms, of which Karpenter hashes only the AMI family.
fn hashed_part(spec: &Value) -> String {
    let fields = spec.as_object().into_iter().flatten().filter(|(field, _)| !field.ends_with("SelectorTerms"));
    let mut hashed: Map<_, _> = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
    hashed.insert("amiFamily".into(), karpenter::ami_family(spec).into());
    spec::drift_hash(&hashed.into())
}
