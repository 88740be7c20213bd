//! What the resource says while a rollback has nodes left to clear up.

use super::Findings;
use crate::api::Warning;
use crate::class::Snapshot;
use crate::health::PodView;
use crate::rollout::{clearing, holds, see_status};

pub(super) struct Leftovers {
    pub message: String,
    pub needs_person: bool,
    /// It is the node of a second try, for which the rollout stalls in its own time. The class is ready meanwhile.
    pub is_second_try: bool,
}

/// None if there are none, or nothing is wrong with them. It has no count, so that it makes no Event at each node.
pub(super) fn of(findings: &Findings, seen: &Snapshot) -> Option<Leftovers> {
    let (fleet, status) = (seen.fleet(), see_status(seen.desired.name()));
    if fleet.leftovers().is_empty() {
        let obstacles = findings.clear_up_blocked.as_ref().filter(|_| !clearing::accidents(fleet).is_empty())?;
        let message = format!("The node of a second try cannot go: {obstacles}.");
        return Some(Leftovers { message, needs_person: true, is_second_try: true });
    }
    let has_uninitialized = !clearing::never_initialized(fleet).is_empty();
    let has_bad =
        fleet.leftovers().iter().any(|claim| fleet.is_bad_leftover(claim) && holds::is_rolled_back(claim, fleet));
    let (needs_person, prospect) = match (&findings.clear_up_blocked, &seen.pod_view) {
        (Some(obstacles), _) => (true, format!("They cannot all go: {obstacles}.")),
        _ if !has_uninitialized && !has_bad => return None,
        (None, PodView::Denied) => (
            has_uninitialized,
            format!(
                "Karpenter replaces none that never initialized, or whose failing pod uses up a PodDisruptionBudget. \
                 Delete those yourself, or set the chart value rollouts.enabled to have the operator do it.{status}"
            ),
        ),
        (None, _) => (false, format!("They are being removed.{status}")),
    };
    Some(Leftovers {
        message: format!("Nodes of the change that was undone are left. {prospect}"),
        needs_person,
        is_second_try: false,
    })
}

impl Leftovers {
    /// `Ready` has one reason, which after an abort is `Aborted`.
    pub fn warning(&self) -> Option<Warning> {
        self.needs_person.then(|| Warning::new("ClearUpBlocked", &self.message))
    }
}
