//! The entries of EC2NodeClasses and NodePools, which their own tool applies and no gate holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::before::Before;
use super::declared::Declared;
use super::entry::{Action, Entry, Line};
use super::object::Object;
use super::{apply, defaults, pace, settings};
use crate::api::{ALLOW, DesiredNodeClass, Impact, PathImpact, Warning};
use crate::checks::{self, Subject};
use crate::cli::input::{CLASS, GroupKind, POOL};
use crate::decide::{Problem, Reach, Reason};
use crate::karpenter::pool_drift::{self, Pool};
use crate::karpenter::{self, Class, NodePool, Prediction, Release, Usage, requirement, warnings};
use crate::ownership::tracking;
use crate::spec::{self, Path, Pointer};
use crate::text;

/// A manifest, and what applying it would do to its object.
pub struct Edit<'a> {
    pub manifest: &'a Object,
    /// The manifest's spec with its defaults.
    pub declared: Value,
    /// The spec of the manifest before this one, if that is known.
    pub earlier: Option<Value>,
    pub live: Option<Object>,
    /// Or why the server would not store it.
    pub stored: Result<Object, String>,
    pub manager: Option<String>,
    pub is_server_side: bool,
    pub was_dry_run: bool,
    pub was_denied: bool,
}

/// `keeper` is the DesiredNodeClass of the same name, if there is going to be one.
pub fn class(edit: &Edit, keeper: Option<&DesiredNodeClass>, before: &Before, usage: &Usage) -> Entry {
    let stored = match &edit.stored {
        Ok(stored) => stored,
        Err(why) => return refusal(CLASS, edit, why),
    };
    let live = before.classes.get(&stored.name);
    let release = Release::of(live, stored.version());
    let mut prediction = match live {
        Some(live) => predict(release, live, &stored.spec),
        None if usage.pooled().next().is_some() => {
            let reason = "NodeClaims use this name already, and the spec that they were launched from is not known";
            Prediction { effects: vec![may_replace("spec", reason)], ..Prediction::default() }
        }
        None => Prediction::default(),
    };
    let stale = stale_entries(edit, stored);
    if stale.is_some() && edit.is_server_side && live.is_some_and(|live| live.spec.get("kubelet").is_some()) {
        prediction.effects.push(may_replace("spec.kubelet", "stale managedFields can make the apply drop it"));
    }
    let reach = Reach::new(&prediction, usage);
    // Those with another hash are on their way out whatever is applied, unless it is the spec that they came from.
    // Either way it is not this change that replaces them.
    let reached = reach.nodes().unwrap_or(0);
    let is_undo = undoes_a_hand_edit(edit, stored);
    let reach =
        reach.without(|claim| claim.has_other_hash(live) || (is_undo && claim.drift_from_class(live).is_some()));
    let drifted = reached - reach.nodes().unwrap_or(0);

    let mut entry = changes(CLASS, edit, stored, Value::clone).reaching(reach, usage);
    let allowed = stored.metadata.annotation(ALLOW);
    entry.settings.extend(settings::allow(live.and_then(|live| live.metadata.annotation(ALLOW)), allowed));
    let (pools, allow, kubernetes_minor) = (&usage.pools, allowed.unwrap_or_default(), before.kubernetes_minor);
    let subject = Subject { spec: &stored.spec, release, kubernetes_minor, pools, manual_approval: false, allow };
    let introduced = checks::introduced(&subject, live.map(|live| &live.spec));
    introduced.iter().for_each(|finding| entry.mark_unsafe(finding.reason));
    entry.spec = Some(stored.spec.clone());
    entry.warnings.extend(checks::run(&subject).into_iter().map(Warning::from));
    entry.warnings.extend(live.map(|live| warnings::doubts(live, release, usage)).unwrap_or_default());
    if drifted > 0 {
        let message = format!(
            "The count leaves out {} that an earlier change has drifted. They stay only if this one restores their spec.",
            text::count(drifted as usize, "node")
        );
        entry.alert(Warning::new("AlreadyDrifted", message));
    }
    if !prediction.missed.is_empty() && prediction.impact() != Impact::Replace {
        let message = format!(
            "Karpenter misses the change to {}, so running nodes will not get it. Change any tag with it, or keep the \
             class with a DesiredNodeClass.",
            text::list(&prediction.missed)
        );
        entry.alert(Warning::new("ChangeNotRolledOut", message));
    }
    stale.into_iter().chain(keeper.and_then(|keeper| undone(edit, stored, keeper))).for_each(|it| entry.alert(it));
    entry
}

