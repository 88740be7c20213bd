//! The move to a template that has passed the gate.

use std::sync::Arc;

use jiff::Timestamp;

use crate::NAME;
use crate::api::{Change, Impact};
use crate::decide::gate::baseline::{Baseline, Source};
use crate::decide::gate::proposal::Proposal;
use crate::decide::record::{Applying, Keeping, Lifecycle, Missed, Purpose, Record};
use crate::decide::rollout::{Lag, LastGood, Rollout, RolloutState, Watch};
use crate::decide::status::UNKNOWN_MANAGER;
use crate::decide::{MAX_LISTED, Snapshot, releases};
use crate::karpenter::{self, Prediction, Stage, drift};

/// The state that follows once `proposal` has passed the gate.
pub fn accept(record: &Record, baseline: &Baseline, proposal: &Proposal, seen: &Snapshot) -> Applying {
    let preflight = record.preflight.as_ref().map(|preflight| preflight.status(seen));
    let change = proposal.change().map(|change| Arc::new(Change { preflight, ..change }));
    let so_far = carried_over(record, baseline, seen);
    let mut next = Keeping { in_force: proposal.revision.clone(), change: change.clone().or(so_far.change), ..so_far };

    // Not by the nodes that it replaces: a change that spares every running node can still break the next one.
    let Prediction { missed: missed_paths, .. } = &proposal.prediction;
    let starts_rollout =
        proposal.prediction.impact() != Impact::None || !missed_paths.is_empty() || proposal.is_way_back;
    if starts_rollout {
        next.rollout = rollout(record, baseline, proposal, seen);
    } else {
        next.rollout.end_abort();
    }
    if proposal.prediction.impact() == Impact::Replace {
        next.missed = None;
    } else if let Some(missed) = missed(missed_paths, seen.now) {
        next.missed = Some(missed);
    }

    let author = if releases::has_commit(record, seen) { seen.desired.template_manager() } else { Some(NAME) };
    let (purpose, manager) = (purpose(baseline, proposal), author.unwrap_or(UNKNOWN_MANAGER));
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

fn rollout(record: &Record, baseline: &Baseline, proposal: &Proposal, seen: &Snapshot) -> Rollout {
    let last_good = last_good(record, baseline, seen);
    let goes_back = proposal.is_way_back
        || last_good.as_ref().is_some_and(|good| good.fingerprint == proposal.revision.fingerprint);
    let before = &baseline.rollout;
    let leaves_a_good_spec = !goes_back && last_good.as_ref().is_none_or(|good| good.left == seen.now);
    let was_bad = before.state == RolloutState::Failed || !baseline.verdict.failures.is_empty();
    // Nodes on which pods fail must not pass for older ones, even where their spec is the only one to go back to.
    let has_bad_nodes = |it: &Watch| before.state == RolloutState::Failed || (!it.other_drift.is_empty() && was_bad);
    let watch = before.watch.clone().filter(|it| !leaves_a_good_spec || has_bad_nodes(it));
    let watch = watch.unwrap_or_else(|| Watch::begin(before, seen.facts()));
    Rollout {
        watch: Some(Watch { other_drift: Default::default(), ..watch }),
        taken_back: if goes_back { before.take_back(was_bad, seen.now) } else { before.taken_back.clone() },
        state: if goes_back { RolloutState::GoingBack } else { RolloutState::Unproven },
        since: Some(seen.now),
        lag: Some(Lag::of(baseline.rollout.lag.as_ref(), &proposal.prediction, &proposal.target.spec, seen.facts())),
        last_good: last_good.filter(|_| !goes_back).map(|good| good.behind(&proposal.target.spec, seen.facts())),
        ..Rollout::default()
    }
}

/// The spec that the class is leaving, if that is a good one, or else the last good one before it.
fn last_good(record: &Record, baseline: &Baseline, seen: &Snapshot) -> Option<LastGood> {
    let Baseline { source, rollout, verdict, .. } = baseline;
    let (is_good, before) = match source {
        Source::InForce(_) => (rollout.is_good(), rollout.last_good.clone()),
        // What came before went with an earlier resource. The class as found is then the first spec that this one keeps.
        Source::Resumed(_) => {
            let will_do = rollout.state != RolloutState::Failed && rollout.way_back(&seen.api_version()).is_err();
            (rollout.is_good() || (will_do && most_nodes_fit(seen)), rollout.last_good.clone())
        }
        // Going back to an edit by hand that few nodes have would replace the rest.
        Source::Edited(_) | Source::Foreign(_) | Source::Missing => {
            let before_the_edit =
                record.lifecycle.latest().and_then(|Keeping { in_force, rollout, .. }| match rollout.is_good() {
                    true => Some(LastGood::left_at(seen.now, in_force.fingerprint.clone(), Some(in_force.clone()))),
                    false => rollout.last_good.clone(),
                });
            (most_nodes_fit(seen), before_the_edit)
        }
    };
    let leaving = baseline.revision(seen).filter(|_| is_good);
    leaving.map(|revision| LastGood::leaving(revision, rollout, verdict, source.facts(seen))).or(before)
}

/// Whether Karpenter would leave most nodes be if the class stayed as it is, or there are none.
fn most_nodes_fit(seen: &Snapshot) -> bool {
    let joined = seen.usage.pooled().filter(|claim| claim.stage == Stage::Initialized);
    let fitting = joined.clone().filter(|claim| claim.drift_reason(seen.class()).is_none_or(drift::is_from_pool));
    2 * fitting.count() > joined.count() || seen.usage.total() == Some(0)
}

/// What still holds of the past once the baseline is taken as given.
fn carried_over(record: &Record, baseline: &Baseline, seen: &Snapshot) -> Keeping {
    if let Source::InForce(keeping) = baseline.source {
        return Keeping { rollout: baseline.rollout.clone(), ..keeping.clone() };
    }
    let before = record.lifecycle.latest().cloned().unwrap_or_default();
    // An edit made by hand during a pause moves no rollout tag.
    let by_hand = record.lifecycle.latest().zip(seen.class()).and_then(|(before, class)| {
        missed(&karpenter::predict(seen.release(), &before.in_force.spec(Some(class)), &class.spec).missed, seen.now)
    });
    Keeping { rollout: baseline.rollout.clone(), missed: by_hand.or(before.missed.clone()), ..before }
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
