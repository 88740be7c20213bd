//! `status.history` and `status.change`, as views of the class's rollouts.

use crate::api::{Change, Outcome, PastChange, Phase};
use crate::class::Lifecycle;
use crate::rollout::{History, Rollout};
use crate::time::whole_seconds;

const PATHS: usize = 10;

/// Returns the rollouts that have written a change to the class, oldest first.
fn written(history: &History) -> Vec<&Rollout> {
    let mut all = history.in_order();
    all.retain(|it| it.changes_class() && (it.status.started_at.is_some() || it.has_succeeded()));
    all
}

pub fn latest_change(history: &History) -> Option<&Change> {
    written(history).last()?.spec.change.as_ref()
}

pub fn being_applied(lifecycle: &Lifecycle) -> Option<&Change> {
    let Lifecycle::Applying(applying) = lifecycle else { return None };
    applying.rollouts.last()?.spec.change.as_ref()
}

/// Returns the changes of the template, newest first. The rollback after an abort is none, since nobody asked for its spec.
pub fn changes(history: &History) -> Vec<PastChange> {
    let entry = |rollout: &Rollout| {
        let change = rollout.spec.change.as_ref()?;
        Some(PastChange {
            time: whole_seconds(rollout.status.started_at.or(rollout.status.ended_at)?),
            hash: change.hash.clone(),
            manager: rollout.spec.requested_by.clone()?,
            impact: change.impact,
            paths: change.paths.iter().take(PATHS).cloned().collect(),
            values: change.values.iter().take(PATHS).cloned().collect(),
            outcome: outcome(rollout, history),
        })
    };
    written(history).into_iter().rev().filter_map(entry).collect()
}

fn outcome(rollout: &Rollout, history: &History) -> Outcome {
    // The rollouts of outside causes that follow a change carry it on.
    let mut later = history.started().iter().skip_while(|it| it.name() != rollout.name()).skip(1).peekable();
    let mut carriers = vec![rollout];
    while let Some(next) = later.next_if(|next| !next.changes_class()) {
        carriers.push(next);
    }
    let next_change = later.next();
    let is_undone = rollout.status.phase == Phase::RolledBack && next_change.is_none_or(|next| next.is_rollback());
    if is_undone && carriers.iter().any(|it| it.has_action(crate::api::Verb::Abort)) {
        Outcome::Aborted
    } else if carriers.iter().any(|it| it.status.rolled_out_at.is_some()) {
        Outcome::RolledOut
    } else if is_undone {
        Outcome::Reverted
    } else if next_change.is_some() {
        Outcome::Superseded
    } else {
        Outcome::RollingOut
    }
}
