//! The moves between the states of a [`Record`] that follow from what can be seen in the cluster. If one is lost with the
//! process, the next leader makes it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Applying, Keeping, Lifecycle, Mark, Precondition, Record, Revision, Snapshot, upgrade, validate};
use crate::karpenter::Class;
use crate::spec;
use crate::time::whole_millis;

/// A write that lands this much later than it was let through starts its rollout anew.
const LATE: SignedDuration = SignedDuration::from_secs(5);

/// Returns what this resource may write to the class, if anything. A revision counts from when it is stored ahead.
pub fn current<'a>(record: &'a Record, seen: &Snapshot) -> Option<&'a Keeping> {
    let keeping = match &record.lifecycle {
        Lifecycle::Keeping(keeping) => keeping,
        Lifecycle::Applying(applying) => &applying.next,
        Lifecycle::Unkept | Lifecycle::Paused(_) => return None,
    };
    let revision = &keeping.current;
    // Any other version passes through conversion, and has other defaults.
    let is_stored_version = revision.template.api_version == seen.api_version();
    // Creating the class without the values that others had set would replace every node.
    let is_whole = seen.class.is_some() || revision.ignored.is_some() || !seen.may_have_nodes();
    (is_stored_version && is_whole).then_some(keeping)
}

/// Makes every move that needs no request. Returns the write that has landed, if one has.
pub fn advance(record: &mut Record, seen: &Snapshot) -> Option<Applying> {
    let has_landed =
        matches!(&record.lifecycle, Lifecycle::Applying(it) if carries(seen.class(), &record.keeper, &it.next));
    let landed = if has_landed { land(record) } else { None };
    let is_paused = seen.desired.is_paused();
    record.lifecycle = match std::mem::take(&mut record.lifecycle) {
        Lifecycle::Applying(applying) if is_paused || !precondition_holds(&applying, seen) => applying.prior,
        other => other,
    };
    record.lifecycle = match std::mem::take(&mut record.lifecycle) {
        Lifecycle::Keeping(keeping) if is_paused || upgrade::is_disputed(&keeping, seen) => Lifecycle::Paused(keeping),
        other => other,
    };
    landed
}

/// Lets a new resource go on where the last one of its name stopped, whatever its own template says.
///
/// The spec comes from the latest rollout, and counts only if the class has it already and the mark bears it out. The
/// class then resumes as after a pause, once it has been read afresh.
pub fn take_over(record: &mut Record, seen: &Snapshot) {
    if record.lifecycle == Lifecycle::Unkept
        && !seen.desired.is_deleting()
        && !seen.desired.is_paused()
        && let Some(keeping) = left_behind(seen)
    {
        record.lifecycle = Lifecycle::Paused(keeping);
    }
}

fn left_behind(seen: &Snapshot) -> Option<Keeping> {
    let class = seen.class().filter(|class| class.deleted_at.is_none())?;
    let mark = Mark::own(class).filter(|mark| mark.describes(class))?;
    let stored = Revision::deserialize(seen.rollouts.latest()?.spec.revision.as_deref()?).ok()?;
    let is_on = |wanted: &BTreeMap<_, String>, live: &BTreeMap<String, String>, keys: &[String]| {
        wanted.keys().eq(keys) && wanted.iter().all(|(key, value)| live.get(key) == Some(value))
    };
    let template = stored.template.clone();
    let is_borne_out = spec::drift_hash(&template.spec) == mark.template
        && template.api_version == mark.api_version
        && is_on(&template.metadata.labels, &class.metadata.labels, &mark.labels)
        && is_on(&template.metadata.annotations, &class.metadata.annotations, &mark.annotations);
    let Mark { revision: number, ignore, tag, fingerprint, stale_approval, stable, .. } = mark;
    let revision = Revision { number, ignore, tag, fingerprint, stale_approval, ..stored }.remembering(&class.spec);
    Some(Keeping { current: revision.into(), stable, missed: None }).filter(|it| is_borne_out && it.is_on(Some(class)))
}

