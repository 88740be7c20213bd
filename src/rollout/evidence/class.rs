//! Can a node be launched at all? If not, no NodeClaim is even made, and there is none to fail.

use jiff::SignedDuration;

use crate::api::{Evidence, Group, Source};
use crate::checks::fit::{self, Offer};
use crate::karpenter::{Condition, NodePool, Stage};
use crate::rollout::lag::SETTLING;
use crate::rollout::{Facts, Fleet, Rollout};
use crate::time::{Alarm, later};

/// Some faults, such as an alias version that does not exist, leave a class `Ready=Unknown` for ever.
const PATIENCE: SignedDuration = SignedDuration::from_mins(3);
/// How long the other objects of a commit may take to arrive.
pub const REST_OF_COMMIT: SignedDuration = SignedDuration::from_secs(30);

/// What Karpenter makes of the class as it is now.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readiness {
    Ready,
    /// It has yet to look at this generation, or there is no class to look at.
    #[default]
    Unseen,
    /// It has looked, and has yet to decide.
    Resolving(Condition),
    /// It says that the class is not ready, or has had its time to say that it is.
    NotReady(Condition),
}

pub(super) struct Launching {
    pub readiness: Readiness,
    /// A NodePool does not fit the class, and has yet to run out of time to follow it.
    pub awaits_pool: bool,
    pub evidence: Vec<Evidence>,
}

pub(super) fn judge(fleet: Fleet, alarm: &mut Alarm) -> Launching {
    let (facts, readiness) = (fleet.facts, readiness(fleet, alarm));
    let baseline = fleet.history.latest().and_then(|rollout| rollout.status.baseline.as_deref());
    let mut found = Launching { readiness, awaits_pool: false, evidence: Vec::new() };
    match &found.readiness {
        Readiness::NotReady(ready) => {
            let message = format!("Karpenter does not call the class ready: {}: {}", ready.reason, ready.message);
            let unrelated = baseline.is_some_and(|baseline| baseline.class_not_ready);
            found.evidence.push(Evidence { unrelated, ..Evidence::failing(Source::Class, "the class", message) });
        }
        Readiness::Ready => {
            let launchable = baseline.map_or(&[][..], |baseline| &baseline.launchable_pools);
            let stranded: Vec<_> = facts.usage.pools.iter().filter_map(|it| stranded(it, launchable, facts)).collect();
            // One commit can move a class and its NodePools to another zone. Whichever comes first does not fit the other.
            let grace = facts.join_timeout.clamp(SETTLING, REST_OF_COMMIT);
            let deadline = fleet.history.last_change().map(|change| later(change.started_at(), grace));
            found.awaits_pool = !stranded.is_empty() && deadline.is_some_and(|time| !alarm.has_passed(time));
            if !found.awaits_pool {
                found.evidence = stranded;
            }
        }
        Readiness::Unseen | Readiness::Resolving(_) => {}
    }
    found
}

fn readiness(Fleet { history, facts, .. }: Fleet, alarm: &mut Alarm) -> Readiness {
    let Some(class) = facts.class.filter(|class| class.deleted_at.is_none()) else { return Readiness::Unseen };
    let is_unseen = class.ready.as_ref().map_or(facts.release.reports_ready, |_| class.is_ahead_of_karpenter());
    let mut said = class.not_ready();
    if said.is_none() && !is_unseen {
        return Readiness::Ready;
    }
    // A fix must not be rolled back for what Karpenter said of the spec that it mends.
    let changed = history.last_change().map(Rollout::started_at);
    said.take_if(|ready| {
        ready.observed_generation.is_none() && changed.is_some_and(|time| !alarm.has_passed(later(time, SETTLING)))
    });
    // `Ready` keeps its time from one spec to the next while its status stays the same, and each spec gets its own wait.
    let said_at = said.as_ref().and_then(|ready| ready.last_transition_time);
    let since = said_at.max(facts.class_changed_at()).max(changed).unwrap_or(facts.now);
    let is_late = alarm.has_passed(later(since, facts.join_timeout.clamp(SETTLING, PATIENCE)));
    match said {
        Some(ready) if is_late || ready.is_false() => Readiness::NotReady(ready),
        Some(ready) => Readiness::Resolving(ready),
        None if is_late => Readiness::NotReady(silence()),
        None => Readiness::Unseen,
    }
}

fn silence() -> Condition {
    let message =
        "it has not looked at this spec. Either it is not running, or it cannot decode the class: read its log";
    Condition { reason: "AwaitingKarpenter".into(), message: message.into(), ..Condition::default() }
}

/// Returns the failure of a NodePool that could launch from the class, and no longer can. Karpenter calls a class ready
/// that has any AMI and any subnet at all.
fn stranded(pool: &NodePool, launchable: &[String], facts: Facts) -> Option<Evidence> {
    let why = obstacle(pool, facts)?;
    let could_as_it_is = launchable.contains(&pool.template);
    if !could_as_it_is && facts.usage.claims_of(pool).all(|claim| claim.stage == Stage::Pending) {
        return None;
    }
    let message = format!("NodePool {} can no longer launch a node: {why}", pool.name);
    Some(Evidence {
        group: Some(Group { pool: Some(pool.name.clone()), ..Group::default() }),
        unrelated: !could_as_it_is,
        ..Evidence::failing(Source::NodePool, &format!("NodePool {}", pool.name), message)
    })
}

/// Why the NodePool can launch nothing from the class, where that is certain.
pub(super) fn obstacle(pool: &NodePool, facts: Facts) -> Option<String> {
    let misfit = fit::obstacle(pool, &Offer::of(facts.class?), facts.usage, facts.allow);
    misfit.map(|misfit| misfit.why).or_else(|| Some(format!("Karpenter calls it invalid: {}", pool.refusal.as_ref()?)))
}
