//! The move to a template that has passed the gate.

use std::sync::Arc;

use jiff::Timestamp;

use crate::api::{Change, Impact};
use crate::decide::gate::baseline::{Baseline, Source};
use crate::decide::gate::proposal::Proposal;
use crate::decide::record::revision::Revision;
use crate::decide::record::{Applying, Keeping, Lifecycle, Missed, Origin, Previous, Purpose, Record, Stage};
use crate::decide::status::UNKNOWN_MANAGER;
use crate::decide::{MAX_LISTED, Snapshot, progress};
use crate::karpenter::{self, Class};

/// The state that follows once `proposal` has passed the gate.
pub fn accept(record: &Record, baseline: &Baseline, proposal: &Proposal, seen: &Snapshot) -> Applying {
    let preflight = record.preflight.as_ref().map(|preflight| preflight.status(seen));
    let change = proposal.change().map(|change| Arc::new(Change { preflight, ..change }));
    let so_far = carried_over(record, baseline, seen);
    let mut next = Keeping {
        in_force: proposal.revision.clone(),
        change: change.clone().or(so_far.change.clone()),
        ..so_far.clone()
    };

    // Not by the nodes that it replaces: a change that spares every running node can still break the next one.
    let starts_rollout = proposal.prediction.impact() != Impact::None;
    if starts_rollout {
        let rollout = progress::begin(so_far.stage.rollout(), &proposal.prediction, &proposal.target.spec, seen);
        let WaysBack { previous, from } = match proposal.is_way_back {
            true => rest_of_the_way(&so_far, &proposal.revision),
            false => ways_back(record, replaced(record, baseline, proposal, seen), &so_far, seen),
        };
        let was_ready = seen.class().and_then(Class::not_ready).is_none_or(|ready| !ready.is_false());
        next.stage =
            if from.is_empty() { Stage::Settling(rollout) } else { Stage::RollingOut { rollout, from, was_ready } };
        next.previous = previous;
        next.since = Some(seen.now);
    } else if let Stage::Aborted { rollout, .. } = so_far.stage {
        next.stage = Stage::Settling(rollout);
    }
    if proposal.prediction.impact() == Impact::Replace {
        next.missed = None;
    } else if let Some(missed) = missed(&proposal.prediction.missed, seen.now) {
        next.missed = Some(missed);
    }

    let (purpose, manager) = (purpose(baseline, proposal), seen.desired.template_manager().unwrap_or(UNKNOWN_MANAGER));
    Applying {
        next,
        purpose,
        change,
        starts_rollout,
        premise: baseline.premise(),
        prior: settled(&record.lifecycle),
        manager: manager.into(),
    }
}

pub fn purpose(baseline: &Baseline, proposal: &Proposal) -> Purpose {
    match baseline.source {
        _ if proposal.is_way_back => Purpose::Revert,
        Source::InForce(_) | Source::Resumed(_) | Source::Edited(_) => Purpose::Update,
        Source::Foreign(_) => Purpose::Adopt,
        Source::Missing => Purpose::Create,
    }
}

/// The spec that the change takes nodes away from. An edit by hand that no node has been launched from is not that:
/// going back to it would replace them all.
fn replaced(record: &Record, baseline: &Baseline, proposal: &Proposal, seen: &Snapshot) -> Option<Arc<Revision>> {
    let mut nodes = seen.usage.pooled().peekable();
    let has_no_node = nodes.peek().is_some() && nodes.all(|claim| claim.has_other_hash(seen.class()));
    match baseline.source {
        Source::Edited(_) | Source::Foreign(_) if has_no_node => {
            let before_the_edit = record.lifecycle.latest().map(|keeping| keeping.in_force.clone());
            before_the_edit.filter(|revision| revision.fingerprint != proposal.revision.fingerprint)
        }
        _ => baseline.revision(seen),
    }
}

#[derive(Default)]
struct WaysBack {
    /// For an abort.
    previous: Option<Previous>,
    /// For a revert.
    from: Vec<Origin>,
}

/// As a rule, both ways back from a change lead to the spec that it replaces. But where that is still rolling out
/// itself and no node has joined from it, the fleet is on the one before. A correction that fails too must go back
/// there, and never to what it corrects.
fn ways_back(record: &Record, replaced: Option<Arc<Revision>>, so_far: &Keeping, seen: &Snapshot) -> WaysBack {
    let origin = |revision: &Arc<Revision>| Origin { fingerprint: revision.fingerprint.clone(), until: seen.now };
    let mut from = Vec::from_iter(replaced.iter().map(origin));
    let replaced = replaced.map(|revision| Previous { revision, until: seen.now });
    let Stage::RollingOut { from: earlier, .. } = &so_far.stage else { return WaysBack { previous: replaced, from } };
    let health = progress::health(Some(so_far), seen);
    let is_failing = progress::progress(Some(so_far), health.as_ref(), seen).failure().is_some();
    let has_landed = !matches!(&record.lifecycle, Lifecycle::Applying(applying) if applying.starts_rollout);
    if has_landed && !is_failing && health.is_none_or(|health| health.nodes.last_joined.is_some()) {
        return WaysBack { previous: replaced, from };
    }
    from.extend(earlier.last().cloned());
    WaysBack { previous: so_far.previous.clone().or(replaced.filter(|_| !is_failing)), from }
}

/// A revert as a rule ends the way back. But that of a correction only brings back the change that it corrected, and
/// the way from there to the fleet's own spec must stay open for the next revert, or an abort.
fn rest_of_the_way(so_far: &Keeping, restored: &Revision) -> WaysBack {
    let Stage::RollingOut { from, .. } = &so_far.stage else { return WaysBack::default() };
    match from.as_slice() {
        [corrected, fleet] if corrected.fingerprint == restored.fingerprint => WaysBack {
            previous: so_far.previous.clone().filter(|it| it.revision.fingerprint != restored.fingerprint),
            from: vec![fleet.clone()],
        },
        _ => WaysBack::default(),
    }
}

/// What still holds of the past once the baseline is taken as given.
fn carried_over(record: &Record, baseline: &Baseline, seen: &Snapshot) -> Keeping {
    if let Source::InForce(keeping) = baseline.source {
        return keeping.clone();
    }
    let (stage, before) = (baseline.stage(seen), record.lifecycle.latest().cloned().unwrap_or_default());
    let since = stage.rollout().map(|rollout| rollout.time).or(before.since);
    // An edit made by hand during a pause moves no rollout tag.
    let by_hand = record.lifecycle.latest().zip(seen.class()).and_then(|(before, class)| {
        missed(&karpenter::predict(seen.release(), &before.in_force.spec(Some(class)), &class.spec).missed, seen.now)
    });
    Keeping { previous: None, stage, since, missed: by_hand.or(before.missed.clone()), ..before }
}

fn missed(paths: &[String], time: Timestamp) -> Option<Missed> {
    (!paths.is_empty()).then(|| Missed { time, paths: paths.iter().take(MAX_LISTED).cloned().collect() })
}

/// A revision that was being applied may have landed, so it is the one to return to.
fn settled(lifecycle: &Lifecycle) -> Lifecycle {
    match lifecycle {
        Lifecycle::Applying(applying) => Lifecycle::Keeping(applying.next.clone()),
        other => other.clone(),
    }
}
