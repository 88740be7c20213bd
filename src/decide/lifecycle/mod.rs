//! The moves between the states of a [`Record`].
//!
//! [`accept()`] and [`abort()`] lead to a write of the class, so their result is stored first. Those of [`advance`] follow
//! from what can be seen in the cluster. If one is lost with the process, the next leader makes it again.

mod abort;
mod accept;
pub mod deletion;
pub mod order;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

pub use abort::{Undo, abort, undo};
pub use accept::{accept, purpose};

use crate::api::{Change, Impact, OnFailure, Outcome, PastChange, PreflightCheck, Template};
use crate::decide::gate::baseline;
use crate::decide::gate::proposal;
use crate::decide::lifecycle::order::Order;
use crate::decide::preflight::Preflight;
use crate::decide::record::mark::Mark;
use crate::decide::record::{Applying, Keeping, Lifecycle, Premise, Purpose, Record, v1};
use crate::decide::rollout::RolloutState;
use crate::decide::status::whole_seconds;
use crate::decide::{Notice, Snapshot};
use crate::karpenter::Class;
use crate::spec;

const HISTORY: usize = 10;
const PATHS_IN_HISTORY: usize = 10;
/// A write that lands this much later than it was let through starts its rollout anew.
const LATE: SignedDuration = SignedDuration::from_secs(5);

/// Makes every move that needs no request. Returns the news, if a revision has landed.
pub fn advance(record: &mut Record, seen: &Snapshot) -> Option<Notice> {
    let has_landed =
        matches!(&record.lifecycle, Lifecycle::Applying(it) if carries(seen.class(), &record.keeper, &it.next));
    let news = has_landed.then(|| land(record, seen.now)).flatten();
    let is_paused = seen.desired.is_paused();
    record.lifecycle = match std::mem::take(&mut record.lifecycle) {
        Lifecycle::Applying(applying) if is_paused || !premise_holds(&applying, seen) => applying.prior,
        other => other,
    };
    record.lifecycle = match std::mem::take(&mut record.lifecycle) {
        Lifecycle::Keeping(keeping) if is_paused || is_disputed(&keeping, seen) => Lifecycle::Paused(keeping),
        other => other,
    };
    let is_reverting = record.lifecycle.latest().is_some_and(|keeping| proposal::is_free_revert(keeping, record, seen));
    match &mut record.lifecycle {
        Lifecycle::Unkept => {}
        Lifecycle::Applying(applying) if applying.purpose == Purpose::Revert => {}
        Lifecycle::Applying(applying) => follow_ignored(&mut applying.next, is_reverting, seen),
        Lifecycle::Keeping(keeping) => follow_ignored(keeping, is_reverting, seen),
        Lifecycle::Paused(keeping) => remember_ignored(keeping, seen),
    }
    abort::follow_cancellation(record, seen);
    follow_wave_orders(record, seen);
    follow_rollout(record, seen);
    news
}

/// Starts `check` for the current template, unless it is running or has a verdict.
pub fn begin_preflight(record: &mut Record, check: PreflightCheck, seen: &Snapshot) {
    let subject = preflight_subject(record, seen.template(), seen);
    record.preflight.get_or_insert_with(|| Preflight::new(subject).into()).begin(check, seen);
}

/// Moves the pre-flight on, or ends it if it is for a change that is no longer wanted.
pub fn advance_preflight(record: &mut Record, seen: &Snapshot) {
    let running = record.preflight.take().filter(|_| record.cancelled.is_none());
    let Some(mut preflight) = running.filter(|it| it.is_for(&preflight_subject(record, seen.template(), seen), seen))
    else {
        return;
    };
    if preflight.failed_attempt().is_some_and(|id| Order::Rerun(&id).is_given(&seen.desired, record)) {
        preflight.again();
    }
    preflight.follow(seen);
    record.preflight = Some(preflight);
}

/// Why the pre-flight of `template` has failed, if it has.
pub fn failed_preflight<'a>(record: &'a Record, template: &Template, seen: &Snapshot) -> Option<&'a str> {
    record.preflight.as_ref()?.failure_of(|| preflight_subject(record, template, seen))
}

