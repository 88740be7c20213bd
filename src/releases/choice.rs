//! Which version the class is to carry.
//!
//! A release and a commit go one after the other. In one change, a failure could be down to either, and the hash that a
//! pull request approves would change when a release fell due.

use super::candidates::Candidate;
use super::history::ReleaseHistory;
use super::{current_spec, has_commit, pinned, watch};
use crate::api::CandidateState;
use crate::class::earlier::{self, Earlier};
use crate::class::{
    Command, Keeping, Lifecycle, Mark, Record, Revision, Snapshot, follows_releases, lifecycle, rollback,
};
use crate::karpenter::ami::{self, Alias, Version};
use crate::rollout::History;
use crate::spec;

impl ReleaseHistory {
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
        if !follows_releases(&seen.desired.spec) {
            Some("the template names a version")
        } else if seen.desired.is_paused() {
            Some("the resource is paused")
        } else if watch::shown(seen).is_empty() {
            Some("nothing shows whether AWS has withdrawn it")
        } else if record.lifecycle.is_applying() {
            Some("a change is being written")
        } else if self.is_being_taken_up(record, seen) {
            Some("the operator has yet to take the class over")
        } else if self.is_pin_lost(seen) {
            // No commit could land with that pin, so waiting for one would never end.
            None
        } else if has_commit(record, seen) {
            Some("a change of the template is blocked at the gate, and goes first")
        } else if !due.release.is_taken() && is_unfinished(seen) {
            Some("the rollout before it has yet to succeed. `take` does not wait for that")
        } else {
            None
        }
    }

    /// Whether a new resource asks for just what the last one left. Until that has passed the gate, nothing is repaired.
    fn is_being_taken_up(&self, record: &Record, seen: &Snapshot) -> bool {
        if lifecycle::may_resume(record, seen) {
            return true;
        }
        let Some(class) = seen.class().filter(|_| record.lifecycle == Lifecycle::Unkept) else { return false };
        let declared = spec::drift_hash(&pinned(&seen.desired.spec, self.pinned_to.as_ref()).spec);
        Mark::on(class).is_some_and(|mark| mark.template == declared && mark.describes(class))
    }

    /// The version of the stable spec, if the template reverts the commits since, and those are still open. A
    /// release by itself is no commit: the template equals the stable one all through it.
    fn pin_of_revert(&self, record: &Record, seen: &Snapshot) -> Option<Version> {
        let keeping = record.lifecycle.latest()?;
        let before = before_candidate(keeping, &seen.history)?.template;
        // A version from before `releases` was turned on is not one to return to.
        let version = Alias::of(&before.spec)?.pin().filter(|version| self.known.contains_key(version))?;
        let declared = |version: &Version| pinned(&seen.desired.spec, Some(version));
        let current = &keeping.current.template.spec;
        let is_current = Alias::of(current).and_then(Alias::pin).is_some_and(|pin| declared(&pin).spec == *current);
        (declared(&version).spec == before.spec && !is_current).then_some(version)
    }

    /// For a class that carries no version of this family: what it runs, or else what the earlier classes do, or else
    /// the latest.
    fn first_pin(&self, record: &Record, seen: &Snapshot) -> Option<Version> {
        if let Some((class, spec)) = seen.class().zip(current_spec(record, seen)) {
            if !class.has_verdict() || !class.selects_as(&spec, "amiSelectorTerms") {
                return self.wanted.clone();
            }
            let running = ami::running(&self.family, class, &seen.usage);
            if running.is_some() || Alias::of(&spec).is_some_and(|it| it.is_latest() && it.family == self.family) {
                return running;
            }
        }
        let earlier = earlier::named(seen).filter_map(|earlier| self.settled_pin(earlier));
        earlier.min().or_else(|| self.latest.clone())
    }

    /// The version of an earlier class, leaving aside a change of version that is still open there.
    fn settled_pin(&self, earlier: &Earlier) -> Option<Version> {
        let record = Record::of(&earlier.desired);
        let keeping = record.lifecycle.landed()?;
        let before = before_candidate(keeping, &earlier.rollouts);
        let mut aliases = before.iter().chain([&*keeping.current]).filter_map(|it| Alias::of(&it.template.spec));
        aliases.find_map(|alias| alias.pin().filter(|_| alias.family == self.family))
    }
}

/// Returns the stable revision, while the class has a candidate.
fn before_candidate(keeping: &Keeping, history: &History) -> Option<Revision> {
    history.candidate()?;
    rollback::stable_spec(keeping.stable.as_deref()?, history).map(|(_, revision)| revision)
}

/// Whether a release must wait for the rollout under way, or a rollback would undo both.
///
/// A halted rollout will never succeed, and a release may mend it. Where a rollback has halted, though, any new node fails.
fn is_unfinished(seen: &Snapshot) -> bool {
    let Some(rollout) = seen.history.under_way() else { return false };
    let rolled_out = seen.desired.status.as_ref().and_then(|status| status.condition("RolledOut"));
    let is_idle = rolled_out.is_some_and(|it| it.status == "True") && rollout.status.launches_from.is_some();
    let awaits_first_node = is_idle && rollout.total() == 0 && rollout.status.last_bake_since.is_none();
    rollout.is_rollback() || rollout.abort().is_some() || !(rollout.is_halted() || awaits_first_node)
}

fn is_aborted(version: &Version, record: &Record, seen: &Snapshot) -> bool {
    let hash = spec::drift_hash(&pinned(&seen.desired.spec, Some(version)).spec);
    seen.history.blocking(&hash).is_some() && !Command::LiftAbort(&hash).is_given(&seen.desired, record)
}
