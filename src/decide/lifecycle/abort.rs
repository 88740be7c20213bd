//! `abort` undoes the newest thing, while the template stays as it is. A change at the gate is cancelled, with no write.
//! One that was written goes back to the last good spec.

use std::sync::Arc;

use super::order::Order;
use crate::api::{ChangedValue, OnFailure};
use crate::decide::gate::proposal;
use crate::decide::record::revision::Revision;
use crate::decide::record::{Applying, Keeping, Lifecycle, Premise, Purpose, Record};
use crate::decide::rollout::{Lag, LastGood, NoWayBack, Rollout, RolloutState, Watch};
use crate::decide::status::changed_values;
use crate::decide::{Reach, Snapshot, releases};
use crate::karpenter::{self, NodeClaim, Prediction, Stage, ami, drift};
use crate::{NAME, spec};

/// Holds the template once a person has cancelled it, until it changes or is retried.
pub(super) fn follow_cancellation(record: &mut Record, seen: &Snapshot) {
    if record.cancelled.is_none() && seen.desired.annotation(Order::Cancel("").annotation()).is_none() {
        return;
    }
    let declared = seen.template_hash();
    let is_given = |order: Order| order.is_given(&seen.desired, record);
    let is_cancelled = is_given(Order::Cancel(&declared))
        || (record.cancelled.as_ref() == Some(&declared) && !is_given(Order::LiftAbort(&declared)));
    let is_in_force = record.lifecycle.latest().is_some_and(|it| it.in_force.is_for(seen) && it.is_on(seen.class()));
    record.cancelled = (is_cancelled && !is_in_force).then_some(declared);
}

/// The state that follows going back, if a person has asked for that or `onFailure` calls for it.
pub fn abort(record: &Record, seen: &Snapshot) -> Option<Applying> {
    let Lifecycle::Keeping(keeping) = &record.lifecycle else { return None };
    let why = if Order::Abort.is_given(&seen.desired, record) {
        "Someone ran `nodeclass-keeper abort`.".into()
    } else if seen.desired.spec.rollout.on_failure == OnFailure::Abort && keeping.rollout.calls_for_abort() {
        record.judge(seen.facts()).own_failure()?.sentence()
    } else {
        return None;
    };
    let WayBack { revision, prediction, reach, values, .. } = WayBack::of(keeping, seen).ok()?;
    let [restored, template, declared] =
        [&revision.template, &keeping.in_force.template, seen.template()].map(|it| spec::drift_hash(&it.spec));
    let waiting = Some(declared).filter(|declared| ![&restored, &template].contains(&declared));
    let rollout = Rollout {
        state: RolloutState::Aborted { template, waiting, why },
        since: Some(seen.now),
        lag: Some(Lag::of(keeping.rollout.lag.as_ref(), &prediction, &revision.spec(seen.class()), seen.facts())),
        watch: Some(
            keeping.rollout.own_watch().cloned().unwrap_or_else(|| Watch::begin(&keeping.rollout, seen.facts())),
        ),
        taken_back: keeping.rollout.take_back(true, seen.now),
        ..Rollout::default()
    };
    let change = reach.describe(&restored, &values).map(Arc::new);
    Some(Applying {
        next: Keeping { in_force: revision.into(), rollout, change: change.clone(), missed: None },
        change,
        purpose: Purpose::Abort,
        starts_rollout: true,
        premise: Premise::InForce,
        prior: record.lifecycle.clone(),
        manager: NAME.into(),
    })
}

/// What going back would write, and what that does.
struct WayBack<'a> {
    last_good: &'a LastGood,
    revision: Revision,
    prediction: Prediction,
    reach: Reach,
    values: Vec<ChangedValue>,
}

impl<'a> WayBack<'a> {
    fn of(keeping: &'a Keeping, seen: &Snapshot) -> Result<Self, NoWayBack> {
        let (last_good, revision) = keeping.rollout.way_back(&seen.api_version())?;
        let mut revision = revision.restored_after(&keeping.in_force);
        // Only the spec goes back. Among the annotations may be the one that keeps another tool from deleting the class.
        Arc::make_mut(&mut revision.template).metadata = keeping.in_force.template.metadata.clone();
        // By now `@latest` may be a release that no node has tried.
        if let Some(version) = last_good.latest_then().filter(|_| releases::are_followed(&seen.desired.spec)) {
            ami::set_version(&mut Arc::make_mut(&mut revision.template).spec, &version.to_string());
            revision = revision.sealed();
        }
        let (old, new) = (keeping.in_force.spec(seen.class()), revision.spec(seen.class()));
        let prediction = karpenter::predict(seen.release(), &old, &new);
        let reach = Reach::new(&prediction, &seen.usage).without(|claim| last_good.spares(claim, &prediction));
        Ok(Self { last_good, revision, reach, values: changed_values(&old, &new), prediction })
    }
}

