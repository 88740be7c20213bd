//! Which version the class is to carry.
//!
//! A release and a commit go one after the other. In one change, a failure could be down to either, and the hash that a
//! pull request approves would change when a release fell due.

use super::candidates::Candidate;
use super::ledger::Ledger;
use super::{current_spec, has_commit, pinned, watch};
use crate::api::CandidateState;
use crate::decide::lifecycle::order::Order;
use crate::decide::record::mark::Mark;
use crate::decide::record::{Keeping, Lifecycle, Record};
use crate::decide::rollout::{FailureKind, Progress, RolloutState};
use crate::decide::{Snapshot, after};
use crate::karpenter::ami::{self, Alias, Version};
use crate::spec;

impl Ledger {
    /// None while nothing says which version the nodes have, or which there is.
    pub(super) fn choose(&self, record: &Record, seen: &Snapshot) -> Option<Version> {
        let (carried, has_commit) = (self.carried(record, seen), has_commit(record, seen));
        // With another version, an aborted template would pass for a new one.
        let aborted =
            self.wanted.iter().chain(&carried).find(|version| has_commit && is_aborted(version, record, seen));
        if let Some(version) = aborted.cloned().or_else(|| self.pin_of_revert(record, seen)) {
            return Some(version);
        }
        let Some(carried) = carried else { return self.first_pin(record, seen) };
        let due = self.candidates(seen).into_iter().find(|candidate| candidate.state == CandidateState::Due);
        Some(due.filter(|due| self.obstacle(due, record, seen).is_none()).map_or(carried, |due| due.version.clone()))
    }

    /// Why a release that is due does not go to the gate yet.
    pub(super) fn obstacle(&self, due: &Candidate, record: &Record, seen: &Snapshot) -> Option<&'static str> {
        if !super::are_followed(&seen.desired.spec) {
            Some("the template names a version")
        } else if seen.desired.is_paused() {
            Some("the resource is paused")
        } else if watch::shown(seen).is_empty() {
            Some("nothing shows whether AWS has taken it back")
        } else if matches!(record.lifecycle, Lifecycle::Applying(_)) {
            Some("a change is being written")
        } else if self.is_being_taken_up(record, seen) {
            Some("the resource has yet to take up the class")
        } else if self.is_pin_lost(seen) {
            // No commit could land with that pin, so waiting for one would never end.
            None
        } else if has_commit(record, seen) {
            Some("a change of the template is held, and goes first")
        } else {
            let is_unfinished = || {
                let verdict = record.judge(seen.facts());
                let has_ended = matches!(verdict.state, RolloutState::Done | RolloutState::Failed);
                // A class that cannot launch will never finish.
                let cannot_launch = verdict.failure_of(&[FailureKind::ClassNotReady, FailureKind::NodesNotJoining]);
                let has_ended = has_ended || cannot_launch.is_some();
                !has_ended && verdict.progress != Progress::NodesCurrent
            };
            (!due.sighting.is_ordered() && is_unfinished())
                .then_some("the change before it has yet to finish. `take` does not wait for that")
        }
    }

    /// Whether a new resource asks for just what the last one left. Until that has passed the gate, nothing is repaired.
    fn is_being_taken_up(&self, record: &Record, seen: &Snapshot) -> bool {
        let Some(class) = seen.class().filter(|_| record.lifecycle == Lifecycle::Unkept) else { return false };
        let declared = spec::drift_hash(&pinned(&seen.desired.spec, self.in_force.as_ref()).spec);
        Mark::on(class).is_some_and(|mark| mark.template == declared && mark.describes(class))
    }

    /// The version of the last good spec, if the template takes back the commits since, and those are still open. A
    /// release by itself is no commit: the template equals the last good one all through it.
    fn pin_of_revert(&self, record: &Record, seen: &Snapshot) -> Option<Version> {
        let keeping = record.lifecycle.latest().filter(|keeping| keeping.rollout.is_open())?;
        let before = &keeping.rollout.last_good.as_ref()?.revision.as_ref()?.template;
        // A version from before `releases` was turned on is not one to return to.
        let version = Alias::of(&before.spec)?.pin().filter(|version| self.known.contains_key(version))?;
        let declared = |version: &Version| pinned(&seen.desired.spec, Some(version));
        let in_force = &keeping.in_force.template.spec;
        let is_in_force = Alias::of(in_force).and_then(Alias::pin).is_some_and(|pin| declared(&pin).spec == *in_force);
        (declared(&version).spec == before.spec && !is_in_force).then_some(version)
    }

    /// For a class that carries no version of this family: what it runs, or else what the earlier classes do, or else
    /// the latest.
    fn first_pin(&self, record: &Record, seen: &Snapshot) -> Option<Version> {
        if let Some((class, spec)) = seen.class().zip(current_spec(record, seen)) {
            if !class.has_verdict() || class.spec.get("amiSelectorTerms") != spec.get("amiSelectorTerms") {
                return self.wanted.clone();
            }
            let running = ami::running(&self.family, class, &seen.usage);
            if running.is_some() || Alias::of(&spec).is_some_and(|it| it.is_latest() && it.family == self.family) {
                return running;
            }
        }
        let earlier = after::named(seen).filter_map(|earlier| self.settled_pin(&Record::of(earlier)));
        earlier.min().or_else(|| self.latest.clone())
    }

    /// The version of an earlier class, leaving aside a change of version that is still open there.
    fn settled_pin(&self, earlier: &Record) -> Option<Version> {
        let Keeping { in_force, rollout, .. } = earlier.lifecycle.landed()?;
        let before = rollout.last_good.as_ref().filter(|_| rollout.is_open()).and_then(|good| good.revision.as_ref());
        let mut aliases = before.into_iter().chain([in_force]).filter_map(|it| Alias::of(&it.template.spec));
        aliases.find_map(|alias| alias.pin().filter(|_| alias.family == self.family))
    }
}

fn is_aborted(version: &Version, record: &Record, seen: &Snapshot) -> bool {
    let hash = spec::drift_hash(&pinned(&seen.desired.spec, Some(version)).spec);
    let was_written = record.lifecycle.latest().is_some_and(|keeping| keeping.rollout.has_aborted(&hash).is_some());
    (was_written || record.cancelled.as_ref() == Some(&hash))
        && !Order::LiftAbort(&hash).is_given(&seen.desired, record)
}