pub fn pool(edit: &Edit, declared: &Declared, before: &Before, now: Timestamp) -> Entry {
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
    let (mut effects, mut claims) = match &edit.live {
        Some(live) => {
            let [old, new] = [live, stored].map(|it| Pool { metadata: &it.metadata, spec: &it.spec });
            pool_drift::predict(old, new, members.as_deref())
        }
        None => (Vec::new(), Some(Vec::new())),
    };
    if let Some((path, live)) = edit.live.as_ref().and_then(|live| Some((lifted_stop(live, stored, now)?, live))) {
        let [old, new] = [live, stored].map(|it| Pool { metadata: &it.metadata, spec: &it.spec });
        let class = pool.class.as_ref().and_then(|name| before.classes.get(name));
        let waiting = members.as_deref().map(|members| pool_drift::still_drifted(old, new, members, class));
        if let Some(effect) = release(path, waiting.as_ref().map(Vec::len)) {
            effects.retain(|it| !it.path.starts_with(path));
            effects.push(effect);
            effects.sort_by_key(|effect| Reverse(effect.impact));
            let all = claims.zip(waiting).map(|(claims, waiting)| claims.into_iter().chain(waiting));
            claims =
                all.map(|all| all.map(|it| (it.name.clone(), it)).collect::<BTreeMap<_, _>>().into_values().collect());
        }
    }
    let (class, is_class_mistyped) = (pool.class.clone(), pool.is_class_mistyped);
    let usage =
        Usage { claims: members.map(|all| all.iter().map(|it| it.claim.clone()).collect()), pools: vec![pool.into()] };
    let mut entry = changes(POOL, edit, stored, with_requirements_by_key).reaching(Reach { effects, claims }, &usage);
    // Karpenter removes the nodes beyond `replicas` whatever its budgets and limits say.
    entry.is_removal = entry.reasons.iter().all(|it| it.impact == Impact::None || it.path == "spec.replicas");
    let has_gap = |object| pace::Pool::of(object).is_some_and(|pool| pool.has_gap(now));
    if has_gap(stored) && !edit.live.as_ref().is_some_and(has_gap) {
        usage.pools.iter().filter_map(|pool| pace::unlimited(pool, now)).for_each(|warning| entry.alert(warning));
    }

    let exists = |name: &String| {
        before.classes.contains_key(name) || declared.classes.contains_key(name) || declared.desired.contains_key(name)
    };
    if let Some(class) = class.filter(|class| before.is_cluster && !exists(class)) {
        let message =
            format!("There is no EC2NodeClass {class:?}, in the cluster or in these files, so it launches no nodes.");
        entry.alert(Warning::new("ClassMissing", message));
    }
    if is_class_mistyped {
        entry.alert(Warning::new("ClassMissing", NodePool::MISTYPED));
    }
    if let Some(version) = edit.live.as_ref().and_then(|live| pool_drift::unknown_hash_version(&live.metadata)) {
        let message =
            format!("Its hash version {version:?} is unknown, so it is judged as for v3. Upgrade nodeclass-keeper.");
        entry.alert(Warning::new("UnknownKarpenterVersion", message));
    }
    entry
}

/// Whether all that changes in the spec was last set by another manager than the manifest's tool.
fn undoes_a_hand_edit(edit: &Edit, stored: &Object) -> bool {
    edit.live.as_ref().is_some_and(|live| {
        let is_theirs = |path: &Path| live.owners.author(path).is_some_and(|it| Some(it) != edit.manager.as_deref());
        spec::diff(&Path::spec(), &stored.spec, &live.spec).iter().all(|it| is_theirs(&it.path))
    })
}

/// The field whose edit lets drifted nodes go where none could, sooner than any could, or with no budget at all.
fn lifted_stop(live: &Object, stored: &Object, now: Timestamp) -> Option<&'static str> {
    let (old, new) = (pace::Pool::of(live)?, pace::Pool::of(stored)?);
    let opens = new.opens(now)?;
    let path = if old.lack_of_room().is_some() { "spec.limits" } else { "spec.disruption.budgets" };
    (old.opens(now).is_none_or(|earlier| opens < earlier) || (new.has_gap(now) && !old.has_gap(now))).then_some(path)
}

/// `waiting` is how many nodes have drifted, if that is known.
fn release(path: &str, waiting: Option<usize>) -> Option<PathImpact> {
    match waiting {
        None => Some(may_replace(path, "it releases any nodes that have drifted and are held back")),
        Some(0) => None,
        Some(nodes) => {
            let reason = format!("it releases {} that had drifted and were held back", text::count(nodes, "node"));
            Some(PathImpact { path: path.into(), impact: Impact::Replace, reason })
        }
    }
}

/// Where the release is not known, the one that misses the most is assumed. That is the cautious guess only where a
/// rollout tag follows: a plain class's nodes are replaced just where Karpenter does see the change.
fn predict(assumed: &Release, live: &Class, spec: &Value) -> Prediction {
    let mut prediction = karpenter::predict(assumed, &live.spec, spec);
    for release in assumed.alternatives(live) {
        let other = karpenter::predict(release, &live.spec, spec);
        let replaces = |path: &str| other.effects.iter().any(|it| it.path == path && it.impact == Impact::Replace);
        for effect in prediction.effects.iter_mut().filter(|it| it.impact == Impact::None && replaces(&it.path)) {
            *effect =
                may_replace(&effect.path, &format!("Karpenter sees this change in {}, and not before", release.name));
        }
    }
    prediction
}

