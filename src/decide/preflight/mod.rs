//! Trying a change on a scratch class, and then on one node for each AMI in use, before the real class gets it.
//!
//! The gate only asks for a verdict. A [`Preflight`] moves through its phases by what it sees of its scratch objects,
//! and `scratch` works out which objects its phase needs. Any other is deleted, so none outlives it.
//!
//! ```text
//!   Idle ─► Resolving ─► Queued ─► Joining ─► Soaking ─► Queued for the next AMI, or Idle
//!           `class`      `claim`   `claim`    `soak`
//! ```
//!
//! Each of the four may end in `Failed`, which stays, or in `Inconclusive` or `Forbidden`, which lead to a new attempt.

mod claim;
mod class;
pub mod scratch;
mod soak;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use soak::{NodeReport, ReadyState};

use super::backoff::Backoff;
use super::{Error, Problem, Reason, Snapshot};
use crate::api::{PreflightCheck, PreflightState, PreflightStatus};
use crate::karpenter::resolved::Resolved;
use crate::spec;

const AGAIN: Backoff = Backoff::seconds(20, 300);

/// Stored in status. Every later release must read it: add only optional fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    /// What is being tried. A verdict counts for nothing else.
    subject: String,
    /// Each has scratch objects of other names.
    attempt: u32,
    /// The check that the gate has asked for last.
    goal: PreflightCheck,
    /// The last check that has passed.
    passed: PreflightCheck,
    phase: Phase,
    /// What Karpenter made of the selector terms.
    resolved: Option<Arc<Resolved>>,
    /// The AMIs whose node has passed.
    booted: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Phase {
    /// Nothing runs, as while the change awaits approval.
    Idle,
    /// Karpenter is to call the scratch class ready.
    Resolving {
        since: Timestamp,
    },
    /// A NodeClaim is to be created, once no other pre-flight's is unlaunched.
    Queued {
        ami: String,
    },
    Joining {
        ami: String,
        since: Timestamp,
    },
    /// `ready_at` is by the clocks of the Node and its pods, and `began` by the operator's.
    Soaking {
        ami: String,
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

/// The check that the resource asks for, where Karpenter allows one: before 1.0 a class has no reliable verdict.
pub fn check_for(seen: &Snapshot) -> PreflightCheck {
    if seen.release().reports_ready { seen.desired.spec.rollout.preflight.check } else { PreflightCheck::None }
}

/// Why `check` has not passed, if it has not.
pub(super) fn problem(preflight: Option<&Preflight>, check: PreflightCheck, seen: &Snapshot) -> Option<Problem> {
    let Some(preflight) = preflight else {
        return Some(Problem::new(Reason::Preflight, "The pre-flight is starting."));
    };
    let PreflightStatus { state, message, .. } = preflight.status(seen);
    let reason = if state == PreflightState::Failed { Reason::PreflightFailed } else { Reason::Preflight };
    (preflight.passed < check).then(|| Problem::new(reason, message))
}

impl Preflight {
    pub(super) fn new(subject: String) -> Self {
        let none = PreflightCheck::None;
        Self { subject, attempt: 0, goal: none, passed: none, phase: Phase::Idle, resolved: None, booted: Vec::new() }
    }

    /// Starts `check`, unless it is running or has a verdict.
    pub(super) fn begin(&mut self, check: PreflightCheck, seen: &Snapshot) {
        if self.phase == Phase::Idle {
            self.goal = check;
            self.phase = Phase::Resolving { since: seen.now };
            self.follow(seen);
        }
    }

    /// Whether it is still wanted, now that `subject` is what would be tried.
    pub(super) fn is_for(&self, subject: &str, seen: &Snapshot) -> bool {
        let is_paused = seen.desired.is_paused() && !self.has_failed();
        !(is_paused || seen.desired.is_deleting() || check_for(seen) < self.goal) && self.subject == subject
    }

    pub(super) fn has_begun(&self, check: PreflightCheck) -> bool {
        self.goal >= check
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed { .. })
    }

    pub(super) fn resolved(&self) -> Option<&Resolved> {
        self.resolved.as_deref()
    }

    /// The subject of an order to retry, if the verdict is one that `retry` lifts.
    pub fn failed_attempt(&self) -> Option<String> {
        let has_ended =
            matches!(self.phase, Phase::Failed { .. } | Phase::Inconclusive { .. } | Phase::Forbidden { .. });
        has_ended.then(|| self.id())
    }

    fn id(&self) -> String {
        spec::digest(json!([self.subject, self.attempt]))
    }

    pub(super) fn again(&mut self) {
        self.attempt = self.attempt.saturating_add(1);
        self.phase = Phase::Idle;
    }

    fn inconclusive(&self, why: String, now: Timestamp) -> Phase {
        Phase::Inconclusive { why, until: AGAIN.until(self.attempt, now) }
    }

    /// Makes every move that `seen` allows. None leads back to the phase before it while `seen` stays the same.
    pub(super) fn follow(&mut self, seen: &Snapshot) {
        while let Some(next) = self.next_phase(seen) {
            self.phase = next;
        }
    }

    fn next_phase(&mut self, seen: &Snapshot) -> Option<Phase> {
        // Without the NodeClaims, no AMI would seem to be in use and every scratch NodeClaim to have gone.
        if !seen.is_complete || (self.goal == PreflightCheck::Node && seen.usage.claims.is_none()) {
            return None;
        }
        match self.phase.clone() {
            Phase::Resolving { since } => self.follow_class(since, seen),
            Phase::Queued { ami } => match self.claim(seen) {
                Some(claim) => Some(Phase::Joining { ami, since: claim.created }),
                // Karpenter would delete a NodeClaim of a missing class, which would pass for a lack of capacity.
                None => self.live_class(seen).is_none().then_some(Phase::Resolving { since: seen.now }),
            },
            Phase::Joining { since, .. } | Phase::Soaking { began: since, .. } => self.follow_claim(since, seen),
            Phase::Inconclusive { until, .. } if until <= seen.now => {
                self.again();
                None
            }
            Phase::Idle | Phase::Inconclusive { .. } | Phase::Forbidden { .. } | Phase::Failed { .. } => None,
        }
    }

    /// The object that its phase called for has been created, or the rights that it lacked are there. Time limits run
    /// from here: the wait for an earlier object to go, or for the operator to come back, is not Karpenter's.
    pub(super) fn provided(&mut self, now: Timestamp) {
        match &self.phase {
            Phase::Resolving { .. } => self.phase = Phase::Resolving { since: now },
            Phase::Queued { ami } => self.phase = Phase::Joining { ami: ami.clone(), since: now },
            Phase::Forbidden { .. } => self.again(),
            _ => {}
        }
    }

    /// The server has refused what its phase called for.
    pub(super) fn hindered(&mut self, error: &Error, now: Timestamp) {
        self.phase = match (&self.phase, error) {
            (Phase::Forbidden { .. }, _) => return,
            (Phase::Queued { .. } | Phase::Joining { .. } | Phase::Soaking { .. }, Error::Denied(why)) => {
                Phase::Forbidden { why: why.clone(), until: AGAIN.until(self.attempt, now) }
            }
            // The chart value has no bearing on the scratch class.
            _ => self.inconclusive(format!("A scratch object was refused: {error}."), now),
        };
    }

    /// When its phase may next end with no event.
    pub(super) fn deadline(&self, seen: &Snapshot) -> Option<Timestamp> {
        let times = match &self.phase {
            Phase::Resolving { since } => class::deadlines(*since, seen).into(),
            Phase::Joining { since, .. } => self.claim_deadlines(*since, seen),
            Phase::Inconclusive { until, .. } | Phase::Forbidden { until, .. } => vec![*until],
            Phase::Idle | Phase::Queued { .. } | Phase::Soaking { .. } | Phase::Failed { .. } => Vec::new(),
        };
        times.into_iter().filter(|time| *time > seen.now).min()
    }
}
