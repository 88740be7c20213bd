//! Whether each NodePool fits its class, with both as the plan leaves them.

use std::collections::BTreeMap;

use super::before::Before;
use super::declared::Declared;
use super::entry::{Action, Entry};
use crate::api::ALLOW;
use crate::checks::Severity;
use crate::checks::fit::{self, Misfit, Offer};
use crate::karpenter::Usage;
use crate::manifests::POOL;
use crate::text;

/// Adds each finding to one entry: the NodePool's if that changes, else its class's, else the NodePool's after all.
/// Returns what could not be checked.
pub fn judge(
    entries: &mut [Entry],
    usage: &BTreeMap<String, Usage>,
    declared: &Declared,
    before: &Before,
) -> Option<String> {
    let mut open = Vec::new();
    for (name, usage) in usage {
        let of_class = entries.iter().position(|it| it.name == *name && it.spec.is_some());
        let live = before.classes.get(name);
        let spec = of_class.and_then(|index| entries.get(index)?.spec.as_ref()).or(live.map(|class| &class.spec));
        let offer = spec.map(|spec| Offer::foreseen(spec, live)).unwrap_or_default();
        let allow = allow(name, declared, before);
        let changes = |name: &str, is_pool| {
            entries.iter().any(|it| it.name == name && (it.kind == POOL.1) == is_pool && it.action != Action::None)
        };
        let touched = usage.pools.iter().filter(|pool| changes(name, false) || changes(&pool.name, true));
        open.extend(touched.filter(|pool| fit::is_open(pool, &offer)).map(|pool| &pool.name));
        for misfit in fit::run(&offer, usage, allow) {
            let is_about = |pool: &str| match &misfit.pool {
                Some(own) => own == pool,
                None => usage.pool(Some(pool)).is_some(),
            };
            let of_pools = || entries.iter().enumerate().filter(|(_, it)| it.kind == POOL.1 && is_about(&it.name));
            let changed = of_pools().find(|(_, it)| it.action != Action::None).map(|(index, _)| index);
            let index = changed.or(of_class).or(of_pools().map(|(index, _)| index).next());
            let Some(entry) = index.and_then(|index| entries.get_mut(index)) else { continue };
            if misfit.severity == Severity::Unsafe && !was_stranded(&misfit, usage, allow, before) {
                entry.mark_unsafe(misfit.reason);
            }
            entry.warnings.push(misfit.into());
        }
    }
    let why = "only Karpenter knows what its class's selector terms find, and a pre-flight asks it";
    (!open.is_empty()).then(|| format!("whether NodePool {} gets a subnet and an AMI: {why}", text::list(open)))
}

fn was_stranded(misfit: &Misfit, usage: &Usage, allow: &str, before: &Before) -> bool {
    let pool = misfit.pool.as_ref().and_then(|name| before.pools.get(name)?.as_pool().ok());
    pool.is_some_and(|pool| {
        let offer = pool.class.as_ref().and_then(|name| before.classes.get(name)).map(Offer::of).unwrap_or_default();
        fit::obstacle(&pool, &offer, usage, allow).is_some()
    })
}

fn allow<'a>(class: &str, declared: &'a Declared, before: &'a Before) -> &'a str {
    let desired = declared.desired.get(class).or(before.desired.get(class));
    let plain = declared.classes.get(class).map(|it| &it.metadata).or(before.classes.get(class).map(|it| &it.metadata));
    desired.and_then(|it| it.annotation(ALLOW)).or_else(|| plain?.annotation(ALLOW)).unwrap_or_default()
}
