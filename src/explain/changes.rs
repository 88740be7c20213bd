//! The edits of a class and its NodePools, and which of them can be why nodes are drifted.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::inventory::ClassView;
use super::objects::Claim;
use super::report::Change;
use crate::api::{Impact, Outcome};
use crate::karpenter::{self, Release};
use crate::meta::LastWrite;

/// Those of the class, and the latest of each NodePool whose edit has drifted nodes.
pub fn changes(view: &ClassView) -> Vec<Change> {
    let written = |kind, name: &str, write: &LastWrite| Change {
        time: write.time,
        kind,
        name: name.into(),
        manager: write.manager.clone(),
        paths: Vec::new(),
        values: Vec::new(),
        hash: None,
        impact: None,
        outcome: None,
        is_unrelated: false,
    };
    let recorded = view.history().iter().map(|past| Change {
        time: past.time.0,
        kind: karpenter::KIND,
        name: view.name.into(),
        manager: past.manager.clone(),
        paths: past.paths.clone(),
        values: past.values.clone(),
        hash: Some(past.hash.clone()),
        impact: Some(past.impact),
        outcome: Some(past.outcome),
        is_unrelated: false,
    });
    let mut changes: Vec<_> = recorded.collect();
    changes.extend(view.unrecorded_change().map(|write| written(karpenter::KIND, view.name, &write)));
    let edited: BTreeSet<_> =
        view.drifted().filter(|it| it.is_drifted_by_pool()).flat_map(|claim| &claim.pool).collect();
    for pool in view.pools.iter().filter(|pool| edited.contains(&pool.name)) {
        changes.extend(pool.last_change().map(|write| written("NodePool", &pool.name, write)));
    }
    if view.drifted().next().is_some() && !view.assessment().is_failing() {
        changes
            .iter_mut()
            .for_each(|it| it.is_unrelated = !view.drifted().any(|claim| may_have_drifted(it, claim, view)));
    }
    changes.sort_by_key(|change| Reverse(change.time));
    changes
}

/// An edit drifts only nodes that are older than it, and Karpenter marks them soon after.
fn may_have_drifted(change: &Change, claim: &Claim, view: &ClassView) -> bool {
    let is_from_pool = claim.is_drifted_by_pool();
    let is_its_kind = match change.kind {
        karpenter::KIND => !is_from_pool || claim.drift_from_class(view.class).is_some(),
        _ => is_from_pool && claim.pool.as_ref() == Some(&change.name),
    };
    // The rollback has no entry of its own, and drifts just the nodes that came after.
    if change.outcome == Some(Outcome::Aborted) {
        return is_its_kind;
    }
    let soon = 5 * Release::of(view.class, &view.inventory.class_version).notices_within;
    is_its_kind
        && change.impact != Some(Impact::None)
        && claim.created <= change.time
        && claim.drifted_at.is_none_or(|marked| marked.duration_since(change.time) < soon)
}
