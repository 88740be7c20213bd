//! The warnings about a template, which both the resource's status and `plan` give.

use serde_json::Value;

use crate::api::{Change, OnFailure, Warning};
use crate::class::rollback::{self, NoRollback};
use crate::class::{Applying, Snapshot, earlier};
use crate::karpenter::warnings;
use crate::ownership::tracking;
use crate::rollout::{Fleet, History, failed};
use crate::{checks, preflight};

/// Returns the warnings for a class with this spec.
pub fn about_spec(seen: &Snapshot, spec: &Value) -> Vec<Warning> {
    let declared = &seen.desired.spec;
    let mut found = Vec::new();
    if let Some(class) = seen.class() {
        found.extend(tracking::prune_risks(&class.metadata, &declared.template.metadata, &class.owners()));
        found.extend(warnings::about_amis(class, spec, seen.kubernetes_minor));
    }
    found.extend(checks::run(&seen.subject(spec)).into_iter().map(Warning::from));
    found.extend(earlier::flaw(seen).map(|why| Warning::new("OrderBroken", why)));
    found.extend(warnings::idle_pointers(&declared.ignore, spec));
    found.extend(seen.class().map(|class| warnings::doubts(class, seen.release(), &seen.usage)).unwrap_or_default());
    if preflight::check_for(seen) < declared.rollout.preflight.check {
        let message = "spec.rollout.preflight needs Karpenter 1.0 or later, so changes go ahead without one.";
        found.push(Warning::new("PreflightUnavailable", message));
    }
    found
}

/// Warns if the candidate could not be rolled back. `stable` is the digest that the record or the mark has.
pub fn abort_unavailable(stable: Option<&str>, history: &History, seen: &Snapshot) -> Option<Warning> {
    let latest = history.latest().filter(|_| history.may_blame_candidate())?;
    let is_left_to_a_person = latest.is_halted()
        && seen.desired.spec.rollout.on_failure == OnFailure::Abort
        && latest.status.baseline.as_ref().is_some_and(|baseline| baseline.failing_at_upgrade);
    let message = match rollback::target(stable, seen.storage_version(), Fleet::new(history, seen.facts())) {
        Err(NoRollback::NotTheCause(_)) => return None,
        Err(why) => {
            format!("Neither `nodeclass-keeper abort` nor onFailure: Abort can roll the latest change back: {why}.")
        }
        Ok(_) if is_left_to_a_person => format!(
            "The latest change had failed before the operator was upgraded. An upgrade never replaces a node, so it is not \
             rolled back automatically. To roll it back, run `nodeclass-keeper abort {}`.",
            seen.desired.name()
        ),
        Ok(_) => return None,
    };
    Some(Warning::new("AbortUnavailable", message))
}

/// Warns if the change that is about to be written could not be rolled back.
pub(super) fn rollback_after(applying: &Applying, seen: &Snapshot) -> Option<Warning> {
    let mut history = seen.history.clone();
    applying.rollouts.iter().for_each(|rollout| history.add(rollout.clone()));
    abort_unavailable(applying.next.stable.as_deref(), &history, seen).filter(|_| seen.rollouts_error.is_none())
}

/// Warns of a template that still has a change in it which has failed in this class.
pub(super) fn failed_before(change: &Option<Change>, seen: &Snapshot) -> Option<Warning> {
    let history = &seen.history;
    let rollout = failed::template(history, &seen.template_hash())
        .or_else(|| failed::change_in(history, &change.as_ref()?.values))?;
    let message = format!(
        "This template still has the change of {}, which has failed in this class ({}). {}",
        rollout.name(),
        rollout.spec.summary,
        rollout.status.message
    );
    Some(Warning::new("FailedBefore", message))
}
