//! The entry of a DesiredNodeClass: the operator's forecast, and the changes to its own settings.

use serde_json::json;

use super::entry::{Action, Entry, Line, Setting};
use super::object::Object;
use crate::api::{ALLOW, DesiredNodeClass, Impact, Mode, PAUSED, Spec, Warning, Wave};
use crate::class::Purpose;
use crate::class::{Reason, Snapshot};
use crate::gate::Forecast;
use crate::manifests::DESIRED;
use crate::spec::{self, Path};

/// `manifest` with the settings that other managers have made in the cluster, which stay in `applied`.
pub fn with_settings_of(manifest: &DesiredNodeClass, applied: &Object) -> DesiredNodeClass {
    let mut merged = manifest.clone();
    if let Ok(spec) = serde_json::from_str::<Spec>(&applied.spec.to_string()) {
        merged.spec = Spec { template: manifest.spec.template.clone(), ..spec };
    }
    let allow = applied.metadata.annotation(ALLOW).map(|reasons| (ALLOW.into(), reasons.into()));
    merged.metadata.annotations.get_or_insert_default().extend(allow);
    merged
}

/// The resource once the manifest is applied. Its uid, its status and the annotations that commands set all stay.
pub fn applied(manifest: &DesiredNodeClass, installed: Option<&DesiredNodeClass>) -> DesiredNodeClass {
    let mut applied = DesiredNodeClass { spec: manifest.spec.clone(), ..installed.unwrap_or(manifest).clone() };
    let annotations = applied.metadata.annotations.get_or_insert_default();
    annotations.remove(ALLOW);
    annotations.extend(manifest.metadata.annotations.clone().unwrap_or_default());
    applied
}

pub fn entry(seen: &Snapshot, forecast: Forecast, manifest: &DesiredNodeClass, settings: Vec<Setting>) -> Entry {
    let Forecast { purpose, target, hold, hash, needs_approval, preflight, goes_in_waves, reach, warnings } = forecast;
    let is_unsafe = hold.as_ref().is_some_and(|hold| hold.reason == Reason::UnsafeTemplate);
    let mut entry =
        Entry { hold: hold.map(Into::into), hash, settings, is_unsafe, ..Entry::new(DESIRED, manifest.name()) };
    let Some(target) = target else { return entry.refused() };
    let differences = match seen.class() {
        Some(class) => target.differences(Some(class)),
        None => {
            let mut all = spec::diff(&Path::spec(), &target.spec, &json!({}));
            all.extend(spec::diff(&Path::new(["metadata"]), &json!(target.metadata), &json!({})));
            all.retain(|difference| difference.want.is_some());
            all
        }
    };
    entry.differences = differences.iter().map(Line::from).collect();
    entry.warnings = warnings;
    if manifest.is_paused() {
        // Nothing is written, so nothing is replaced. What Enforce would do is still worth knowing.
        if !differences.is_empty() {
            let enforced = Entry::new(DESIRED, manifest.name()).reaching(reach, &seen.usage);
            entry.summary = format!("only observed; in mode Enforce it {}", enforced.summary);
            entry.reasons = enforced.reasons;
        }
    } else {
        let waves = Wave::describe_all(&manifest.spec.rollout.waves).filter(|_| goes_in_waves);
        entry =
            Entry { needs_approval, preflight, waves, spec: Some(target.spec), ..entry.reaching(reach, &seen.usage) };
        if entry.replaces_nodes() && purpose != Some(Purpose::Revert) {
            entry.after.clone_from(&manifest.spec.rollout.after);
        }
    }
    entry.action = match (purpose, seen.class()) {
        (_, None) => Action::Create,
        (Some(Purpose::Adopt), _) => Action::Adopt,
        _ if differences.is_empty() && entry.impact == Impact::None => Action::None,
        _ => Action::Update,
    };
    entry
}

/// An apply leaves alone what the manifest does not name, so it does not end a pause that was made by hand. `mode` is
/// the one that the apply leaves.
pub fn pause(installed: &DesiredNodeClass, manifest: &DesiredNodeClass, mode: Mode) -> Option<Warning> {
    let message = if manifest.is_paused() {
        return None;
    } else if installed.annotation(PAUSED).is_some() {
        format!(
            "It is paused in the cluster. This plan is carried out only after `nodeclass-keeper resume {}`.",
            installed.name()
        )
    } else if mode == Mode::Observe {
        "The mode Observe has been set in the cluster, and this manifest leaves it. This plan is carried out only once \
         spec.mode is Enforce."
            .into()
    } else {
        return None;
    };
    Some(Warning::new("Paused", message))
}
