//! Can a node be launched at all? If not, no NodeClaim is even made, and there is none to fail.

use jiff::{SignedDuration, Timestamp};

use super::evidence::Unready;
use super::lag::READY_LAG;
use super::{Facts, Rollout};
use crate::checks::fit::{self, Offer};
use crate::decide::backoff::later;
use crate::karpenter::{Class, Condition, NodePool, Stage};

/// Some faults, such as an alias version that does not exist, leave a class `Ready=Unknown` for ever.
const PATIENCE: SignedDuration = SignedDuration::from_mins(3);
/// How long the other objects of a commit may take to arrive.
pub const REST_OF_COMMIT: SignedDuration = SignedDuration::from_secs(30);

/// What Karpenter makes of the class as it is now.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    /// It has yet to look at this generation, or there is no class to look at.
    Unseen,
    /// It has looked, and has yet to decide.
    Resolving(Condition),
    /// It says that the class is not ready, or has had its time to say that it is.
    NotReady(Condition),
}

pub(super) struct Launching<'a> {
    pub readiness: Readiness,
    /// The NodePools that can launch nothing although the class is ready, each with why.
    pub stranded: Vec<(&'a NodePool, String)>,
    /// What to remember.
    pub unready: Option<Unready>,
    /// When either may next change with no event.
    pub next_deadline: Option<Timestamp>,
}

pub(super) fn judge<'a>(rollout: &Rollout, remembered: Option<Unready>, facts: Facts<'a>) -> Launching<'a> {
    let settled = |readiness| Launching { readiness, stranded: Vec::new(), unready: None, next_deadline: None };
    let Some(class) = facts.class.filter(|class| class.deleted_at.is_none()) else { return settled(Readiness::Unseen) };
    let is_unseen = class.ready.as_ref().map_or(facts.release.reports_ready, |_| class.is_ahead_of_karpenter());
    let said = class.not_ready();
    if said.is_none() && !is_unseen {
        // One commit can move a class and its NodePools to another zone. Whichever comes first does not fit the other.
        let stranded = stranded_pools(rollout, facts);
        let deadline = rollout.since.map(|since| later(since, facts.join_timeout.clamp(READY_LAG, REST_OF_COMMIT)));
        return match deadline.filter(|time| *time > facts.now && !stranded.is_empty()) {
            None => Launching { stranded, ..settled(Readiness::Ready) },
            next_deadline => Launching { next_deadline, ..settled(Readiness::Ready) },
        };
    }
    // A fix must not be taken back for what Karpenter said of the spec that it mends.
    let may_be_stale = said.as_ref().is_some_and(|ready| ready.observed_generation.is_none());
    let stale_until = rollout.lag.as_ref().map(|lag| later(lag.time, READY_LAG));
    let stale_until = stale_until.filter(|time| may_be_stale && *time > facts.now);
    let said = said.filter(|_| stale_until.is_none());

    let remembered = remembered.filter(|it| it.generation == class.generation).map(|it| it.since);
    let since = remembered.or_else(|| unready_since(class, said.as_ref()?, rollout)).unwrap_or(facts.now);
    let deadline = later(since, facts.join_timeout.clamp(READY_LAG, PATIENCE));
    let readiness = match (said, facts.now >= deadline) {
        (Some(ready), is_late) if is_late || ready.is_false() => Readiness::NotReady(ready),
        (Some(ready), _) => Readiness::Resolving(ready),
        (None, true) => Readiness::NotReady(silence()),
        (None, false) => Readiness::Unseen,
    };
    let unready = Some(Unready { generation: class.generation, since });
    Launching { unready, next_deadline: stale_until.or(Some(deadline)), ..settled(readiness) }
}

/// `Ready` keeps its time from one spec to the next while its status stays the same, and each spec gets its own wait.
fn unready_since(class: &Class, ready: &Condition, rollout: &Rollout) -> Option<Timestamp> {
    ready.last_transition_time.max(class.last_write().map(|write| write.time)).max(rollout.since)
}

fn silence() -> Condition {
    let message =
        "it has not looked at this spec. Either it is not running, or it cannot decode the class: read its log";
    Condition { reason: "AwaitingKarpenter".into(), message: message.into(), ..Condition::default() }
}

/// The NodePools that could launch from the class and no longer can, each with why. Karpenter calls a class ready that
/// has any AMI and any subnet at all.
fn stranded_pools<'a>(rollout: &Rollout, facts: Facts<'a>) -> Vec<(&'a NodePool, String)> {
    let could = |pool: &NodePool| {
        facts.usage.claims_of(pool).any(|claim| claim.stage > Stage::Pending)
            || rollout.last_good.as_ref().is_some_and(|good| good.pools.contains(&pool.template))
    };
    let obstacles = facts.usage.pools.iter().filter_map(|pool| Some((&**pool, obstacle(pool, facts)?)));
    obstacles.filter(|(pool, _)| could(pool)).collect()
}

/// Why the NodePool can launch nothing from the class, where that is certain.
pub(super) fn obstacle(pool: &NodePool, facts: Facts) -> Option<String> {
    let misfit = fit::obstacle(pool, &Offer::of(facts.class?), facts.usage, facts.allow);
    misfit.map(|misfit| misfit.why).or_else(|| Some(format!("Karpenter calls it invalid: {}", pool.refusal.as_ref()?)))
}
