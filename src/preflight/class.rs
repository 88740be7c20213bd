//! The class check: what Karpenter makes of the scratch class.

use jiff::{SignedDuration, Timestamp};

use super::{Phase, Preflight};
use crate::api::PreflightCheck;
use crate::checks::fit::{self, Offer};
use crate::checks::{self, Subject};
use crate::class::Snapshot;
use crate::karpenter::{Class, Condition};
use crate::releases;
use crate::rollout::REST_OF_COMMIT;
use crate::time::later;

/// A new instance profile takes a few seconds to be usable, and Karpenter may call the class not ready meanwhile.
const NOT_READY_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// Some faults, such as an alias version that does not exist, leave a class `Ready=Unknown` for ever.
const RESOLVE_LIMIT: SignedDuration = SignedDuration::from_mins(2);

/// When `Ready=False` counts, when a NodePool that does not fit does, and when anything else but `Ready=True` does.
pub(super) fn deadlines(since: Timestamp, seen: &Snapshot) -> [Timestamp; 3] {
    let at_most = |limit| later(since, seen.desired.spec.rollout.join_timeout().clamp(NOT_READY_GRACE, limit));
    [later(since, NOT_READY_GRACE), at_most(REST_OF_COMMIT), at_most(RESOLVE_LIMIT)]
}

fn is_judged(class: &&Class) -> bool {
    class.deleted_at.is_none() && class.has_verdict()
}

fn is_ready(class: &Class) -> bool {
    class.deleted_at.is_none() && class.is_ready()
}

/// Karpenter dry-runs a launch with an instance type of the class's NodePools. A scratch class has none, and so gets
/// m5.large or m6g.large on shared hardware, which an organization's policy may forbid whatever the spec is.
fn is_refused_by_policy(ready: &Condition) -> bool {
    ready.is_false() && ready.reason.ends_with("AuthCheckFailed")
}

impl Preflight {
    pub(super) fn follow_class(&mut self, since: Timestamp, seen: &Snapshot) -> Option<Phase> {
        let [has_lasted, has_arrived, is_late] = deadlines(since, seen).map(|deadline| seen.now >= deadline);
        let Some(class) = self.class(seen).filter(is_judged) else {
            let why = "Karpenter has not reported on the scratch class. Is it running?";
            return is_late.then(|| self.inconclusive(why.into(), seen.now));
        };
        let Some(ready) = class.not_ready() else {
            // The same commit may move the NodePool too, or follow an upgrade that the operator has yet to see.
            if let Some(why) = objection(class, seen) {
                return has_arrived.then_some(Phase::Failed { why });
            }
            self.resolved = Some(class.resolved.clone().into());
            return Some(if self.goal == PreflightCheck::Node { self.next_node(seen) } else { self.pass() });
        };
        let has_failed = if ready.is_false() { has_lasted } else { is_late };
        let (reason, message) = (&ready.reason, ready.message.trim_end_matches('.'));
        let why = format!("Karpenter does not call a copy of the class ready: {reason}: {message}.");
        has_failed.then(|| {
            match is_refused_by_policy(&ready) && seen.class().is_some_and(|class| class.not_ready().is_none()) {
                true => Phase::Comparing { why, since: seen.now },
                false => Phase::Failed { why },
            }
        })
    }

    pub(super) fn follow_control(&mut self, why: String, since: Timestamp, seen: &Snapshot) -> Option<Phase> {
        let Some(class) = self.live_class(seen).filter(|class| !is_ready(class)) else {
            return Some(Phase::Resolving { since: seen.now });
        };
        let [.., is_late] = deadlines(since, seen).map(|deadline| seen.now >= deadline);
        let control = self.control(seen).filter(is_judged);
        let is_refused_too = control.and_then(Class::not_ready).is_some_and(|ready| is_refused_by_policy(&ready));
        if !is_refused_too {
            return (is_late || control.is_some_and(is_ready)).then_some(Phase::Failed { why });
        }
        if let Some(why) = objection(class, seen) {
            return Some(Phase::Failed { why });
        }
        if self.goal == PreflightCheck::Node {
            let why = format!(
                "{why} A copy of the current spec is refused too, so no scratch node can launch. Karpenter validates \
                 a class that has no NodePool with m5.large or m6g.large on shared hardware: allow that in your \
                 policy, or use check: Class."
            );
            return Some(self.inconclusive(why, seen.now));
        }
        self.resolved = Some(class.resolved.clone().into());
        self.untried.insert("a dry run of the launch, which EC2 refuses for any copy of this class".into());
        Some(self.pass())
    }
}

/// Returns why the new spec will not do, although Karpenter calls any class ready that has an AMI and a subnet at all.
fn objection(scratch: &Class, seen: &Snapshot) -> Option<String> {
    let class = seen.class()?;
    let stranded = fit::stranded([&Offer::of(class), &Offer::of(scratch)], &seen.usage, seen.allow());
    if let Some(misfit) = stranded.first() {
        return Some(format!("{}: With the new spec, {}", misfit.reason, misfit.message()));
    }
    let subject = Subject { live: Some(scratch), ..seen.subject(&scratch.spec) };
    let finding = checks::misselected(&subject, &seen.subject(&class.spec));
    finding.map(|it| format!("{}: {}", it.reason, it.message)).or_else(|| releases::objection(scratch, seen))
}
