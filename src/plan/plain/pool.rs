//! The entry of a NodePool.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{Edit, changes, may_replace, refusal};
use crate::api::{Impact, PathImpact, Warning};
use crate::karpenter::Reach;
use crate::karpenter::pool_drift::{self, Member, Pool};
use crate::karpenter::{Class, NodePool, Usage, requirement};
use crate::manifests::{CLASS, DESIRED, POOL};
use crate::plan::before::Before;
use crate::plan::declared::Declared;
use crate::plan::entry::Entry;
use crate::plan::object::Object;
use crate::plan::pace;
use crate::{spec, text};

pub fn entry(edit: &Edit, declared: &Declared, before: &Before, now: Timestamp) -> Entry {
    let read = |stored: &Object| pool_drift::requirements(&stored.spec).and_then(|_| stored.as_pool());
    let (stored, pool) = match edit.stored.as_ref().map(|stored| (stored, read(stored))) {
        Ok((stored, Ok(pool))) => (stored, pool),
        Ok((_, Err(why))) => {
            return refusal(POOL, edit, &format!("Its requirements, budgets or nodeClassRef cannot be read: {why}"));
        }
        Err(why) => return refusal(POOL, edit, why),
    };
    let members: Option<Vec<_>> = before
        .members
        .as_ref()
        .map(|all| all.iter().filter(|it| it.claim.pool.as_ref() == Some(&stored.name)).collect());
    let pool = Arc::new(pool);
    let (old, new) = (edit.live.as_ref().and_then(pace::Pool::of), pace::Pool { object: stored, read: pool.clone() });
    let opens_a_gap = new.has_gap(now) && !old.as_ref().is_some_and(|old| old.has_gap(now));
    let lifted = old.and_then(|old| lifted_stop(&old, &new, opens_a_gap, now));
    let class = pool.class.as_ref().and_then(|name| before.classes.get(name));
    let reach = match &edit.live {
        Some(live) => reach(live, stored, members.as_deref(), class, lifted),
        None => Reach { effects: Vec::new(), claims: Some(Vec::new()) },
    };
    let usage =
        Usage { claims: members.map(|all| all.iter().map(|it| it.claim.clone()).collect()), pools: vec![new.read] };
    let mut entry = changes(POOL, edit, stored, with_requirements_by_key).reaching(reach, &usage);
    // Karpenter removes the nodes beyond `replicas` whatever its budgets and limits say.
    entry.is_removal = entry.impact != Impact::None
        && entry.reasons.iter().all(|it| it.impact == Impact::None || it.path == "spec.replicas");
    if opens_a_gap {
        pace::unlimited(&pool, now).into_iter().for_each(|warning| entry.alert(warning));
    }

    let exists =
        |name: &String| before.classes.contains_key(name) || declared.has(CLASS, name) || declared.has(DESIRED, name);
    if let Some(class) = pool.class.as_ref().filter(|class| before.is_cluster && !exists(class)) {
        let message =
            format!("There is no EC2NodeClass {class:?}, in the cluster or in these files, so it launches no nodes.");
        entry.alert(Warning::new("ClassMissing", message));
    }
    if pool.is_class_mistyped {
        entry.alert(Warning::new("ClassMissing", NodePool::MISTYPED));
    }
    if let Some(version) = edit.live.as_ref().and_then(|live| pool_drift::unknown_hash_version(&live.metadata)) {
        let message =
            format!("Its hash version {version:?} is unknown, so it is judged as for v3. Upgrade nodeclass-keeper.");
        entry.alert(Warning::new("UnknownKarpenterVersion", message));
    }
    entry
}

/// The nodes that the edit drifts, and those that had drifted and that it releases if it has `lifted` a stop.
fn reach(
    live: &Object,
    stored: &Object,
    members: Option<&[&Member]>,
    class: Option<&Class>,
    lifted: Option<&str>,
) -> Reach {
    let [old, new] = [live, stored].map(|it| Pool { metadata: &it.metadata, spec: &it.spec });
    let (mut effects, mut claims) = pool_drift::predict(old, new, members);
    let Some(path) = lifted else { return Reach { effects, claims } };
    let release = match members.map(|members| pool_drift::still_drifted(old, new, members, class)) {
        None => may_replace(path, "it lets Karpenter replace any drifted nodes that have been waiting"),
        Some(waiting) if waiting.is_empty() => return Reach { effects, claims },
        Some(waiting) => {
            let reason = format!(
                "it lets Karpenter replace {} that had drifted and were waiting",
                text::count(waiting.len(), "node")
            );
            let claims = claims.get_or_insert_default();
            claims.extend(waiting);
            claims.sort_by(|a, b| a.name.cmp(&b.name));
            claims.dedup();
            PathImpact { path: path.into(), impact: Impact::Replace, reason }
        }
    };
    effects.retain(|it| !it.path.starts_with(path));
    effects.push(release);
    effects.sort_by_key(|effect| Reverse(effect.impact));
    Reach { effects, claims }
}

/// The field whose edit lets drifted nodes go where none could, sooner than any could, or with no budget at all.
fn lifted_stop(old: &pace::Pool, new: &pace::Pool, opens_a_gap: bool, now: Timestamp) -> Option<&'static str> {
    let opens = new.opens(now)?;
    let path = if old.lack_of_room().is_some() { "spec.limits" } else { "spec.disruption.budgets" };
    (old.opens(now).is_none_or(|earlier| opens < earlier) || opens_a_gap).then_some(path)
}

/// As a list, one more requirement would show as all of them changing.
fn with_requirements_by_key(spec: &Value) -> Value {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for item in spec::items(spec, "/template/spec/requirements") {
        let text = |field| item.get(field).and_then(Value::as_str).unwrap_or_default();
        let values: Vec<_> = spec::items(item, "/values").iter().filter_map(Value::as_str).collect();
        let values = if values.is_empty() { String::new() } else { format!(" [{}]", values.join(", ")) };
        let least = item.get("minValues").map(|least| format!(", minValues {least}")).unwrap_or_default();
        by_key
            .entry(requirement::current_key(text("key")))
            .or_default()
            .push(format!("{}{values}{least}", text("operator")));
    }
    let mut spec = spec.clone();
    if let Some(list) = spec.pointer_mut("/template/spec/requirements") {
        *list = by_key.into_iter().map(|(key, all)| (key, all.join(" and "))).collect();
    }
    spec
}
