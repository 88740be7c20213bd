//! The move back to the previous spec, while the template stays as it is.

use std::sync::Arc;

use crate::api::OnFailure;
use crate::decide::lifecycle::order::Order;
use crate::decide::progress::{self, Progress};
use crate::decide::record::revision::Revision;
use crate::decide::record::{Applying, Keeping, Lifecycle, Premise, Purpose, Record, Stage};
use crate::decide::{Reach, Snapshot};
use crate::karpenter::{self, NodeClaim};
use crate::{NAME, spec};

/// The state that follows an abort, if a person has asked for one or `onFailure` calls for it.
///
/// An abort leaves nothing to go back to, so the class never alternates between two specs.
pub fn abort(record: &Record, seen: &Snapshot) -> Option<Applying> {
    let Lifecycle::Keeping(keeping) = &record.lifecycle else { return None };
    keeping.previous.as_ref()?;
    let why = if Order::Abort.is_given(&seen.desired, record) {
        "Someone ran `nodeclass-keeper abort`.".into()
    } else {
        failure(keeping, seen).filter(|_| seen.desired.spec.rollout.on_failure == OnFailure::Abort)? + "."
    };
    let (revision, reach) = way_back(keeping, seen)?;
    let (old, new) = (keeping.in_force.spec(seen.class()), revision.spec(seen.class()));
    let rollout = progress::begin(keeping.stage.rollout(), &karpenter::predict(seen.release(), &old, &new), &new, seen);
    let [restored, template, declared] = [&revision.template, &keeping.in_force.template, &seen.desired.spec.template]
        .map(|it| spec::drift_hash(&it.spec));
    let waiting = Some(declared).filter(|declared| ![&restored, &template].contains(&declared));
    let next = Keeping {
        change: reach.describe(&restored).map(Arc::new),
        in_force: revision.into(),
        previous: None,
        stage: Stage::Aborted { rollout, template, waiting, why },
        since: Some(seen.now),
        missed: None,
    };
    let prior = record.lifecycle.clone();
    Some(Applying {
        change: next.change.clone(),
        next,
        purpose: Purpose::Abort,
        starts_rollout: true,
        premise: Premise::InForce,
        prior,
        manager: NAME.into(),
    })
}

/// Why the change that is rolling out has broken nodes. A class that is not ready is not its doing if that was so
/// before, or if most nodes have joined from it: one stubborn pod can keep a rollout open for months, and a passing
/// fault in AWS must not then send the whole fleet back.
fn failure(keeping: &Keeping, seen: &Snapshot) -> Option<String> {
    let Stage::RollingOut { was_ready, .. } = keeping.stage else { return None };
    let is_its_own =
        |claim: &&NodeClaim| Some(claim.created) > keeping.since && claim.stage == karpenter::Stage::Initialized;
    let is_proven = 2 * seen.usage.pooled().filter(is_its_own).count() > seen.usage.pooled().count();
    match progress::progress(Some(keeping), progress::health(Some(keeping), seen).as_ref(), seen) {
        Progress::ClassNotReady(_) if !was_ready || is_proven => None,
        progress => progress.failure().map(|why| why.trim_end_matches('.').into()),
    }
}

/// The revision that an abort would put in force, and the nodes that this would replace.
pub fn way_back(keeping: &Keeping, seen: &Snapshot) -> Option<(Revision, Reach)> {
    let previous = keeping.previous.as_ref().filter(|it| it.revision.template.api_version == seen.api_version())?;
    let mut revision = previous.revision.restored_after(&keeping.in_force);
    // Only the spec goes back. Among the annotations may be the one that keeps another tool from deleting the class.
    Arc::make_mut(&mut revision.template).metadata = keeping.in_force.template.metadata.clone();
    let (old, new) = (keeping.in_force.spec(seen.class()), revision.spec(seen.class()));
    let prediction = karpenter::predict(seen.release(), &old, &new);
    let outgoing = progress::outgoing_hash(keeping.stage.rollout(), &prediction, seen);
    Some((revision, Reach::new(&prediction, &seen.usage).only_since(previous.until, outgoing)))
}
