//! What `abort` would do now, for the person who is about to confirm it. It undoes the newest thing: a change at the gate is
//! cancelled, and one that was written is rolled back.

use super::{State, proposal};
use crate::api::ChangedValue;
use crate::class::rollback::Rollback;
use crate::class::{Lifecycle, Snapshot, changed_values};
use crate::karpenter::{NodeClaim, Stage, drift};
use crate::releases;
use crate::rollout::Rollout;

#[derive(Debug)]
pub enum Undo {
    Cancel {
        /// The drift hash of the template.
        template: String,
        /// These lead from the current spec to the template.
        values: Vec<ChangedValue>,
        /// The change before it, if a second `abort` would roll that back.
        earlier: Option<Rollout>,
    },
    RollBack {
        /// These lead from the current spec to the stable one.
        values: Vec<ChangedValue>,
        undone: Rollout,
        /// The most nodes that Karpenter replaces afterwards, how many of those it cannot, and how many it leaves be.
        replaced: usize,
        uninitialized: usize,
        spared: usize,
    },
}

/// Returns what `abort` would do, or else why there is nothing.
pub fn undo(seen: &Snapshot) -> Result<Undo, String> {
    if seen.desired.is_paused() {
        return Err("it is paused or in mode Observe, so the operator writes nothing. Resume it first".into());
    }
    let mut seen = seen.clone();
    let state = State::caught_up(&mut seen);
    // The operator's choice of release stands, unless the resource has been edited since.
    if seen.desired.is_observed() && seen.pinned.is_some() {
        seen.pinned = Some(releases::template_of(&seen.desired));
    }
    let (seen, template) = (&seen, seen.template_hash());
    // A command that timed out is run again, and must then mean the same change and not the one before it.
    let is_blocked = seen.rollouts.blocking(&template).is_some() && seen.history.blocking(&template).is_some();
    // Only the operator's dry run tells a value that goes from one that the server puts back as its default.
    let pending = seen.rollouts.pending().filter(|pending| pending.spec.template_hash == template);
    let values = pending.and_then(|pending| pending.spec.change.as_ref()).map(|change| change.values.clone());

    let keeping = match &state.record.lifecycle {
        Lifecycle::Keeping(keeping) => keeping,
        Lifecycle::Applying(_) => return Err("a change is being written just now. Try again".into()),
        Lifecycle::Unkept | Lifecycle::Paused(_) => {
            let unkept = "the operator is not keeping the class. Its Synced condition says why";
            return values.map(|values| Undo::Cancel { template, values, earlier: None }).ok_or(unkept.into());
        }
    };
    let rollback = Rollback::of(keeping, seen);
    let undone = seen.history.last_change().or(seen.history.latest()).cloned().unwrap_or_default();
    // A revert that will not be blocked is no change at the gate: it leads where an abort does.
    if !keeping.current.is_for(seen) && !is_blocked && !proposal::is_free_revert(keeping, seen) {
        let values = values.unwrap_or_else(|| changed_values(&keeping.current.template.spec, &seen.template().spec));
        return Ok(Undo::Cancel { template, values, earlier: rollback.is_ok().then_some(undone) });
    }

    let (Rollback { target, reach, values, .. }, fleet) = (rollback.map_err(|why| why.to_string())?, seen.fleet());
    let is_spared = |claim: &&NodeClaim| match claim.drift_reason(seen.class()) {
        Some(reason) => !drift::is_from_pool(reason) && fleet.is_spared_by(Some(target), claim),
        None => reach.claims.iter().flatten().all(|reached| reached.name != claim.name),
    };
    let (spared, replaced): (Vec<_>, Vec<_>) =
        seen.usage.claims().filter(|it| it.deleted_at.is_none()).partition(is_spared);
    let uninitialized = replaced.iter().filter(|claim| claim.stage != Stage::Initialized).count();
    Ok(Undo::RollBack { values, undone, replaced: replaced.len(), uninitialized, spared: spared.len() })
}
