//! `spec.rollout.releases`: which version a template's `@latest` means.
//!
//! That is all that is decided here. [`resolve`] puts the version into the template, and from there on a release is a
//! change like any other.
//!
//! | | Asks |
//! |---|---|
//! | [`watch`] | What does AWS call the latest? |
//! | `history` | Which releases have been seen, since when, and how have they fared? |
//! | `candidates` | Which of them may follow the current one? |
//! | `choice` | Which version is the class to carry now? |
//! | `pin` | Does that version select the right AMIs? |
//! | `status` | What are people told? |

mod candidates;
mod choice;
mod history;
mod pin;
mod status;
#[cfg(test)]
mod tests;
pub mod watch;

use std::sync::Arc;

use serde_json::Value;

pub use self::history::ReleaseHistory;
pub use self::pin::{objection, pins_what_runs};
pub use self::status::{next_look, status, warnings};
use crate::api::{DesiredNodeClass, Spec, Template};
use crate::class::{Karpenter, Problem, Reason, Record, Snapshot, follows_releases, lifecycle, watched_alias};
use crate::karpenter::ami::{self, Alias, Version};
use crate::spec::Pointer;
use crate::{karpenter, text};

/// Why the resource cannot have the `releases` that it asks for.
pub fn refusal(spec: &Spec) -> Option<Problem> {
    spec.rollout.releases.as_ref()?;
    let is_terms = |text: &String| Pointer::parse(text).is_some_and(|it| it.field() == "amiSelectorTerms");
    let why = match (karpenter::alias(&spec.template.spec), watched_alias(spec)) {
        _ if spec.ignore.iter().any(is_terms) => {
            "spec.ignore leaves amiSelectorTerms to others, so the operator could not pin it. Remove that pointer"
                .into()
        }
        (_, Some(_)) => return None,
        (Some(alias), None) if alias.starts_with("windows") => {
            "Windows has only @latest, and so no version to pin. Use waves for it".into()
        }
        (Some(alias), None) => format!("{:?} is of no family whose releases have a version", text::clip(alias, 64)),
        (None, None) => "only an alias has a version to pin, and an id, a name pattern, tags or an SSM parameter have \
                         none. On Karpenter 1.0 or later, write amiSelectorTerms: [{alias: al2023@latest}]"
            .into(),
    };
    let message = format!("spec.rollout.releases cannot follow this template: {why}. Or remove releases.");
    Some(Problem::new(Reason::InvalidTemplate, message))
}

/// Brings the release history up to date, and chooses the version. `failed_preflight` says why the pre-flight of a template
/// has failed, if it has.
pub fn follow(
    slot: &mut Option<Box<ReleaseHistory>>,
    record: &Record,
    failed_preflight: impl Fn(&Template) -> Option<String>,
    seen: &Snapshot,
) {
    if !seen.is_complete || !matches!(seen.karpenter, Karpenter::Installed(_)) {
        return;
    }
    let spec = &seen.desired.spec;
    // Turning it off and changing the family are changes, and a revert of one must find the pin and what has failed.
    let may_be_reverted =
        || seen.history.candidate().is_some() || record.lifecycle.is_applying() || has_commit(record, seen);
    let Some(alias) = watched_alias(spec) else {
        let kept = slot.take().filter(|_| may_be_reverted());
        *slot = kept.map(|it| ReleaseHistory { wanted: None, min_age: None, ..*it }.into());
        return;
    };
    let releases = slot.take().map(|it| *it).or_else(|| ReleaseHistory::inherited(seen.class()?));
    let mut releases = releases.unwrap_or_else(|| ReleaseHistory::new(alias.family)).turned_to(alias.family);
    releases.former.take_if(|_| !may_be_reverted());
    releases.min_age = spec.rollout.releases.as_ref().filter(|_| alias.is_latest()).map(|it| it.min_age.clone());
    releases.note_watch(seen);
    releases.note_class(record, seen);
    releases.note_failures(record, seen);
    releases.note_gate(record, failed_preflight, seen);
    releases.note_take(record, seen);
    releases.forget_the_past();
    releases.wanted = alias.is_latest().then(|| releases.choose(record, seen)).flatten();
    *slot = Some(releases.into());
}

/// Returns the template with the version that has been chosen. None means that there is nothing to pin, or nothing to pin it
/// to.
pub fn resolve(releases: Option<&ReleaseHistory>, spec: &Spec) -> Option<Arc<Template>> {
    let releases = releases.filter(|it| watched_alias(spec).is_some_and(|alias| alias.family == it.family))?;
    Some(pinned(spec, Some(releases.wanted.as_ref().filter(|_| follows_releases(spec))?)))
}

/// Returns the template of a resource, with the version that its status has chosen.
pub fn template_of(desired: &DesiredNodeClass) -> Arc<Template> {
    resolve(ReleaseHistory::of(desired).as_deref(), &desired.spec).unwrap_or_else(|| desired.spec.template.clone())
}

/// The template, with this version if releases are followed.
fn pinned(spec: &Spec, version: Option<&Version>) -> Arc<Template> {
    let mut template = spec.template.clone();
    if let Some(version) = version.filter(|_| follows_releases(spec)) {
        ami::set_version(&mut Arc::make_mut(&mut template).spec, &version.to_string());
    }
    template
}

/// Whether the resource asks for anything that is not applied, apart from another version.
pub fn has_commit(record: &Record, seen: &Snapshot) -> bool {
    let spec = &seen.desired.spec;
    lifecycle::current(record, seen).is_none_or(|keeping| {
        let pin = Alias::of(&keeping.current.template.spec).and_then(Alias::pin);
        !keeping.current.enforces(&pinned(spec, pin.as_ref()), &spec.ignore)
    })
}

/// The spec that nodes are taken to have: what this resource enforces, or else the class as it stands.
fn current_spec(record: &Record, seen: &Snapshot) -> Option<Value> {
    let keeping = lifecycle::current(record, seen).or(record.lifecycle.latest().filter(|_| seen.class.is_none()));
    keeping.map(|it| it.current.spec(seen.class())).or_else(|| Some(seen.class()?.spec.clone()))
}