fn preflight_subject(record: &Record, template: &Template, seen: &Snapshot) -> String {
    let ignore = &seen.desired.spec.ignore;
    spec::digest(json!([
        record.keeper,
        record.lifecycle.landed_revision(),
        template.api_version,
        template.spec,
        ignore
    ]))
}

/// Whether the pause is over, and has left the class as it was.
pub fn may_resume(record: &Record, seen: &Snapshot) -> bool {
    !seen.desired.is_paused() && matches!(&record.lifecycle, Lifecycle::Paused(keeping) if keeping.is_on(seen.class()))
}

/// Ends a pause that is over. The class must have been read after the resource: a watch that lags may hide an edit,
/// which would then be taken for damage.
pub fn resume(record: &mut Record, seen: &Snapshot) {
    if may_resume(record, seen) {
        *record = resumed(record, seen);
    }
}

/// The record as it would be if the pause ended now.
pub fn resumed(record: &Record, seen: &Snapshot) -> Record {
    match &record.lifecycle {
        Lifecycle::Paused(keeping) if keeping.is_on(seen.class()) => {
            Record { lifecycle: Lifecycle::Keeping(keeping.clone()), ..record.clone() }
        }
        _ => record.clone(),
    }
}

/// Whether the class has the mark that only the write of this revision sets.
fn carries(class: Option<&Class>, keeper: &str, keeping: &Keeping) -> bool {
    class.and_then(Mark::on).is_some_and(|mark| mark.keeper == keeper && mark.revision == keeping.in_force.number)
}

/// A revision that follows the one in force is written whatever happens meanwhile: it may have landed unseen, and an
/// older one must never come back. One that starts to keep a class is called off unless all is as the gate saw it.
fn premise_holds(applying: &Applying, seen: &Snapshot) -> bool {
    applying.premise == Premise::InForce
        || seen.class.is_none()
        || (applying.premise == baseline::premise_of(seen.class()) && applying.next.in_force.is_for(seen))
}

/// A record in format `v1:` names no resource, so it may have come from a backup. It was also written after the class,
/// so it may be a template behind. It is taken as enforced here only where the class bears it out.
fn is_disputed(keeping: &Keeping, seen: &Snapshot) -> bool {
    let stored = seen.desired.status.as_ref().and_then(|status| status.record.as_deref());
    let Some(class) = seen.class().filter(|_| stored.is_some_and(v1::is)) else { return false };
    let ours = Mark::new(seen.desired.uid(), keeping, Some(class));
    let agrees = Mark::on(class)
        .is_some_and(|it| (it.revision, it.template, it.tag) == (ours.revision, ours.template, ours.tag));
    !agrees && !keeping.is_on(Some(class))
}

fn follow_ignored(keeping: &mut Keeping, is_reverting: bool, seen: &Snapshot) {
    let declared = &seen.desired.spec;
    let is_new = |text: &&String| !keeping.in_force.ignore.contains(text);
    let is_usable = |text: &&String| {
        crate::decide::gate::validate::pointer(text, declared, seen.class().map(|it| &it.spec)).is_ok()
    };
    let added: Vec<_> = declared.ignore.iter().filter(is_new).filter(is_usable).cloned().collect();
    // A revert must first put back what its commit overwrote there, or the new pointer would freeze that value.
    if !added.is_empty() && !is_reverting {
        keeping.in_force = keeping.in_force.also_ignoring(&added).into();
    }
    remember_ignored(keeping, seen);
}

fn remember_ignored(keeping: &mut Keeping, seen: &Snapshot) {
    let now_ignored = seen.class().map(|class| keeping.in_force.ignored_in(&class.spec));
    if now_ignored.is_some() && now_ignored != keeping.in_force.ignored {
        Arc::make_mut(&mut keeping.in_force).ignored = now_ignored;
    }
}

/// Lets a wave start that a person has approved, and ends a halt that one has retried.
fn follow_wave_orders(record: &mut Record, seen: &Snapshot) {
    let (plan, is_given) = (&seen.desired.spec.rollout.waves, |order: Order| order.is_given(&seen.desired, record));
    let Some(waves) = record.lifecycle.latest().map(|keeping| &keeping.rollout.waves) else { return };
    let is_approved = waves.awaited_approval(plan).is_some_and(|wave| is_given(Order::ApproveWave(&wave)));
    let is_retried = waves.halted().is_some_and(|halt| is_given(Order::LiftHalt(&halt)));
    let Lifecycle::Keeping(Keeping { rollout, .. }) = &mut record.lifecycle else { return };
    if is_approved {
        rollout.waves.approve(plan);
    }
    if is_retried {
        rollout.waves.resume();
        rollout.failed.clear();
        record.evidence.forget_failures();
    }
}

