//! The move to a template that has passed the gate, and the rollout that begins with it.

use jiff::Timestamp;

use super::State;
use super::baseline::{Baseline, Source};
use super::proposal::Proposal;
use crate::api::{Change, Impact, LaunchSource, MAX_LISTED, NodeClassRolloutSpec, RolloutCause, Verb};
use crate::class::{Applying, Command, Keeping, Lifecycle, Missed, Purpose, Record, Snapshot, rollback, rollouts};
use crate::karpenter::{self, Stage, drift};
use crate::rollout::{History, Rollout};
use crate::{NAME, releases};

pub const UNKNOWN_MANAGER: &str = "unknown";

/// Returns the state that follows once `proposal` has passed the gate.
pub fn accept(state: &State, baseline: &Baseline, proposal: &Proposal, seen: &Snapshot) -> Applying {
    let (record, purpose) = (&state.record, purpose(baseline, proposal));
    // A revision that was being applied may have landed, so it is the one to follow and to return to.
    let (prior, mut rollouts) = match &record.lifecycle {
        Lifecycle::Applying(applying) => (Lifecycle::Keeping(applying.next.clone()), applying.rollouts.clone()),
        other => (other.clone(), Vec::new()),
    };
    let mut history = seen.history.clone();
    rollouts.iter().for_each(|rollout| history.add(rollout.clone()));

    // This does not go by the nodes that it replaces: a change that spares every running node can still break the next.
    let prediction = &proposal.prediction;
    let alters_nodes = prediction.impact() != Impact::None || !prediction.missed.is_empty() || proposal.is_rollback;
    let (mut stable, mut cause) = (baseline.stable.clone(), cause(record, baseline, seen));
    if alters_nodes {
        let (digest, as_found) = stable_after(record, baseline, &history, seen);
        stable = if proposal.is_rollback { baseline.stable.clone() } else { digest };
        rollouts.extend(as_found.filter(|_| !proposal.is_rollback));
        if stable.take_if(|stable| proposal.is_rollback || *stable == proposal.revision.digest()).is_some() {
            cause = RolloutCause::Rollback;
        }
    }

    let preflight = state.preflight.as_ref().map(|preflight| preflight.status(seen));
    let change = proposal.change().map(|change| Change { preflight: preflight.clone(), ..change });
    let author = if cause == RolloutCause::Release { Some(NAME) } else { seen.desired.template_manager() };
    let spec = NodeClassRolloutSpec {
        requested_by: Some(author.unwrap_or(UNKNOWN_MANAGER).into()),
        write_id: rollouts::write_id(record, &proposal.revision),
        ..rollouts::spec_of(cause, &proposal.revision, change)
    };
    let rollout = if alters_nodes {
        let mut rollout = rollouts::of_write(spec, &proposal.revision, prediction, record, seen);
        let target = baseline.stable.as_deref().and_then(|digest| history.with_spec(digest));
        rollout.spec.rollback_to = target.filter(|_| proposal.is_rollback).map(|it| it.name().into());
        Some(rollout)
    } else if cause == RolloutCause::Adoption {
        let summary = if purpose == Purpose::Create { "Created the class".into() } else { spec.summary.clone() };
        Some(Rollout::succeeded(NodeClassRolloutSpec { summary, ..spec }, seen.now))
    } else {
        spec.change.is_some().then(|| without_nodes(spec, seen.now))
    };
    rollouts.extend(rollout.map(|mut rollout| {
        rollouts::note_preflight(&mut rollout, preflight.as_ref());
        note_approval(&mut rollout, record, proposal, seen);
        rollout
    }));

    let missed = match missed(&prediction.missed, seen.now) {
        _ if prediction.impact() == Impact::Replace => None,
        Some(missed) => Some(missed),
        None => missed_so_far(record, baseline, seen),
    };
    let next = Keeping { current: proposal.revision.clone(), stable, missed };
    Applying { next, purpose, rollouts, precondition: baseline.precondition(), prior }
}

pub fn purpose(baseline: &Baseline, proposal: &Proposal) -> Purpose {
    match baseline.source {
        _ if proposal.is_rollback => Purpose::Revert,
        Source::Current(_) | Source::Resumed(_) | Source::Edited(_) => Purpose::Update,
        Source::Foreign(_) => Purpose::Adopt,
        Source::Missing => Purpose::Create,
    }
}

pub fn cause(record: &Record, baseline: &Baseline, seen: &Snapshot) -> RolloutCause {
    match baseline.source {
        Source::Foreign(_) | Source::Missing => RolloutCause::Adoption,
        _ if releases::has_commit(record, seen) => RolloutCause::Template,
        _ => RolloutCause::Release,
    }
}

