//! `spec.rollout.releases`: which version a template's `@latest` means.
//!
//! That is all that is decided here. [`resolve`] puts the version into the template, and from there on a release is a
//! change like any other.
//!
//! | | Asks |
//! |---|---|
//! | [`watch`] | What does AWS call the latest? |
//! | `ledger` | Which releases have been seen, since when, and how have they fared? |
//! | `candidates` | Which of them may follow the one in force? |
//! | `choice` | Which version is the class to carry now? |
//! | `pin` | Does that version select the right AMIs? |
//! | `outlook` | What are people told? |

mod candidates;
mod choice;
mod ledger;
mod outlook;
mod pin;
#[cfg(test)]
mod tests;
pub mod watch;

use std::sync::Arc;

use serde_json::Value;

pub use self::ledger::Ledger;
pub(super) use self::outlook::{next_look, outlook, warnings};
pub(super) use self::pin::{objection, pins_what_runs};
use super::gate::baseline;
use super::record::Record;
use super::{Karpenter, Problem, Reason, Snapshot};
use crate::api::{Spec, Template};
use crate::karpenter::ami::{self, Alias, Version};
use crate::spec::Pointer;
use crate::{karpenter, text};

/// The template's alias, if releases of its family are watched. A version that is written there overrides them.
pub fn watched(spec: &Spec) -> Option<Alias<'_>> {
    spec.rollout.releases.as_ref().and_then(|_| Alias::of(&spec.template.spec))
}

/// Whether the operator chooses the version.
pub fn are_followed(spec: &Spec) -> bool {
    watched(spec).is_some_and(Alias::is_latest)
}

/// Why the resource cannot have the `releases` that it asks for.
pub(super) fn refusal(spec: &Spec) -> Option<Problem> {
    spec.rollout.releases.as_ref()?;
    let is_terms = |text: &String| Pointer::parse(text).is_some_and(|it| it.field() == "amiSelectorTerms");
    let why = match (karpenter::alias(&spec.template.spec), watched(spec)) {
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

/// Brings the ledger up to date, and chooses the version.
pub fn follow(record: &mut Record, seen: &Snapshot) {
    if !seen.is_complete || !matches!(seen.karpenter, Karpenter::Installed(_)) {
        return;
    }
    let spec = &seen.desired.spec;
    // Turning it off and changing the family are changes, and a revert of one must find the pin and what has failed.
    let may_be_reverted =
        |record: &Record| record.lifecycle.latest().is_some_and(|it| it.rollout.is_open()) || has_commit(record, seen);
    let Some(alias) = watched(spec) else {
        let ledger = record.releases.take().filter(|_| may_be_reverted(record));
        record.releases = ledger.map(|it| Ledger { wanted: None, min_age: None, ..*it }.into());
        return;
    };
    let ledger = record.releases.take().map(|ledger| *ledger).or_else(|| Ledger::inherited(seen.class()?));
    let mut ledger = ledger.unwrap_or_else(|| Ledger::of(alias.family)).turned_to(alias.family);
    ledger.former.take_if(|_| !may_be_reverted(record));
    ledger.min_age = spec.rollout.releases.as_ref().filter(|_| alias.is_latest()).map(|it| it.min_age.clone());
    ledger.note_watch(seen);
    ledger.note_class(record, seen);
    ledger.note_gate(record, seen);
    ledger.note_order(record, seen);
    ledger.forget_the_past();
    ledger.wanted = alias.is_latest().then(|| ledger.choose(record, seen)).flatten();
    record.releases = Some(ledger.into());
}

/// The template with the version that the record has chosen. None if there is nothing to pin, or nothing to pin it to.
pub fn resolve(record: &Record, spec: &Spec) -> Option<Arc<Template>> {
    let ledger = record.releases.as_ref().filter(|it| watched(spec).is_some_and(|alias| alias.family == it.family))?;
    let resolved = pinned(spec, Some(ledger.wanted.as_ref().filter(|_| are_followed(spec))?));
    let in_force = record.lifecycle.latest().map(|keeping| &keeping.in_force.template);
    Some(in_force.filter(|it| **it == resolved).cloned().unwrap_or(resolved))
}

/// The template, with this version if releases are followed.
fn pinned(spec: &Spec, version: Option<&Version>) -> Arc<Template> {
    let mut template = spec.template.clone();
    if let Some(version) = version.filter(|_| are_followed(spec)) {
        ami::set_version(&mut Arc::make_mut(&mut template).spec, &version.to_string());
    }
    template
}

/// Whether the resource asks for anything that is not in force, apart from another version.
pub(super) fn has_commit(record: &Record, seen: &Snapshot) -> bool {
    let spec = &seen.desired.spec;
    baseline::in_force(record, seen).is_none_or(|keeping| {
        let pin = Alias::of(&keeping.in_force.template.spec).and_then(Alias::pin);
        !keeping.in_force.enforces(&pinned(spec, pin.as_ref()), &spec.ignore)
    })
}

/// The spec that nodes are taken to have: what is in force here, or else the class as it stands.
fn current_spec(record: &Record, seen: &Snapshot) -> Option<Value> {
    let keeping = baseline::in_force(record, seen).or(record.lifecycle.latest().filter(|_| seen.class.is_none()));
    keeping.map(|it| it.in_force.spec(seen.class())).or_else(|| Some(seen.class()?.spec.clone()))
}
