//! What earlier releases have stored, and how it becomes today's record and rollouts. Nothing else knows these formats.
//!
//! Each format is read into the next: `v1` and `v2` into `v3`, and that into a [`Record`] and, once the nodes are known,
//! into rollouts. No spec moves for it, and no hold is lifted.

mod rollouts;
mod v1;
mod v2;
mod v3;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub use self::v1::ANNOTATION as V1_ANNOTATION;
use super::{Keeping, Lifecycle, Mark, Record, Snapshot, stored, stored_part};
use crate::api::DesiredNodeClass;
use crate::karpenter::Class;
use crate::rollout::{Facts, History};
use crate::{NAME, spec};

/// Fills `record` from a status of an earlier format, if the resource has one.
pub(super) fn read(desired: &DesiredNodeClass, record: &mut Record) {
    let lifecycle = lifecycle(desired);
    record.needs_import = lifecycle.is_some() || stored_part::<String>(desired, "cancelled").is_some();
    if let Some(evidence) = stored_part::<v3::Evidence>(desired, "evidence") {
        record.launches = evidence.launches;
    } else if let Some(status) = desired.status.as_ref().filter(|it| it.rollout_record.is_none() && lifecycle.is_some())
    {
        record.launches = status.nodes.as_ref().map(v2::launches).unwrap_or_default();
    }
    record.lifecycle = lifecycle.map(|it| it.migrate(&record.keeper)).unwrap_or_default();
}

fn lifecycle(desired: &DesiredNodeClass) -> Option<v3::Lifecycle> {
    fn own<L: DeserializeOwned>(base64: &str, desired: &DesiredNodeClass) -> Option<L> {
        #[derive(Deserialize)]
        struct Stored<L> {
            keeper: String,
            #[serde(alias = "phase")]
            lifecycle: L,
        }
        stored::decode::<Stored<L>>(base64).filter(|it| it.keeper == desired.uid()).map(|it| it.lifecycle)
    }
    let text = desired.status.as_ref()?.record.as_deref()?;
    match text.split_at_checked(v3::FORMAT.len())? {
        (v3::FORMAT, base64) => own(base64, desired),
        (v2::FORMAT, base64) => own(base64, desired).map(v2::migrate),
        _ => v1::decode(desired.name(), text).map(v3::Lifecycle::Keeping),
    }
}

/// Turns the rollout in an earlier release's status, or else in its mark, into rollouts that have yet to be stored.
pub fn import(record: &mut Record, desired: Option<&DesiredNodeClass>, stored: &History, facts: Facts) {
    let mut imported = Vec::new();
    if let Some(desired) = desired.filter(|_| std::mem::take(&mut record.needs_import)) {
        let evidence = stored_part::<v3::Evidence>(desired, "evidence").unwrap_or_default();
        let lifecycle = lifecycle(desired).unwrap_or_default();
        if let Some(keeping) = lifecycle.landed() {
            let past = desired.status.as_ref().map_or(&[][..], |status| &status.history);
            let stored = rollouts::Stored { keeping, past, regressions: &evidence.workloads.regressions };
            imported = stored.rollouts(Some(desired), &record.launches, facts);
        }
        if let Some(aborted) = imported.iter_mut().rfind(|it| it.status.started_at.is_some()) {
            lifecycle.note_abort(aborted);
        }
        imported.extend(stored_part(desired, "cancelled").map(|hash| rollouts::rejected(hash, facts.now)));
        number(&mut imported, json!([record.keeper, lifecycle.landed().map(|it| it.in_force.number)]));
    } else if record.lifecycle == Lifecycle::Unkept
        && record.unrecorded.is_empty()
        && stored.latest().is_none()
        && let Some(mark) = facts.class.and_then(Mark::own)
        && let Some(rollout) = rollout_in(&mark)
    {
        record.launches.clone_from(&rollout.failed);
        let keeping = v3::Keeping { rollout, ..v3::Keeping::default() };
        let stored = rollouts::Stored { keeping: &keeping, past: &[], regressions: &[] };
        imported = stored.rollouts(desired, &record.launches, facts);
        number(&mut imported, json!([mark.class, mark.revision]));
    }
    record.unrecorded.splice(..0, imported);
}

/// Gives each rollout an id that the next leader would give it too, so that none is stored twice.
fn number(rollouts: &mut [crate::rollout::Rollout], origin: serde_json::Value) {
    for (index, rollout) in rollouts.iter_mut().enumerate() {
        rollout.spec.write_id = Some(spec::digest(json!([origin, index])));
    }
}

fn rollout_in(mark: &Mark) -> Option<v3::Rollout> {
    match mark.earlier.get("stage") {
        Some(stage) => v2::Stage::deserialize(stage).ok().map(v2::Stage::migrate),
        None => v3::Rollout::deserialize(mark.earlier.get("rollout")?).ok(),
    }
}

/// Returns the mark with the digest of the stable spec, which earlier marks had inside their rollout.
pub(super) fn completed(mark: Mark) -> Mark {
    let stable = mark.stable.clone().or_else(|| Some(rollout_in(&mark)?.last_good?.fingerprint));
    Mark { stable, ..mark }
}

/// The record that format `v1:` left on a class names no uid. It passes for the class's own mark only if the operator
/// has applied to this object, and the spec is still the one that it describes.
pub(super) fn mark_on(class: &Class) -> Option<Mark> {
    let mark = Mark::new("", &v1::on(class)?.migrate(), None);
    let is_own = mark.describes(class) && class.owners().managers().any(|manager| manager == NAME);
    Some(if is_own { Mark { class: class.uid.clone(), ..mark } } else { mark })
}

/// A record in format `v1:` names no resource, so it may have come from a backup. It was also written after the class,
/// so it may be a template behind. It is taken as enforced here only where the class bears it out.
pub(super) fn is_disputed(keeping: &Keeping, seen: &Snapshot) -> bool {
    let stored = seen.desired.status.as_ref().and_then(|status| status.record.as_deref());
    let Some(class) = seen.class().filter(|_| stored.is_some_and(v1::is)) else { return false };
    let ours = Mark::new(seen.desired.uid(), keeping, Some(class));
    let agrees = Mark::on(class)
        .is_some_and(|it| (it.revision, it.template, it.tag) == (ours.revision, ours.template, ours.tag));
    !agrees && !keeping.is_on(Some(class))
}
