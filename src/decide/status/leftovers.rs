//! What the resource says while a way back has nodes left to clear up.

use super::Findings;
use crate::NAME;
use crate::api::Warning;
use crate::decide::rollout::Rollout;
use crate::decide::{Snapshot, clearing};
use crate::health::PodView;

pub(super) struct Leftovers {
    pub message: String,
    pub needs_person: bool,
}

/// None if there are none, or nothing is wrong with them. It has no count, so that it makes no Event at each node.
pub(super) fn of(rollout: &Rollout, findings: &Findings, seen: &Snapshot) -> Option<Leftovers> {
    let (facts, status) = (seen.facts(), format!("`{NAME} status {}`", seen.desired.name()));
    let has_uninitialized = !clearing::never_initialized(rollout, facts).is_empty();
    let has_bad = rollout.left_bad_nodes() && !rollout.leftovers(facts).is_empty();
    let (needs_person, outlook) = match (&findings.clear_up_blocked, &seen.pod_view) {
        (Some(obstacles), _) => (true, format!("They cannot all go: {obstacles}.")),
        _ if !has_uninitialized && !has_bad => return None,
        (None, PodView::Denied) => (
            has_uninitialized,
            format!(
                "Karpenter replaces none that never initialized, or whose failing pod uses up a PodDisruptionBudget. \
                 {status} names those and prints the command. With the chart value rollouts.enabled, the operator \
                 removes them."
            ),
        ),
        (None, _) => (false, format!("They are being removed, which {status} shows.")),
    };
    Some(Leftovers { message: format!("Nodes of the change that was taken back are left. {outlook}"), needs_person })
}

impl Leftovers {
    /// `Ready` has one reason, which after an abort is `Aborted`.
    pub fn warning(&self) -> Option<Warning> {
        self.needs_person.then(|| Warning::new("ClearUpBlocked", &self.message))
    }
}