/// Returns the record of a change that alters no node. It never begins, and so supersedes no rollout.
fn without_nodes(spec: NodeClassRolloutSpec, now: Timestamp) -> Rollout {
    let mut rollout = Rollout::succeeded(NodeClassRolloutSpec { revision: None, ..spec }, now);
    rollout.status.started_at = None;
    rollout
}

fn note_approval(rollout: &mut Rollout, record: &Record, proposal: &Proposal, seen: &Snapshot) {
    if let Some(pending) = seen.history.pending() {
        rollout.status.actions.clone_from(&pending.status.actions);
    }
    let by = if Command::Approve(&proposal.hash).is_given(&seen.desired, record) {
        rollouts::commander(seen)
    } else if seen.desired.spec.rollout.approved_hash.trim() == proposal.hash {
        "spec.rollout.approvedHash"
    } else {
        return;
    };
    if !rollout.has_action(Verb::Approve) {
        rollout.record_action(Verb::Approve, by, None, seen.now);
    }
}

/// Returns the digest of the spec that a rollback of the new change would write. If that is the class as it stands and no
/// rollout holds it yet, it also returns one that does.
fn stable_after(
    record: &Record,
    baseline: &Baseline,
    history: &History,
    seen: &Snapshot,
) -> (Option<String>, Option<Rollout>) {
    let is_stored = |digest: &String| rollback::stable_spec(digest, history).is_some();
    // Where a NodePool's edit has halted a rollout, the class's spec is not what failed.
    let has_failed = history.latest().is_some_and(|it| it.is_halted() && it.spec.cause != RolloutCause::NodePool);
    // A candidate will do only in a class where no spec has succeeded yet.
    let has_no_better = |earlier: Option<&String>| history.stable().is_none() && !earlier.is_some_and(is_stored);
    let is_stable = |earlier: Option<&String>| !has_failed && (history.candidate().is_none() || has_no_better(earlier));
    let before_candidate = |earlier: Option<&String>| earlier.filter(|_| history.candidate().is_some()).cloned();

    let earlier = baseline.stable.as_ref();
    let (leaving_spec_is_stable, fallback_digest) = match baseline.source {
        Source::Current(_) => (is_stable(earlier), before_candidate(earlier)),
        Source::Resumed(_) => {
            (is_stable(earlier) && (history.candidate().is_none() || most_nodes_fit(seen)), before_candidate(earlier))
        }
        // Rolling back to an edit by hand that few nodes have would replace the rest.
        Source::Edited(_) | Source::Foreign(_) | Source::Missing => {
            let before_the_edit = record.lifecycle.latest().and_then(|Keeping { current, stable, .. }| {
                if is_stable(stable.as_ref()) { Some(current.digest()) } else { before_candidate(stable.as_ref()) }
            });
            (most_nodes_fit(seen), before_the_edit)
        }
    };
    let Some(leaving) = baseline.revision(seen).filter(|_| leaving_spec_is_stable) else {
        return (fallback_digest, None);
    };
    let digest = leaving.digest();
    let as_found = (!is_stored(&digest) && !matches!(baseline.source, Source::Current(_))).then(|| {
        let write_id = rollouts::write_id(record, &leaving);
        let spec = NodeClassRolloutSpec { write_id, ..rollouts::spec_of(RolloutCause::Adoption, &leaving, None) };
        let mut rollout = Rollout::succeeded(spec, seen.now);
        let is_resolved = seen.class().is_some_and(|class| !class.is_ahead_of_karpenter());
        rollout.status.launches_from = is_resolved.then(|| LaunchSource::of(seen.facts()));
        rollout
    });
    (Some(digest), as_found)
}

/// Whether Karpenter would leave most nodes be if the class stayed as it is, or there are none.
fn most_nodes_fit(seen: &Snapshot) -> bool {
    let joined = seen.usage.pooled().filter(|claim| claim.stage == Stage::Initialized);
    let fitting = joined.clone().filter(|claim| claim.drift_reason(seen.class()).is_none_or(drift::is_from_pool));
    2 * fitting.count() > joined.count() || seen.usage.total() == Some(0)
}

/// An edit made by hand during a pause moves no rollout tag, so nodes may have missed that too.
fn missed_so_far(record: &Record, baseline: &Baseline, seen: &Snapshot) -> Option<Missed> {
    let before = record.lifecycle.latest()?;
    let edited = seen.class().filter(|_| !matches!(baseline.source, Source::Current(_)));
    let by_hand =
        edited.map(|class| karpenter::predict(seen.release(), &before.current.spec(Some(class)), &class.spec));
    by_hand.and_then(|prediction| missed(&prediction.missed, seen.now)).or_else(|| before.missed.clone())
}

fn missed(paths: &[String], time: Timestamp) -> Option<Missed> {
    (!paths.is_empty()).then(|| Missed { time, paths: paths.iter().take(MAX_LISTED).cloned().collect() })
}
