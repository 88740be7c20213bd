//! Versions are read from the names of AMIs, and Karpenter leaves out in silence a variant that it cannot find. So a
//! pin counts only once a scratch class has shown what it selects.

use std::collections::BTreeSet;

use crate::class::{Snapshot, follows_releases};
use crate::karpenter::Class;
use crate::karpenter::ami::{self, Alias, Image};
use crate::text;

pub(super) fn variants_in_use(seen: &Snapshot) -> BTreeSet<String> {
    let amis = seen.class().into_iter().flat_map(|class| ami::in_use(class, &seen.usage));
    amis.filter_map(Image::of).map(|image| image.variant).collect()
}

/// Whether the class is on `@latest`, and is to be pinned to the version that this stands for now.
pub fn pins_what_runs(seen: &Snapshot) -> bool {
    let Some(class) = seen.class().filter(|_| follows_releases(&seen.desired.spec)) else { return false };
    Alias::of(&class.spec).zip(Alias::of(&seen.template().spec)).is_some_and(|(old, new)| {
        old.is_latest() && new.pin().is_some_and(|pin| Some(pin) == ami::running(new.family, class, &seen.usage))
    })
}

/// Why the version that the operator has chosen will not do, now that `scratch` has resolved it.
pub fn objection(scratch: &Class, seen: &Snapshot) -> Option<String> {
    let alias = Alias::of(&scratch.spec).filter(|_| follows_releases(&seen.desired.spec))?;
    let class = seen.class().filter(|class| Alias::of(&class.spec) != Some(alias))?;
    let (amis, is_first) = (&scratch.resolved.amis, pins_what_runs(seen));
    let deprecated = text::list(amis.iter().filter(|ami| ami.deprecated).map(|ami| &ami.name));
    ami::due(class, &seen.usage)
        .find_map(|(claim, now)| match scratch.resolved.ami_for(claim) {
            None => Some(format!("{alias} has no AMI for a node like {}, which has {}.", claim.name, now.name)),
            Some(next) if is_first && next.id != now.id => {
                Some(format!("{alias} is {} and @latest is {}, so pinning it would replace nodes.", next.id, now.id))
            }
            Some(_) => None,
        })
        .or_else(|| (!is_first && !deprecated.is_empty()).then(|| format!("AWS has deprecated {deprecated}.")))
}
