//! The class check: what Karpenter makes of the scratch class.

use jiff::{SignedDuration, Timestamp};

use super::{Phase, Preflight};
use crate::api::PreflightCheck;
use crate::decide::Snapshot;
use crate::decide::backoff::later;

/// A new instance profile takes a few seconds to be usable, and Karpenter may call the class not ready meanwhile.
const NOT_READY_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// Some faults, such as an alias version that does not exist, leave a class `Ready=Unknown` for ever.
const RESOLVE_LIMIT: SignedDuration = SignedDuration::from_mins(2);

/// When `Ready=False` counts, and when anything else but `Ready=True` does.
pub(super) fn deadlines(since: Timestamp, seen: &Snapshot) -> [Timestamp; 2] {
    let limit = seen.desired.spec.rollout.join_timeout().clamp(NOT_READY_GRACE, RESOLVE_LIMIT);
    [later(since, NOT_READY_GRACE), later(since, limit)]
}

impl Preflight {
    pub(super) fn follow_class(&mut self, since: Timestamp, seen: &Snapshot) -> Option<Phase> {
        let [has_lasted, is_late] = deadlines(since, seen).map(|deadline| seen.now >= deadline);
        let judged = self.live_class(seen).filter(|class| class.ready.is_some() && !class.is_ahead_of_karpenter());
        let Some(class) = judged else {
            let why = "Karpenter has not reported on the scratch class. Is it running?";
            return is_late.then(|| self.inconclusive(why.into(), seen.now));
        };
        let Some(ready) = class.not_ready() else {
            self.resolved = Some(class.resolved.clone().into());
            self.passed = PreflightCheck::Class;
            return Some(if self.goal == PreflightCheck::Node { self.next_node(seen) } else { Phase::Idle });
        };
        let has_failed = if ready.is_false() { has_lasted } else { is_late };
        let (reason, message) = (&ready.reason, ready.message.trim_end_matches('.'));
        let why = format!("Karpenter does not call a copy of the class ready: {reason}: {message}.");
        has_failed.then_some(Phase::Failed { why })
    }
}
