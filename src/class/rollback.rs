//! Where a rollback leads, and the write that takes the class there while the template stays as it is.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use super::{
    Applying, Keeping, Lifecycle, Precondition, Purpose, Record, Revision, Snapshot, changed_values, follows_releases,
    rollouts,
};
use crate::api::{ChangedValue, RolloutCause};
use crate::checks::fit::{self, Offer};
use crate::karpenter::ami::{self, Alias};
use crate::karpenter::{self, GROUP, Prediction, Reach};
use crate::rollout::{Fleet, History, Rollout};
use crate::spec;

/// Why there can be no rollback.
#[derive(Clone, Debug, PartialEq)]
pub enum NoRollback {
    /// Something else than the class has drifted the nodes. This says what, if that is known yet.
    NotTheCause(Option<String>),
    NoEarlierSpec,
    NotStored,
    OtherApiVersion,
    PinInDoubt,
    /// This says why no node would launch from the stable spec.
    CannotLaunch(String),
}

impl fmt::Display for NoRollback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotTheCause(cause) => {
                let cause = cause.as_deref().unwrap_or("Its nodes have drifted with no change of its spec");
                write!(f, "the cause is not a change of its template. {cause}. `nodeclass-keeper status` says what will help")
            }
            Self::NoEarlierSpec => f.write_str(
                "it has no earlier spec to return to. There is none before its first change, after a rollback, or after \
                 an edit by hand. Change the template in Git instead",
            ),
            Self::NotStored => f.write_str(
                "the NodeClassRollout with the stable spec was deleted or altered. Revert the commit instead, which \
                 needs no approval while the change is rolling out or failing. For an AMI release, write the version \
                 before it into the alias",
            ),
            Self::OtherApiVersion => f.write_str(
                "the stable spec is of another API version than the cluster stores. Change the template in Git instead",
            ),
            Self::PinInDoubt => f.write_str(
                "the control plane has been upgraded, and the AMI version of the stable spec may not exist for the new \
                 Kubernetes. Rolling back could stop every launch. Write a version that exists into the alias instead",
            ),
            Self::CannotLaunch(why) => {
                write!(f, "the stable spec cannot launch either: {why}. Correct the template in Git instead")
            }
        }
    }
}

/// Returns the rollout that holds the spec with this digest, and that spec. Anyone who may write a rollout could have put
/// anything there, so only the digest makes it count.
pub fn stable_spec<'a>(digest: &str, history: &'a History) -> Option<(&'a Rollout, Revision)> {
    let rollout = history.with_spec(digest)?;
    let revision = Revision::deserialize(rollout.spec.revision.as_deref()?).ok()?;
    (revision.template.spec.is_object() && revision.digest() == digest).then_some((rollout, revision))
}

/// Whether the control plane has been upgraded since `stable` ran another pin than the class has now. No node has run that
/// version on the new Kubernetes, so a rollback would replace every node with untried images, if they exist at all.
pub fn has_pin_in_doubt(stable: &Rollout, fleet: Fleet) -> bool {
    let pin = fleet.facts.class.and_then(|class| Alias::of(&class.spec)).map(|alias| alias.to_string());
    stable.spec.release.is_some() && stable.spec.release != pin && is_for_older_kubernetes(stable, fleet)
}

fn is_for_older_kubernetes(stable: &Rollout, fleet: Fleet) -> bool {
    let then = stable.status.launches_from.as_ref().and_then(|source| source.kubernetes_minor);
    // Only an alias follows the control plane. An AMI that is selected by id may be for any version.
    let class = fleet.facts.class.filter(|class| karpenter::alias(&class.spec).is_some());
    then.is_some() && class.and_then(ami::built_for) > then
}

