//! What only the operator knows of a class. `status` and `doctor` both pass it on from here, so that they agree.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::report::State;
use crate::api::{DesiredNodeClass, Warning};

/// These warnings tell of someone's choice, or of something that ends by itself. They are no fault of the class.
const NOTES: [&str; 5] = ["ReleasesNotFollowed", "ReleaseSkipped", "Paused", "AbortUnavailable", "KarpenterUpgrading"];

pub fn is_note(warning: &Warning) -> bool {
    NOTES.contains(&warning.reason.as_str())
}

pub fn warnings(desired: Option<&DesiredNodeClass>) -> &[Warning] {
    desired.and_then(|it| it.status.as_ref()).map_or(&[], |status| &status.warnings)
}

/// Returns the `Synced` condition if it says that the template is not applied.
///
/// `Diverged` is left out, because a paused resource is not meant to apply anything.
pub fn unsynced(desired: Option<&DesiredNodeClass>) -> Option<&Condition> {
    let synced = desired?.status.as_ref()?.condition("Synced")?;
    (synced.status == "False" && divergence(desired).is_none()).then_some(synced)
}

/// Returns the `Synced` condition if it says that a paused class differs from its template.
pub fn divergence(desired: Option<&DesiredNodeClass>) -> Option<&Condition> {
    desired?.status.as_ref()?.condition("Synced").filter(|synced| synced.reason == "Diverged")
}

/// Returns the state of a class whose template is not applied, and the condition that says why.
pub fn template_state(desired: Option<&DesiredNodeClass>) -> Option<(State, &Condition)> {
    let (synced, status) = (unsynced(desired)?, desired?.status.as_ref()?);
    let is_stalled = status.condition("Stalled").is_some_and(|stalled| stalled.status == "True");
    let state = match synced.reason.as_str() {
        // `Synced` may tell of a passing error instead.
        _ if status.held.as_deref() == Some("Aborted") => State::Aborted,
        "Aborted" => State::Aborted,
        "AwaitingApproval" | "AdoptionBlocked" | "Preflight" | "Frozen" => State::Held,
        _ if is_stalled => State::Stalled,
        "AwaitingOthers" => State::Held,
        _ => State::Pending,
    };
    Some((state, synced))
}
