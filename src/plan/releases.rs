//! What a plan says of a class whose pin is the operator's, and so in no file.

use serde_json::Value;

use super::entry::Entry;
use crate::api::{Candidate, CandidateState, DesiredNodeClass, Warning};
use crate::class::follows_releases;
use crate::class::{Reason, Snapshot};
use crate::karpenter::ami::{self, Alias};

/// Stands for a version that only the cluster knows.
const PINNED: &str = "(pinned)";

/// The spec of the class that `base` keeps, to compare `new` with where there is no cluster. While both follow releases
/// the pin stays, whichever it is.
pub fn as_pinned(mut spec: Value, base: &DesiredNodeClass, new: Option<&DesiredNodeClass>) -> Value {
    if follows_releases(&base.spec) && new.is_some_and(|new| !follows_releases(&new.spec)) {
        ami::set_version(&mut spec, PINNED);
    }
    spec
}

/// A change's hash covers the pin before and after it, so there is none while either is unknown.
pub fn without_unknown_hash(mut entry: Entry, seen: &Snapshot) -> Entry {
    let was_unknown =
        seen.class().and_then(|class| Alias::of(&class.spec)).is_some_and(|it| it.to_string().ends_with(PINNED));
    let is_unknown =
        follows_releases(&seen.desired.spec) && entry.spec.as_ref().and_then(Alias::of).is_some_and(Alias::is_latest);
    if was_unknown || is_unknown {
        entry.hash.clear();
        for hold in entry.hold.iter_mut().filter(|hold| hold.reason == Reason::AwaitingApproval.as_str()) {
            hold.message = format!(
                "Its hash depends on an AMI release that this plan cannot know. Once it is applied, run `nodeclass-keeper \
                 approve {}`.",
                entry.name
            );
        }
    }
    entry
}

/// What `@latest` stands for, if the manifest lets go of the pin.
pub fn unpinning(installed: &DesiredNodeClass, manifest: &DesiredNodeClass) -> Option<Warning> {
    let alias = Alias::of(&manifest.spec.template.spec)
        .filter(|it| it.is_latest() && manifest.spec.rollout.releases.is_none())?;
    let status = installed.status.as_ref()?.releases.as_ref().filter(|status| status.family == alias.family)?;
    let (pin, latest) = (status.pinned_to.as_ref()?, status.latest.as_ref()?);
    let has_failed = |it: &&Candidate| it.version == *latest && it.state == CandidateState::Skipped;
    let outcome = match status.candidates.iter().find(has_failed) {
        _ if pin == latest => "too, so no node is replaced until AWS's next release".into(),
        Some(skipped) => format!(
            "so all its nodes are replaced by a release that it has skipped. {}",
            skipped.message.trim_end_matches('.')
        ),
        None => "so all its nodes are replaced".into(),
    };
    let message = format!(
        "The class carries {pin}. {alias} is {latest}{}{outcome}. To stay where it is, write {}@{pin}.",
        if pin == latest { " " } else { ", " },
        alias.family
    );
    Some(Warning::new("ReleasesTurnedOff", message))
}
