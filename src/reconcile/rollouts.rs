//! The rollouts' lane: it stores each rollout as the rules have left it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Request, Step};
use crate::api::{Change, RolloutCause};
use crate::backoff::Backoff;
use crate::class::{Applying, Error, Lifecycle, Problem, rollouts};
use crate::rollout::{Rollout, RolloutWrite};
use crate::time::later;

/// In a busy cluster some workload always comes or goes, and the baseline follows it no more often than this.
const BASELINE_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct RolloutLane {
    is_busy: bool,
    failures: u32,
    retry_at: Option<Timestamp>,
    last_write: Timestamp,
    /// The rollout as the latest successful write has stored it.
    last_stored: Option<Arc<Rollout>>,
    /// Why the latest write has failed.
    problem: Option<Problem>,
}

/// A change that the gate has blocked.
pub(super) struct AtGate {
    pub cause: RolloutCause,
    pub change: Change,
    pub why: String,
}

impl Step<'_> {
    pub(super) fn is_storing_rollouts(&self) -> bool {
        self.state.rollouts.is_busy
    }

    /// Returns why rollouts cannot be read or written, if they cannot.
    pub(super) fn rollouts_problem(&self) -> Option<Problem> {
        self.seen.rollouts_error.as_ref().map(Error::about_rollouts).or(self.state.rollouts.problem.clone())
    }

    /// Whether a write must wait for the stored rollouts to catch up. They must have the current spec, which a rollback of
    /// that write may need.
    pub(super) fn awaits_rollouts(&self, applying: &Applying) -> bool {
        let (record, stored) = (&self.state.stored.record, &self.seen.rollouts);
        let Lifecycle::Keeping(keeping) = &record.lifecycle else { return false };
        let has_current = stored.latest().is_some_and(|latest| latest.spec.spec_digest == keeping.current.digest());
        let are_stored = record.unrecorded.is_empty() && has_current;
        !applying.rollouts.is_empty() && !are_stored
    }

    pub(super) fn store_rollouts(&mut self) {
        let (seen, lane) = (self.seen, &mut self.state.rollouts);
        if lane.is_busy || !rollouts::are_writable(&self.state.stored.record, seen) {
            return;
        }
        let mut history = seen.history.clone();
        if let Some(AtGate { cause, change, why }) = self.at_gate.take() {
            rollouts::block_at_gate(&mut history, cause, change, &why, seen);
        }
        let Some(write) = history.next_write(&seen.rollouts) else {
            lane.problem = None;
            return;
        };
        let is_routine = matches!(&write, RolloutWrite::Update(new) if seen.rollouts.get(new.name()).is_some_and(|old| differ_only_in_baseline(old, new)));
        // The same write is due again only if another leader has undone it, and the two must not loop at full speed.
        let is_repeated = match (&write, &lane.last_stored) {
            (RolloutWrite::Update(new), Some(last)) => new.spec == last.spec && new.status == last.status,
            _ => false,
        };
        let due = lane.retry_at.max((is_routine || is_repeated).then(|| later(lane.last_write, BASELINE_EVERY)));
        if due > Some(seen.now) {
            return self.wake(due);
        }
        lane.is_busy = true;
        self.send(Request::WriteRollout(write));
    }

    pub(super) fn rollout_answered(&mut self, write: RolloutWrite, result: Result<Answer, Error>) {
        let (lane, now) = (&mut self.state.rollouts, self.seen.now);
        (lane.is_busy, lane.last_write) = (false, now);
        let error = match (&write, result) {
            // The same write would otherwise be sent again at once, and for ever.
            (RolloutWrite::Create(sent) | RolloutWrite::Update(sent), Ok(Answer::Rollout(stored)))
                if (&sent.spec, &sent.status) != (&stored.spec, &stored.status) =>
            {
                Error::Refused(format!("the API server drops or alters fields of NodeClassRollout {}", sent.name()))
            }
            (_, Ok(answer)) => {
                lane.last_stored = if let Answer::Rollout(stored) = answer { Some(stored) } else { None };
                (lane.failures, lane.retry_at, lane.problem) = (0, None, None);
                return;
            }
            (_, Err(error)) => error,
        };
        let asked_for = if let Error::Throttled { wait, .. } = error { wait } else { Duration::ZERO };
        lane.retry_at = Some(later(now, Backoff::PASSING.wait(lane.failures, now).max(asked_for)));
        lane.failures = lane.failures.saturating_add(1);
        if matches!(error, Error::Conflict | Error::NotFound) {
            // The watch is about to deliver whatever got in the way.
            let (RolloutWrite::Create(rollout) | RolloutWrite::Update(rollout) | RolloutWrite::Delete(rollout)) =
                &write;
            self.state.latest.forget_rollout(rollout.name());
        } else {
            lane.problem = Some(error.about_rollouts());
            self.effects.push(Effect::Failed(error.about_rollouts()));
        }
    }
}

fn differ_only_in_baseline(old: &Rollout, new: &Rollout) -> bool {
    let mut old = old.clone();
    let had_one = std::mem::replace(&mut old.status.baseline, new.status.baseline.clone()).is_some();
    had_one && new.status.baseline.is_some() && old == *new
}