/// Returns where a rollback would lead. `stable` is the digest that the record or the mark has.
pub fn target<'a>(
    stable: Option<&str>,
    storage_version: &str,
    fleet: Fleet<'a>,
) -> Result<(&'a Rollout, Revision), NoRollback> {
    let Fleet { history, facts, .. } = fleet;
    let is_tried = history.may_blame_candidate();
    if let Some(outside) = history.latest().filter(|rollout| rollout.spec.cause.is_outside() && !is_tried) {
        return Err(NoRollback::NotTheCause(Some(outside.spec.summary.clone())));
    }
    let digest =
        stable.filter(|_| !history.latest().is_some_and(Rollout::is_rollback)).ok_or(NoRollback::NoEarlierSpec)?;
    let (rollout, revision) = stable_spec(digest, history).ok_or(NoRollback::NotStored)?;
    let is_news = |claim| fleet.is_old(claim) && !fleet.is_accounted_for(claim);
    if !is_tried && fleet.is_resolved && facts.usage.pooled().any(is_news) {
        return Err(NoRollback::NotTheCause(None));
    }
    if revision.template.api_version != format!("{GROUP}/{storage_version}") {
        return Err(NoRollback::OtherApiVersion);
    }
    if has_pin_in_doubt(rollout, fleet) {
        return Err(NoRollback::PinInDoubt);
    }
    let baseline = history.latest().and_then(|latest| latest.status.baseline.as_ref());
    if baseline.is_some_and(|baseline| baseline.class_not_ready) {
        return Err(NoRollback::CannotLaunch("Karpenter did not call it ready".into()));
    }
    let (current, restored) = (facts.class.map(|class| &class.spec), revision.spec(facts.class));
    let offer = |spec| Offer::foreseen(spec, facts.class);
    let stranded = current.map(|current| fit::stranded([&offer(current), &offer(&restored)], facts.usage, facts.allow));
    match stranded.into_iter().flatten().next() {
        Some(misfit) => Err(NoRollback::CannotLaunch(misfit.message().trim_end_matches('.').into())),
        None => Ok((rollout, revision)),
    }
}

/// What a rollback would write, and what that does.
pub struct Rollback<'a> {
    pub target: &'a Rollout,
    revision: Revision,
    prediction: Prediction,
    pub reach: Reach,
    pub values: Vec<ChangedValue>,
}

impl<'a> Rollback<'a> {
    pub fn of(keeping: &Keeping, seen: &'a Snapshot) -> Result<Self, NoRollback> {
        let fleet = seen.fleet();
        let (target, stable) = target(keeping.stable.as_deref(), seen.storage_version(), fleet)?;
        let mut revision = stable.restored_after(&keeping.current);
        // Only the spec is rolled back. Among the annotations may be the one that keeps another tool from deleting the class.
        Arc::make_mut(&mut revision.template).metadata = keeping.current.template.metadata.clone();
        // By now `@latest` may be a release that no node has tried.
        let was_latest = Alias::of(&revision.template.spec).is_some_and(Alias::is_latest);
        let ran = target.status.launches_from.as_ref().and_then(|source| source.ami_version.as_deref());
        if was_latest
            && follows_releases(&seen.desired.spec)
            && !is_for_older_kubernetes(target, fleet)
            && let Some(version) = ran.and_then(ami::Version::parse)
        {
            ami::set_version(&mut Arc::make_mut(&mut revision.template).spec, &version.to_string());
            revision = revision.sealed();
        }
        let (old, new) = (keeping.current.spec(seen.class()), revision.spec(seen.class()));
        let prediction = karpenter::predict(seen.release(), &old, &new);
        let reach = Reach::new(&prediction, &seen.usage).without(|claim| fleet.is_spared_by(Some(target), claim));
        Ok(Self { target, revision, reach, values: changed_values(&old, &new), prediction })
    }
}

/// Returns the write that follows an abort, once that is stored, and whether it replaces any node.
pub fn after_abort(record: &Record, seen: &Snapshot) -> Option<(Applying, bool)> {
    let Lifecycle::Keeping(keeping) = &record.lifecycle else { return None };
    let aborted = seen.history.latest().filter(|latest| latest.abort().is_some())?;
    seen.rollouts.get(aborted.name())?.abort()?;
    let Rollback { target, revision, prediction, reach, values } = Rollback::of(keeping, seen).ok()?;
    let change = reach.describe(&spec::drift_hash(&revision.template.spec), &values);
    let spec = rollouts::spec_of(RolloutCause::Rollback, &revision, change);
    let mut rollout = rollouts::of_write(spec, &revision, &prediction, record, seen);
    rollout.spec.rollback_to = Some(target.name().into());
    let applying = Applying {
        next: Keeping { current: revision.into(), stable: None, missed: None },
        purpose: Purpose::Abort,
        rollouts: vec![rollout],
        precondition: Precondition::Current,
        prior: record.lifecycle.clone(),
    };
    Some((applying, reach.may_replace_nodes()))
}
