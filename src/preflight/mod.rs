//! Trying a change on a scratch class, and then on one node of each kind in use, before the real class gets it.
//!
//! The gate only asks for a verdict. A [`Preflight`] moves through its phases by what it sees of its scratch objects,
//! and `scratch` works out which objects its phase needs. Any other is deleted, so none outlives it.
//!
//! ```text
//!   Idle ─► Resolving ─► Queued ─► Joining ─► Soaking ─► Queued for the next kind, or Idle
//!           `class`      `kind`    `claim`    `soak`
//! ```
//!
//! Each of the four may end in `Failed`, which stays, or in `Inconclusive` or `Forbidden`, which lead to another try.

mod claim;
mod class;
mod isolation;
mod kind;
mod lookup;
mod report;
pub mod scratch;
mod soak;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use claim::awaits_launch;
pub use isolation::{Isolation, Scheduling};
pub use lookup::Lookup;
pub use report::{Inspected, NodeReport, ReadyState};

use self::scratch::ScratchRequest;
use crate::api::{DesiredNodeClass, PreflightCheck, PreflightState, PreflightStatus, Template};
use crate::backoff::Backoff;
use crate::class::{Command, Error, Problem, Reason, Record, Snapshot, follows_releases};
use crate::karpenter::resolved::Resolved;
use crate::spec;
use crate::time::later;

const AGAIN: Backoff = Backoff::seconds(20, 300);
/// For this long, a pre-flight may be inconclusive and page nobody.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);

/// Stored in status. Every later release must read it: add only optional fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    /// What is being tried. A verdict counts for nothing else.
    subject: String,
    /// Each has scratch objects of other names.
    attempt: u32,
    /// The tries of this attempt that were inconclusive. They share one scratch class: each new one would race its
    /// instance profile, and add one more class that Karpenter may be unable to delete.
    #[serde(default)]
    retries: u32,
    /// The check that the gate has asked for last.
    goal: PreflightCheck,
    /// The last check that has passed.
    passed: PreflightCheck,
    phase: Phase,
    /// What Karpenter made of the selector terms.
    resolved: Option<Arc<Resolved>>,
    /// The AMIs whose node has passed.
    booted: Vec<String>,
    /// The kinds of node that have.
    #[serde(default)]
    tried: Vec<String>,
    /// What the verdict says nothing of, in words.
    #[serde(default)]
    untried: BTreeSet<String>,
    /// None until the server has been asked what the operator may do to a Node.
    #[serde(default)]
    isolation: Option<Isolation>,
    #[serde(default)]
    doubt: Option<Doubt>,
    /// That of the latest scratch NodeClaim, once it has launched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instance: Option<String>,
    /// Those of this attempt that have ended before their verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ended: Vec<String>,
    /// Why the first node of the present kind has failed, while its second try runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dud: Option<String>,
}

/// Since when it has got no further, and the latest reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Doubt {
    since: Timestamp,
    why: String,
}

/// The node that is being tried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScratchNode {
    ami: String,
    /// The NodePool that it takes after.
    pool: Option<String>,
    /// A digest of all that makes its kind.
    kind: Option<String>,
    /// Whatever is to run on it can: see [`Isolation`].
    is_open: bool,
    /// Each time that the soak has started again, the DaemonSets whose new pods made it.
    restarts: Vec<String>,
    /// The DaemonSets that have been seen to fail on a real node too.
    excused: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    /// Nothing runs, as while the change awaits approval.
    #[default]
    Idle,
    /// Karpenter is to call the scratch class ready.
    Resolving {
        since: Timestamp,
    },
    /// EC2 has refused Karpenter's dry run of the scratch class. A second one, with the current spec, shows whether
    /// that is down to the change.
    Comparing {
        why: String,
        since: Timestamp,
    },
    /// A NodeClaim is to be created, once no other pre-flight's is unlaunched.
    Queued {
        #[serde(flatten)]
        node: ScratchNode,
        since: Option<Timestamp>,
    },
    Joining {
        #[serde(flatten)]
        node: ScratchNode,
        since: Timestamp,
    },
    /// `ready_at` is by the clocks of the Node and its pods, and `began` by the operator's.
    Soaking {
        #[serde(flatten)]
        node: ScratchNode,
        ready_at: Timestamp,
        began: Timestamp,
    },
    Inconclusive {
        why: String,
        until: Timestamp,
    },
    /// The operator lacks the rights. No event tells when a person has granted them, so from `until` on the server is
    /// asked. A whole new attempt each time would make a scratch class, and so an instance profile, for nothing.
    Forbidden {
        why: String,
        until: Timestamp,
    },
    Failed {
        why: String,
    },
}

/// The check that the resource asks for, where Karpenter allows one: before 1.0 a class has no reliable verdict. A pin
/// that the operator has chosen is always tried on a class.
pub fn check_for(seen: &Snapshot) -> PreflightCheck {
    let spec = &seen.desired.spec;
    match spec.rollout.preflight.check {
        _ if !seen.release().reports_ready => PreflightCheck::None,
        PreflightCheck::None if follows_releases(spec) => PreflightCheck::Class,
        check => check,
    }
}