fn may_replace(path: &str, reason: &str) -> PathImpact {
    PathImpact { path: path.into(), impact: Impact::MayReplace, reason: reason.into() }
}

fn refusal(kind: GroupKind, edit: &Edit, why: &str) -> Entry {
    let hold = Some(Problem::new(Reason::InvalidTemplate, why).into());
    Entry { hold, ..Entry::new(kind, &edit.manifest.name) }.refused()
}

/// The entry with its differences. `view` gives a spec as it is best read.
fn changes(kind: GroupKind, edit: &Edit, stored: &Object, view: fn(&Value) -> Value) -> Entry {
    let nothing = Object { spec: json!({}), ..Object::default() };
    let live = edit.live.as_ref().unwrap_or(&nothing);
    let mut differences = spec::diff(&Path::spec(), &view(&stored.spec), &view(&live.spec));
    differences.extend(spec::diff(
        &Path::new(["metadata"]),
        &apply::shown(&stored.metadata),
        &apply::shown(&live.metadata),
    ));
    let action = match edit.live {
        None => Action::Create,
        Some(_) if differences.is_empty() => Action::None,
        Some(_) => Action::Update,
    };
    // Were the guess at the tool wrong, these would be removed, and the plan would have shown nothing.
    let kept = spec::diff(&Path::spec(), &edit.declared, &stored.spec);
    let kept = text::list(kept.iter().filter(|it| it.want.is_none()).map(|it| &it.path));
    let message = format!(
        "{kept} is not in the manifest, and stays because {} did not set it. If another tool applies this manifest, \
         pass --field-manager.",
        edit.manager.as_deref().unwrap_or("its tool")
    );
    let mut entry = Entry {
        action,
        differences: differences.iter().map(Line::from).collect(),
        warnings: (edit.live.is_some() && !kept.is_empty())
            .then(|| Warning::new("FieldsKept", message))
            .into_iter()
            .collect(),
        applied_by: edit.manager.clone(),
        was_dry_run: edit.was_dry_run,
        ..Entry::new(kind, &stored.name)
    };
    entry
        .warnings
        .extend(edit.earlier.as_ref().and_then(|it| defaults::restored(it, &edit.manifest.spec, &edit.declared)));
    hook(kind, edit.manifest).into_iter().for_each(|warning| entry.alert(warning));
    entry
}

fn hook(kind: GroupKind, manifest: &Object) -> Option<Warning> {
    let (tool, key) = tracking::hook(&manifest.metadata)?;
    let loss = match kind {
        POOL => "That removes all its nodes, whatever its budgets allow",
        _ => "That waits until its nodes have gone, and it launches none meanwhile",
    };
    let message = format!(
        "Its annotation {key} makes it a hook, which {tool} deletes and creates again whenever the hook runs. {loss}. \
         Make it an ordinary manifest."
    );
    Some(Warning::new("RecreatedAsHook", message))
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

fn stale_entries(edit: &Edit, stored: &Object) -> Option<Warning> {
    let stale = edit.live.as_ref()?.owners.stale(&stored.api_version);
    let message = format!(
        "The class has managedFields of {} at another API version, so a server-side apply can drop spec.kubelet in \
         silence. Run `nodeclass-keeper doctor --fix` first.",
        text::list(stale.iter().map(|(manager, _)| manager))
    );
    (!stale.is_empty() && stored.spec.get("kubelet").is_some()).then(|| Warning::new("StaleManagedFields", message))
}

/// The changes that are neither in the keeper's template nor left to others.
fn undone(edit: &Edit, stored: &Object, keeper: &DesiredNodeClass) -> Option<Warning> {
    let enforced = |spec: &Value| {
        let mut spec = spec.clone();
        keeper.spec.ignore.iter().filter_map(|text| Pointer::parse(text)).for_each(|it| it.remove(&mut spec));
        spec
    };
    let against = |other| spec::diff(&Path::spec(), &enforced(&stored.spec), &enforced(other));
    let (changed, unlike) = (against(&edit.live.as_ref()?.spec), against(&keeper.spec.template.spec));
    let paths = text::list(changed.iter().map(|it| &it.path).filter(|path| unlike.iter().any(|it| it.path == **path)));
    let fate = if keeper.spec.protect { "the API server will refuse" } else { "the operator will undo" };
    let message =
        format!("A DesiredNodeClass keeps this class, so {fate} the change to {paths}. Edit its template instead.");
    (!paths.is_empty() && !keeper.is_paused()).then(|| Warning::new("OperatorWillUndo", message))
}
