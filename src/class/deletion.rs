//! What becomes of a class when its `DesiredNodeClass` is deleted.

use super::{Lifecycle, Mark, Record, Snapshot};
use crate::api::{DeletionPolicy, DesiredNodeClass};
use crate::karpenter::Usage;
use crate::text;

#[derive(Debug, PartialEq)]
pub enum Disposal {
    /// Leave the class as it is.
    Orphan,
    /// Go on keeping the class, for this reason.
    Wait(String),
    Delete,
}

pub fn wants_finalizer(desired: &DesiredNodeClass) -> bool {
    desired.spec.deletion_policy == DeletionPolicy::Delete
}

/// What to do for a resource that is being deleted.
pub fn disposal(record: &Record, seen: &Snapshot, usage: &Usage) -> Disposal {
    // This resource must have kept this very object: not one of its name, and not one with a copy of its mark.
    let has_kept = match &record.lifecycle {
        Lifecycle::Keeping(_) => true,
        Lifecycle::Applying(applying) => matches!(applying.prior, Lifecycle::Keeping(_)),
        Lifecycle::Unkept | Lifecycle::Paused(_) => false,
    };
    let is_ours = seen.class().filter(|class| class.deleted_at.is_none()).is_some_and(|class| {
        Mark::on(class).is_some_and(|mark| mark.was_written_on(class) && ["", &record.keeper].contains(&&*mark.keeper))
    });
    if seen.desired.is_paused()
        || !(has_kept && is_ours && wants_finalizer(&seen.desired) && seen.desired.has_finalizer())
    {
        return Disposal::Orphan;
    }
    let pools =
        (!usage.pools.is_empty()).then(|| format!("NodePool {}", text::list(usage.pools.iter().map(|p| &p.name))));
    let claims = usage.claims().next().map(|_| text::count(usage.claims().count(), "NodeClaim"));
    let users: Vec<_> = pools.into_iter().chain(claims).collect();
    if users.is_empty() {
        return Disposal::Delete;
    }
    Disposal::Wait(format!(
        "Waiting to delete the class, which is used by {}. Remove them, or set spec.deletionPolicy to Orphan to keep \
         the class.",
        users.join(" and ")
    ))
}
