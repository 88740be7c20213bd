//! Scratch objects that should have gone. The others come and go, and are shown nowhere.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::blockers::SLOW_TERMINATION;
use crate::api::DesiredNodeClass;
use crate::class::watched_alias;
use crate::karpenter::{self, Class, NodeClaim, Stage};
use crate::preflight;
use crate::text;

/// Once no NodeClaim holds a class, Karpenter lets it go in seconds.
const SLOW_DELETION: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Serialize)]
pub struct LeftBehind {
    pub kind: &'static str,
    pub name: String,
    /// The class whose pre-flight it was part of. Empty for a watch class.
    pub class: String,
    pub message: String,
}

/// `declared` is every DesiredNodeClass, if they could be listed.
pub fn left_behind<'a>(
    classes: impl Iterator<Item = &'a Class> + Clone,
    claims: impl Iterator<Item = &'a NodeClaim> + Clone,
    declared: Option<impl Iterator<Item = &'a DesiredNodeClass> + Clone>,
    now: Timestamp,
) -> Vec<LeftBehind> {
    let has_gone = |name: &str| declared.clone().is_some_and(|mut all| all.all(|it| it.name() != name));
    let has_lasted = |since: Option<Timestamp>, time| since.is_some_and(|since| now.duration_since(since) > time);
    let orphan = "Its DesiredNodeClass has gone, and no operator has deleted it. Delete it.";
    let of_claim = |claim: &NodeClaim| {
        let resource = claim.preflight_of.as_ref()?;
        let message = if claim.stage == Stage::Pending && !preflight::awaits_launch(claim, now) {
            "It has not launched, so Karpenter neither provisions nor disrupts in the whole cluster. Delete it, and if \
             it stays, look at its finalizers."
        } else if has_lasted(claim.deleted_at, SLOW_TERMINATION) {
            "It is still terminating. Look at the pods on its node, and at its instance in EC2."
        } else {
            Some(orphan).filter(|_| claim.deleted_at.is_none() && has_gone(resource))?
        };
        Some(LeftBehind {
            kind: "NodeClaim",
            name: claim.name.clone(),
            class: resource.clone(),
            message: message.into(),
        })
    };
    let of_class = |class: &Class| {
        let resource = class.preflight_of.as_ref()?;
        let is_held = claims.clone().any(|claim| claim.class.as_ref() == Some(&class.name));
        let message = if has_lasted(class.deleted_at, SLOW_DELETION) && !is_held {
            format!(
                "It stays terminating, and each pre-flight may add one. Check the controller behind {}. From v1.7 \
                 Karpenter needs iam:ListInstanceProfiles to delete a class.",
                text::list(&class.finalizers)
            )
        } else {
            Some(orphan).filter(|_| class.deleted_at.is_none() && has_gone(resource))?.into()
        };
        Some(LeftBehind { kind: karpenter::KIND, name: class.name.clone(), class: resource.clone(), message })
    };
    let watches = classes.clone().filter_map(|class| unused_watch(class, declared.clone()?));
    claims.clone().filter_map(of_claim).chain(classes.filter_map(of_class)).chain(watches).collect()
}

fn unused_watch<'a>(class: &Class, mut declared: impl Iterator<Item = &'a DesiredNodeClass>) -> Option<LeftBehind> {
    let family = class.watches.as_ref().filter(|_| class.deleted_at.is_none())?;
    let is_followed = declared.any(|it| watched_alias(&it.spec).is_some_and(|alias| alias.family == family));
    (!is_followed).then(|| LeftBehind {
        kind: karpenter::KIND,
        name: class.name.clone(),
        class: String::new(),
        message: format!(
            "No DesiredNodeClass follows the releases of {family}, and no operator has deleted it. Delete it."
        ),
    })
}
