//! The entry of an EC2NodeClass.

use serde_json::Value;

use super::{Edit, changes, may_replace, refusal};
use crate::api::{ALLOW, DesiredNodeClass, Impact, Warning};
use crate::checks::{self, Subject};

use crate::karpenter::Reach;
use crate::karpenter::{self, Class, Prediction, Release, Usage, warnings};
use crate::manifests::CLASS;
use crate::plan::before::Before;
use crate::plan::entry::Entry;
use crate::plan::object::Object;
use crate::plan::settings;
use crate::releases;
use crate::spec::{self, Path, Pointer};
use crate::text;

/// `keeper` is the DesiredNodeClass of the same name, if there is going to be one.
pub fn entry(edit: &Edit, keeper: Option<&DesiredNodeClass>, before: &Before, usage: &Usage) -> Entry {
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
    let subject = Subject { spec: &stored.spec, live, release, kubernetes_minor, pools, manual_approval: false, allow };
    let introduced = checks::introduced(&subject, live.map(|live| &live.spec));
    introduced.iter().for_each(|finding| entry.mark_unsafe(finding.reason));
    entry.spec = Some(stored.spec.clone());
    entry.warnings.extend(checks::run(&subject).into_iter().map(Warning::from));
    entry.warnings.extend(live.map(|live| warnings::doubts(live, release, usage)).unwrap_or_default());
    entry.warnings.extend(live.into_iter().flat_map(|live| warnings::about_amis(live, &stored.spec, kubernetes_minor)));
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

/// Whether all that changes in the spec was last set by another manager than the manifest's tool.
fn undoes_a_hand_edit(edit: &Edit, stored: &Object) -> bool {
    edit.live.as_ref().is_some_and(|live| {
        let is_theirs = |path: &Path| live.owners.author(path).is_some_and(|it| Some(it) != edit.manager.as_deref());
        spec::diff(&Path::spec(), &stored.spec, &live.spec).iter().all(|it| is_theirs(&it.path))
    })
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
    let template = releases::template_of(keeper);
    let (changed, unlike) = (against(&edit.live.as_ref()?.spec), against(&template.spec));
    let paths = text::list(changed.iter().map(|it| &it.path).filter(|path| unlike.iter().any(|it| it.path == **path)));
    let outcome = if keeper.spec.protect { "the API server will refuse" } else { "the operator will undo" };
    let message =
        format!("A DesiredNodeClass keeps this class, so {outcome} the change to {paths}. Edit its template instead.");
    (!paths.is_empty() && !keeper.is_paused()).then(|| Warning::new("OperatorWillUndo", message))
}
