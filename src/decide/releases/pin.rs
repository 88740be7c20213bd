//! Versions are read from the names of AMIs, and Karpenter leaves out in silence a variant that it cannot find. So a
//! pin counts only once a scratch class has shown what it selects.

use std::collections::BTreeSet;

use super::are_followed;
use crate::decide::Snapshot;
use crate::karpenter::ami::{Alias, Image, Version};
use crate::karpenter::resolved::{Ami, Resolved};
use crate::karpenter::{Class, NodeClaim};
use crate::text;

/// The class's nodes, each with the AMI that it would get now.
fn nodes(seen: &Snapshot) -> impl Iterator<Item = (&NodeClaim, &Ami)> {
    let launched = seen.usage.pooled().filter(|claim| claim.image.is_some() && claim.deleted_at.is_none());
    launched.filter_map(|claim| Some((claim, seen.class()?.resolved.ami_for(claim)?)))
}

fn amis_in_use(seen: &Snapshot) -> impl Iterator<Item = &Ami> {
    let ids: BTreeSet<_> = nodes(seen).map(|(_, ami)| &ami.id).collect();
    seen.class.iter().flat_map(|class| &class.resolved.amis).filter(move |ami| ids.contains(&ami.id))
}

pub(super) fn variants_in_use(seen: &Snapshot) -> BTreeSet<String> {
    amis_in_use(seen).filter_map(Image::of).map(|image| image.variant).collect()
}

/// The one version of the AMIs that the class gives its nodes. With no node, the newest that it would give.
pub(super) fn running(family: &str, seen: &Snapshot) -> Option<Version> {
    let version = |ami| Image::of(ami).filter(|image| image.family == family).map(|image| image.version);
    let mut in_use: BTreeSet<_> = amis_in_use(seen).map(version).collect();
    match in_use.pop_first() {
        Some(one) => one.filter(|_| in_use.is_empty() && seen.usage.claims.is_some()),
        None => seen.class()?.resolved.amis.iter().filter_map(version).max().filter(|_| seen.usage.claims.is_some()),
    }
}

/// Whether the class is on `@latest`, and is to be pinned to the version that this stands for now.
pub fn pins_what_runs(seen: &Snapshot) -> bool {
    let aliases = seen.class().and_then(|class| Alias::of(&class.spec)).zip(Alias::of(&seen.template().spec));
    aliases.filter(|_| are_followed(&seen.desired.spec)).is_some_and(|(old, new)| {
        old.is_latest() && old.family == new.family && new.pin().is_some() && new.pin() == running(new.family, seen)
    })
}

/// Why the version that the operator has chosen will not do, now that `scratch` has resolved it.
pub fn objection(scratch: &Class, seen: &Snapshot) -> Option<String> {
    let alias = Alias::of(&scratch.spec).filter(|_| are_followed(&seen.desired.spec))?;
    seen.class().filter(|class| Alias::of(&class.spec) != Some(alias))?;
    let (Resolved { amis, .. }, is_first) = (&scratch.resolved, pins_what_runs(seen));
    let deprecated = text::list(amis.iter().filter(|ami| ami.deprecated).map(|ami| &ami.name));
    nodes(seen)
        .find_map(|(claim, now)| match scratch.resolved.ami_for(claim) {
            None => Some(format!("{alias} has no AMI for a node like {}, which has {}.", claim.name, now.name)),
            Some(next) if is_first && next.id != now.id => {
                Some(format!("{alias} is {} and @latest is {}, so pinning it would replace nodes.", next.id, now.id))
            }
            Some(_) => None,
        })
        .or_else(|| (!is_first && !deprecated.is_empty()).then(|| format!("AWS has deprecated {deprecated}.")))
}