/// Why `check` has not passed, if it has not.
pub fn problem(preflight: Option<&Preflight>, check: PreflightCheck, seen: &Snapshot) -> Option<Problem> {
    let Some(preflight) = preflight else {
        return Some(Problem::new(Reason::Preflight, "The pre-flight is starting."));
    };
    let PreflightStatus { state, message, .. } = preflight.status(seen);
    let reason = match state {
        PreflightState::Failed => Reason::PreflightFailed,
        _ if preflight.overdue(seen).is_some() => Reason::PreflightInconclusive,
        _ => Reason::Preflight,
    };
    (preflight.passed < check).then(|| Problem::new(reason, message))
}

/// Starts `check` for the current template, unless it is running or has a verdict.
pub fn begin(slot: &mut Option<Box<Preflight>>, check: PreflightCheck, record: &Record, seen: &Snapshot) {
    slot.get_or_insert_with(|| Preflight::new(subject(record, seen.template(), seen)).into()).begin(check, seen);
}

/// Moves the pre-flight on, or ends it if it is for a change that is no longer wanted.
pub fn advance(slot: &mut Option<Box<Preflight>>, record: &Record, seen: &Snapshot) {
    let is_wanted = |it: &Preflight| {
        let is_skipped =
            seen.history.pending().is_some_and(|pending| pending.has_action(crate::api::Verb::PromoteFull));
        let is_needed = it.goal < PreflightCheck::Node || !is_skipped;
        is_needed
            && seen.history.blocking(&seen.template_hash()).is_none()
            && it.is_for(&subject(record, seen.template(), seen), seen)
    };
    let Some(mut preflight) = slot.take().filter(|it| is_wanted(it)) else { return };
    if preflight.failed_attempt().is_some_and(|id| Command::Rerun(&id).is_given(&seen.desired, record)) {
        preflight.again();
    }
    preflight.follow(seen);
    *slot = Some(preflight);
}

fn subject(record: &Record, template: &Template, seen: &Snapshot) -> String {
    let ignore = &seen.desired.spec.ignore;
    spec::digest(json!([
        record.keeper,
        record.lifecycle.landed_revision(),
        template.api_version,
        template.spec,
        ignore
    ]))
}

impl Preflight {
    /// Returns the pre-flight that the resource's status has stored.
    pub fn of(desired: &DesiredNodeClass) -> Option<Box<Self>> {
        serde_json::from_str(desired.status.as_ref()?.preflight_record.as_deref()?).ok()
    }

    pub fn new(subject: String) -> Self {
        Self { subject, ..Self::default() }
    }

    /// Starts `check`, unless it is running or has a verdict.
    pub fn begin(&mut self, check: PreflightCheck, seen: &Snapshot) {
        if self.phase == Phase::Idle {
            self.goal = check;
            self.phase = Phase::Resolving { since: seen.now };
            self.follow(seen);
        }
    }

    /// Whether it is still wanted, now that `subject` is what would be tried.
    pub fn is_for(&self, subject: &str, seen: &Snapshot) -> bool {
        let is_paused = seen.desired.is_paused() && !self.has_failed();
        !(is_paused || seen.desired.is_deleting() || check_for(seen) < self.goal) && self.subject == subject
    }