/// Remembers what the nodes show now, and the state that this has brought the rollout to.
fn follow_rollout(record: &mut Record, seen: &Snapshot) {
    if !seen.is_complete {
        return;
    }
    if let Lifecycle::Keeping(keeping) | Lifecycle::Paused(keeping) = &mut record.lifecycle
        && keeping.in_force.is_for(seen)
    {
        keeping.rollout.end_abort();
    }
    let verdict = record.judge(seen.facts());
    if let Lifecycle::Keeping(keeping) | Lifecycle::Paused(keeping) = &mut record.lifecycle {
        keeping.rollout.follow(&verdict);
        keeping.rollout.last_good.iter_mut().zip(seen.class()).for_each(|(good, class)| good.follow_kubernetes(class));
        keeping.rollout.waves.halt_at_failure(&verdict, &seen.desired.spec.rollout.waves, seen.now);
        // Whoever asks for aborts after the upgrade means this failure too.
        keeping.rollout.is_inherited &= seen.desired.spec.rollout.on_failure == OnFailure::Abort;
        if verdict.state == RolloutState::Done {
            conclude(&mut record.history, Outcome::RolledOut);
        }
    }
    record.evidence = verdict.evidence;
}

/// Ends the entries that are still rolling out.
fn conclude(history: &mut [PastChange], outcome: Outcome) {
    history.iter_mut().filter(|past| past.outcome == Outcome::RollingOut).for_each(|past| past.outcome = outcome);
}

/// The revision that is being applied has been written just now. If that is long after it was let through, the nodes
/// launched meanwhile are not its own.
pub fn written_at(record: &mut Record, now: Timestamp) {
    if let Lifecycle::Applying(applying) = &mut record.lifecycle
        && applying.starts_rollout
        && let Some(lag) = applying.next.rollout.lag.as_mut().filter(|lag| now.duration_since(lag.time) > LATE)
    {
        lag.time = now;
        applying.next.rollout.since = Some(now);
    }
}

/// The write of the revision that was being applied has landed.
pub fn land(record: &mut Record, now: Timestamp) -> Option<Notice> {
    let Lifecycle::Applying(applying) = &record.lifecycle else { return None };
    let Applying { next, purpose, change, starts_rollout, manager, prior, .. } = (**applying).clone();
    let history = &mut record.history;
    match (purpose, &change) {
        (Purpose::Abort, _) => {
            let began = prior.latest().and_then(|aborted| aborted.rollout.since).map(whole_seconds);
            let is_it = |past: &&mut PastChange| {
                past.outcome == Outcome::RollingOut
                    || (past.impact != Impact::None && Some(&past.time) >= began.as_ref())
            };
            history.iter_mut().find(is_it).into_iter().for_each(|past| past.outcome = Outcome::Aborted);
        }
        (_, Some(change)) => {
            if starts_rollout {
                conclude(history, if purpose == Purpose::Revert { Outcome::Reverted } else { Outcome::Superseded });
            }
            let outcome = if starts_rollout { Outcome::RollingOut } else { Outcome::RolledOut };
            history.insert(0, entry(change, manager, outcome, now));
            history.truncate(HISTORY);
        }
        (_, None) => {}
    }
    let notice = Notice::landed(purpose, &next, change.as_deref(), now);
    record.lifecycle = Lifecycle::Keeping(next);
    (record.preflight, record.holding) = (None, None);
    Some(notice)
}

fn entry(change: &Change, manager: String, outcome: Outcome, now: Timestamp) -> PastChange {
    PastChange {
        time: whole_seconds(now),
        hash: change.hash.clone(),
        manager,
        impact: change.impact,
        paths: change.paths.iter().take(PATHS_IN_HISTORY).cloned().collect(),
        values: change.values.iter().take(PATHS_IN_HISTORY).cloned().collect(),
        outcome,
    }
}