/// What `abort` would do now, for the person who is about to confirm it.
#[derive(Debug)]
pub enum Undo {
    Cancel {
        /// The drift hash of the template.
        template: String,
        /// From the spec in force to the template.
        values: Vec<ChangedValue>,
        /// The change before it, if a second `abort` would take that back.
        earlier: Option<RolloutState>,
    },
    GoBack {
        /// From the spec in force to the last good one.
        values: Vec<ChangedValue>,
        state: RolloutState,
        /// The most nodes that Karpenter replaces afterwards, how many of those it cannot, and how many it leaves be.
        replaced: usize,
        uninitialized: usize,
        spared: usize,
    },
}

/// Or else why there is nothing that it could do.
pub fn undo(seen: &Snapshot) -> Result<Undo, String> {
    let mut record = Record::of(&seen.desired);
    if seen.desired.is_paused() {
        return Err("it is paused or in mode Observe, so the operator writes nothing. Resume it first".into());
    }
    // The operator's choice of release stands, unless the resource has been edited since.
    if !seen.desired.is_observed() {
        releases::follow(&mut record, seen);
    }
    let seen = &seen.clone().resolved(&record);
    let cancelled = record.cancelled.clone();
    super::resume(&mut record, seen);
    super::advance(&mut record, seen);
    // A command that timed out is run again, and must then mean the same change and not the one before it.
    record.cancelled.take_if(|now| cancelled.as_ref() != Some(now));
    let template = seen.template_hash();
    // Only the operator's dry run tells a value that goes from one that the server puts back as its default.
    let held = seen.desired.status.as_ref().filter(|it| it.held.is_some() && record.cancelled.is_none());
    let values = held.and_then(|status| status.change.as_ref()).map(|change| change.values.clone());
    let keeping = match &record.lifecycle {
        Lifecycle::Keeping(keeping) => keeping,
        Lifecycle::Applying(_) => return Err("a change is being written just now. Try again".into()),
        Lifecycle::Unkept | Lifecycle::Paused(_) => {
            let unkept = "the operator is not keeping the class. Its Synced condition says why";
            return values.map(|values| Undo::Cancel { template, values, earlier: None }).ok_or(unkept.into());
        }
    };
    let way_back = WayBack::of(keeping, seen);
    let state = keeping.rollout.state.clone();
    if is_at_gate(&record, keeping, &template, seen) {
        // A template that is refused has no change of its own in status, which then has the one before it.
        let shown = seen.desired.status.as_ref().and_then(|status| status.change.as_ref());
        let values = values.filter(|_| seen.desired.is_observed() && shown != keeping.change.as_deref());
        let values = values.unwrap_or_else(|| changed_values(&keeping.in_force.template.spec, &seen.template().spec));
        return Ok(Undo::Cancel { template, values, earlier: way_back.is_ok().then_some(state) });
    }
    let WayBack { last_good, prediction, reach, values, .. } = way_back.map_err(|why| why.to_string())?;
    let is_spared = |claim: &&NodeClaim| match claim.drift_reason(seen.class()) {
        Some(reason) => !drift::is_from_pool(reason) && last_good.spares(claim, &prediction),
        None => reach.claims.iter().flatten().all(|reached| reached.name != claim.name),
    };
    let (spared, replaced): (Vec<_>, Vec<_>) =
        seen.usage.claims().filter(|it| it.deleted_at.is_none()).partition(is_spared);
    let uninitialized = replaced.iter().filter(|claim| claim.stage != Stage::Initialized).count();
    Ok(Undo::GoBack { values, state, replaced: replaced.len(), uninitialized, spared: spared.len() })
}

/// Whether the template asks for a change that has been neither written nor aborted. A revert that will not be held is
/// no such change: it leads where an abort does.
fn is_at_gate(record: &Record, keeping: &Keeping, declared: &str, seen: &Snapshot) -> bool {
    let is_retried = Order::LiftAbort(declared).is_given(&seen.desired, record);
    let is_aborted = keeping.rollout.has_aborted(declared).is_some() && !is_retried;
    !keeping.in_force.is_for(seen)
        && !is_aborted
        && record.cancelled.is_none()
        && !proposal::is_free_revert(keeping, record, seen)
}
