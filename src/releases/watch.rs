//! The watch class of a family: a scratch class on `@latest` with no NodePool, which all who follow that family share.
//! Karpenter resolves it like any other, so the operator needs no AWS credentials.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::api::RELEASES_LABEL;
use crate::class::{Snapshot, watched_alias};
use crate::karpenter::ami::{self, Alias, Image};
use crate::karpenter::{Class, KIND, scratch};

/// Karpenter resolves a new class in seconds.
pub(super) const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// The class to create, if it is missing. Only its alias matters. The rest is the template's, without `userData`, so that
/// it passes whatever policy that does.
pub fn missing(seen: &Snapshot) -> Option<Value> {
    let desired = &seen.desired;
    let is_wanted = seen.release_watch.is_none() && !desired.is_paused() && !desired.is_deleting();
    let family = watched_alias(&desired.spec).filter(|_| is_wanted && super::refusal(&desired.spec).is_none())?.family;
    let mut spec = desired.spec.template.spec.clone();
    ami::set_version(&mut spec, ami::LATEST);
    json_patch::merge(&mut spec, &json!({"userData": null}));
    let metadata = json!({"name": scratch::watch_name(family), "labels": {RELEASES_LABEL: family}});
    Some(json!({"apiVersion": seen.api_version(), "kind": KIND, "metadata": metadata, "spec": spec}))
}

/// What AWS calls the latest, variant by variant. Nothing, if the watch class cannot be believed.
pub(super) fn shown(seen: &Snapshot) -> Vec<Image> {
    let amis = seen.release_watch.iter().filter(|watch| fault(watch).is_none()).flat_map(|it| &it.resolved.amis);
    amis.filter_map(Image::of).collect()
}

/// In words that follow its name.
pub(super) fn fault(watch: &Class) -> Option<&'static str> {
    let is_as_made =
        Alias::of(&watch.spec).is_some_and(|it| it.is_latest() && Some(it.family) == watch.watches.as_deref());
    if watch.deleted_at.is_some() {
        Some("is terminating. From v1.7 Karpenter needs iam:ListInstanceProfiles to delete a class")
    } else if !is_as_made {
        Some("has been edited. Delete it, and the operator creates it again")
    } else {
        None
    }
}