    pub fn has_begun(&self, check: PreflightCheck) -> bool {
        self.goal >= check
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed { .. })
    }

    /// Returns why `template` has failed, if that is what it has tried.
    pub fn failure_of(&self, template: &Template, record: &Record, seen: &Snapshot) -> Option<&str> {
        let Phase::Failed { why } = &self.phase else { return None };
        (self.subject == subject(record, template, seen)).then_some(why)
    }

    pub fn resolved(&self) -> Option<&Resolved> {
        self.resolved.as_deref()
    }

    /// The subject of an order to retry, if the verdict is one that `retry` lifts.
    pub fn failed_attempt(&self) -> Option<String> {
        let has_ended =
            matches!(self.phase, Phase::Failed { .. } | Phase::Inconclusive { .. } | Phase::Forbidden { .. });
        (has_ended || self.doubt.is_some()).then(|| self.id())
    }

    fn id(&self) -> String {
        spec::digest(json!([self.subject, self.attempt]))
    }

    /// Whatever has been mended may bear on the nodes that had passed, so they are tried again too.
    pub fn again(&mut self) {
        let Self { subject, attempt, goal, passed, resolved, .. } = std::mem::take(self);
        *self = Self { subject, attempt: attempt.saturating_add(1), goal, passed, resolved, ..Self::default() };
    }

    fn pass(&mut self) -> Phase {
        (self.passed, self.doubt) = (self.goal, None);
        Phase::Idle
    }

    fn inconclusive(&mut self, why: String, now: Timestamp) -> Phase {
        self.doubt(&why, now);
        Phase::Inconclusive { why, until: AGAIN.until(self.retries, now) }
    }

    fn doubt(&mut self, why: &str, now: Timestamp) {
        self.doubt = Some(Doubt { since: self.doubt.as_ref().map_or(now, |doubt| doubt.since), why: why.into() });
    }

    /// Why it gets no further, once that has lasted so long that a person must look.
    fn overdue(&self, seen: &Snapshot) -> Option<&str> {
        let is_soaking = matches!(self.phase, Phase::Soaking { .. }) && self.claim(seen).is_some();
        let doubt = self.doubt.as_ref().filter(|_| self.is_running() && !is_soaking)?;
        (seen.now >= later(doubt.since, PATIENCE)).then_some(&doubt.why)
    }

    fn is_running(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::Forbidden { .. } | Phase::Failed { .. })
    }

    fn scratch_node(&self) -> Option<&ScratchNode> {
        match &self.phase {
            Phase::Queued { node, .. } | Phase::Joining { node, .. } | Phase::Soaking { node, .. } => Some(node),
            _ => None,
        }
    }

    /// Makes every move that `seen` allows. None leads back to the phase before it while `seen` stays the same.
    pub fn follow(&mut self, seen: &Snapshot) {
        while let Some(next) = self.next_phase(seen) {
            self.phase = next;
        }
    }

    fn next_phase(&mut self, seen: &Snapshot) -> Option<Phase> {
        if !seen.is_complete || !self.is_running() {
            return None;
        }
        // Without these, no kind of node would seem to be in use and every scratch NodeClaim to have gone.
        if self.goal == PreflightCheck::Node && (seen.usage.claims.is_none() || !seen.pools_are_listed) {
            self.doubt("NodeClaims or NodePools cannot be read.", seen.now);
            return None;
        }
        match self.phase.clone() {
            Phase::Resolving { since } => self.follow_class(since, seen),
            Phase::Comparing { why, since } => self.follow_control(why, since, seen),
            Phase::Queued { node, since } => self.follow_queue(node, since, seen),
            Phase::Joining { since, .. } | Phase::Soaking { began: since, .. } => self.follow_claim(since, seen),
            Phase::Inconclusive { until, .. } if until <= seen.now => {
                let has_lost_class = self.class(seen).is_some_and(|class| class.deleted_at.is_some());
                self.attempt = self.attempt.saturating_add(has_lost_class.into());
                (self.retries, self.isolation) = (self.retries.saturating_add(1), None);
                Some(Phase::Resolving { since: seen.now })
            }
            Phase::Idle | Phase::Inconclusive { .. } | Phase::Forbidden { .. } | Phase::Failed { .. } => None,
        }
    }

    /// The object that its phase called for has been created. Time limits run from here: the wait for an earlier object
    /// to go, or for the operator to come back, is not Karpenter's.
    pub fn provided(&mut self, now: Timestamp) {
        match &mut self.phase {
            Phase::Resolving { since } | Phase::Comparing { since, .. } => *since = now,
            Phase::Queued { node, .. } => {
                (self.phase, self.instance) = (Phase::Joining { node: node.clone(), since: now }, None)
            }
            _ => {}
        }
    }

    /// The operator has the rights of a pre-flight, and can keep pods off a node in this way.
    pub fn permitted(&mut self, isolation: Isolation) {
        match self.phase {
            Phase::Forbidden { .. } => self.again(),
            _ => self.isolation = Some(isolation),
        }
    }

    /// The server has refused what its phase called for.
    pub fn hindered(&mut self, request: &ScratchRequest, error: &Error, now: Timestamp) {
        self.phase = match (request, error) {
            _ if matches!(self.phase, Phase::Forbidden { .. }) => return,
            (ScratchRequest::LaunchClaim(_) | ScratchRequest::Inspect(_), Error::Denied(why)) => {
                Phase::Forbidden { why: why.clone(), until: AGAIN.until(self.attempt, now) }
            }
            // The chart value has no bearing on these.
            _ => self.inconclusive(format!("A write of a scratch object was refused: {error}."), now),
        };
    }

    /// When its phase may next end with no event.
    pub fn deadline(&self, seen: &Snapshot) -> Option<Timestamp> {
        let times = match &self.phase {
            Phase::Resolving { since } | Phase::Comparing { since, .. } => class::deadlines(*since, seen).into(),
            Phase::Queued { since, .. } => since.iter().map(|since| later(*since, kind::QUEUE_LIMIT)).collect(),
            Phase::Joining { since, .. } => self.claim_deadlines(*since, seen),
            Phase::Inconclusive { until, .. } | Phase::Forbidden { until, .. } => vec![*until],
            Phase::Idle | Phase::Soaking { .. } | Phase::Failed { .. } => Vec::new(),
        };
        let overdue = self.doubt.as_ref().map(|doubt| later(doubt.since, PATIENCE));
        times.into_iter().chain(overdue).filter(|time| *time > seen.now).min()
    }
}