/// Whether the pause is over, and has left the class as it was.
pub fn may_resume(record: &Record, seen: &Snapshot) -> bool {
    !seen.desired.is_paused() && matches!(&record.lifecycle, Lifecycle::Paused(keeping) if keeping.is_on(seen.class()))
}

/// Ends a pause that is over. The class must have been read after the resource: a watch that lags may hide an edit,
/// which would then be taken for damage.
pub fn resume(record: &mut Record, seen: &Snapshot) {
    if may_resume(record, seen) {
        *record = resumed(record, seen);
    }
}

/// Returns the record as it would be if the pause ended now.
pub fn resumed(record: &Record, seen: &Snapshot) -> Record {
    match &record.lifecycle {
        Lifecycle::Paused(keeping) if keeping.is_on(seen.class()) => {
            Record { lifecycle: Lifecycle::Keeping(keeping.clone()), ..record.clone() }
        }
        _ => record.clone(),
    }
}

/// Whether the class has the mark that only the write of this revision sets.
fn carries(class: Option<&Class>, keeper: &str, keeping: &Keeping) -> bool {
    class.and_then(Mark::on).is_some_and(|mark| mark.keeper == keeper && mark.revision == keeping.current.number)
}

/// A revision that follows the current one is written whatever happens meanwhile: it may have landed unseen, and an
/// older one must never come back. One that starts to keep a class is called off unless all is as the gate saw it.
fn precondition_holds(applying: &Applying, seen: &Snapshot) -> bool {
    applying.precondition == Precondition::Current
        || seen.class.is_none()
        || (applying.precondition == Precondition::live(seen.class()) && applying.next.current.is_for(seen))
}

/// Follows the resource's `ignore`, and the values that others have set there. While the template `is_reverting`, it must
/// first put back what its commit overwrote, or a new pointer would freeze that value.
pub fn follow_ignored(record: &mut Record, is_reverting: bool, seen: &Snapshot) {
    let (keeping, takes_pointers) = match &mut record.lifecycle {
        Lifecycle::Unkept => return,
        Lifecycle::Applying(applying) if applying.purpose == super::Purpose::Revert => return,
        Lifecycle::Applying(applying) => (&mut applying.next, !is_reverting),
        Lifecycle::Keeping(keeping) => (keeping, !is_reverting),
        Lifecycle::Paused(keeping) => (keeping, false),
    };
    let declared = &seen.desired.spec;
    let is_new = |text: &&String| !keeping.current.ignore.contains(text);
    let is_usable = |text: &&String| validate::pointer(text, declared, seen.class().map(|it| &it.spec)).is_ok();
    let added: Vec<_> = declared.ignore.iter().filter(is_new).filter(is_usable).cloned().collect();
    if !added.is_empty() && takes_pointers {
        keeping.current = keeping.current.also_ignoring(&added).into();
    }
    let now_ignored = seen.class().map(|class| keeping.current.ignored_in(&class.spec));
    if now_ignored.is_some() && now_ignored != keeping.current.ignored {
        Arc::make_mut(&mut keeping.current).ignored = now_ignored;
    }
}

/// The revision that is being applied has been written just now. If that is long after it was let through, the nodes
/// launched meanwhile are not its own.
pub fn written_at(record: &mut Record, now: Timestamp) {
    if let Lifecycle::Applying(applying) = &mut record.lifecycle
        && let Some(rollout) = applying.rollouts.last_mut().filter(|rollout| rollout.is_under_way())
        && now.duration_since(rollout.started_at()) > LATE
    {
        rollout.status.started_at = Some(whole_millis(now));
    }
}

/// The write of the revision that was being applied has landed. Returns it.
pub fn land(record: &mut Record) -> Option<Applying> {
    let Lifecycle::Applying(applying) = &record.lifecycle else { return None };
    let applying = Applying::clone(applying);
    record.lifecycle = Lifecycle::Keeping(applying.next.clone());
    record.unrecorded.extend(applying.rollouts.iter().cloned());
    record.holding = None;
    Some(applying)
}
