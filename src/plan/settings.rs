//! Changes to how a class is kept. They alter no class, and may take away what would stop the next change.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::entry::{Line, Setting};
use super::object::version_of;
use crate::api::{
    ALLOW, Adoption, Approval, DeletionPolicy, DesiredNodeClass, Mode, OnFailure, PAUSED, PreflightCheck, Spec, Wave,
};
use crate::checks::{self, Subject};
use crate::karpenter::Release;
use crate::karpenter::ami::Alias;
use crate::spec::{self, Path};

/// A resource that is new has no guard to weaken, and only what it allows is worth a line.
pub fn changes(old: Option<&DesiredNodeClass>, new: &DesiredNodeClass) -> Vec<Setting> {
    let mut all = Vec::from_iter(allow(old.and_then(|old| old.annotation(ALLOW)), new.annotation(ALLOW)));
    let Some(old) = old else { return all };
    if let (None, Some(since)) = (old.annotation(PAUSED), new.annotation(PAUSED)) {
        all.push(annotation(PAUSED, None, Some(since), Some(UNKEPT)));
    }
    let differences = spec::diff(&Path::spec(), &view(&new.spec), &view(&old.spec));
    all.extend(differences.iter().map(|it| Setting { line: it.into(), weakens: loss(&it.path, &old.spec, &new.spec) }));
    all
}

pub fn allow(old: Option<&str>, new: Option<&str>) -> Option<Setting> {
    fn reasons(list: Option<&str>) -> impl Iterator<Item = &str> {
        list.unwrap_or_default().split(|c: char| c == ',' || c.is_whitespace()).filter(|reason| !reason.is_empty())
    }
    let allows_more = reasons(new).any(|reason| reasons(old).all(|earlier| earlier != reason));
    allows_more.then(|| annotation(ALLOW, old, new, Some("these checks no longer block or report anything")))
}

/// Whether the template stays as it is while a step of the gate gives way, as in a commit that only approves.
pub fn may_unblock(old: &DesiredNodeClass, new: &DesiredNodeClass) -> bool {
    let (was, now, template) = (&old.spec.rollout, &new.spec.rollout, &new.spec.template);
    let unsafe_findings = |desired: &DesiredNodeClass| {
        let (release, allow) = (Release::of(None, version_of(&template.api_version)), desired.annotation(ALLOW));
        let (spec, allow) = (&template.spec, allow.unwrap_or_default());
        let subject =
            Subject { spec, live: None, release, kubernetes_minor: None, pools: &[], manual_approval: false, allow };
        checks::introduced(&subject, None).len()
    };
    let is_approved = now.approved_hash != was.approved_hash && !now.approved_hash.is_empty();
    spec::drift_hash(&old.spec.template.spec) == spec::drift_hash(&template.spec)
        && ((was.approval == Approval::Manual && (is_approved || now.approval == Approval::Automatic))
            || was.after.iter().any(|name| !now.after.contains(name))
            || now.preflight.check < was.preflight.check
            || (old.spec.adoption, new.spec.adoption) == (Adoption::IfUnchanged, Adoption::Overwrite)
            || unsafe_findings(new) < unsafe_findings(old))
}

const UNKEPT: &str = "the class is no longer repaired or protected";

fn annotation(key: &str, old: Option<&str>, new: Option<&str>, weakens: Option<&'static str>) -> Setting {
    let path = Path::new(["metadata", "annotations", key]).to_string();
    Setting { line: Line { path, before: old.map(Value::from), after: new.map(Value::from), lines: None }, weakens }
}

/// An approval belongs to one change, and is no setting.
fn view(spec: &Spec) -> Value {
    let mut ignore = spec.ignore.clone();
    ignore.sort();
    let after = BTreeSet::from_iter(&spec.rollout.after);
    let mut view = json!(spec);
    let rollout = json!({"approvedHash": null, "waves": Wave::describe_all(&spec.rollout.waves), "after": Some(after).filter(|it| !it.is_empty())});
    json_patch::merge(&mut view, &json!({"template": null, "ignore": ignore, "rollout": rollout}));
    view
}

/// For a setting that has changed.
fn loss(path: &Path, old: &Spec, new: &Spec) -> Option<&'static str> {
    let (was, now) = (&old.rollout, &new.rollout);
    let (is_weaker, loss) = match *path.keys().last()? {
        "mode" => (new.mode == Mode::Observe, UNKEPT),
        "protect" => (!new.protect, "anyone with the rights can edit or delete the class"),
        "adoption" => (new.adoption == Adoption::Overwrite, "a class that differs is taken over all the same"),
        "deletionPolicy" => (new.deletion_policy == DeletionPolicy::Delete, "deleting this resource deletes the class"),
        "ignore" => {
            (new.ignore.iter().any(|it| !old.ignore.contains(it)), "more fields are neither repaired nor protected")
        }
        "approval" => {
            (now.approval == Approval::Automatic, "a change that replaces nodes no longer waits for approval")
        }
        "forceDrift" => (!now.force_drift, "a change that Karpenter misses no longer reaches running nodes"),
        "onFailure" => (now.on_failure == OnFailure::Report, "a change that breaks nodes is no longer rolled back"),
        "joinTimeout" => (now.join_timeout() > was.join_timeout(), "nodes that do not join are noticed later"),
        "check" => (now.preflight.check < was.preflight.check, "less of a change is tried before it reaches the class"),
        "soak" if was.preflight.check < PreflightCheck::Node => return None,
        "soak" => (now.preflight.soak() < was.preflight.soak(), "the pre-flight node is watched for less time"),
        "waves" if now.waves.is_empty() => (true, "only budgets limit how many nodes a bad change reaches"),
        "waves" => (!is_as_careful(&now.waves, &was.waves), "a bad change reaches more nodes, or reaches them sooner"),
        "releases" | "minAge" => match (&was.releases, &now.releases) {
            (Some(was), Some(now)) => (now.min_age() < was.min_age(), "an AMI release is taken sooner"),
            (_, now) => (
                now.is_none() && Alias::of(&new.template.spec).is_some_and(Alias::is_latest),
                "AWS decides when nodes get a new AMI, and none can be rolled back",
            ),
        },
        "after" => (was.after.iter().any(|it| !now.after.contains(it)), "a change no longer waits for those classes"),
        _ => return None,
    };
    is_weaker.then_some(loss)
}

/// Whether each old wave has a new one of its own, in the same order, that is no larger in a group of any size, bakes
/// no shorter, and still waits for approval.
fn is_as_careful(new: &[Wave], old: &[Wave]) -> bool {
    let mut new = new.iter();
    old.iter().all(|old| {
        new.any(|new| {
            new.is_no_larger_than(old)
                && new.bake() >= old.bake()
                && (new.approval == Approval::Manual || old.approval == Approval::Automatic)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fewer_larger_or_shorter_waves_weaken_the_guard() {
        let resource = |waves: &str| {
            let wave = |text: &str| {
                let parts: Vec<_> = text.split('/').collect();
                json!({"nodes": parts[0], "bake": parts[1], "approval": parts.get(2).unwrap_or(&"Automatic")})
            };
            let spec = json!({"template": {"spec": {}}, "rollout": {"waves": waves.split_whitespace().map(wave).collect::<Value>()}});
            DesiredNodeClass::new("a", serde_json::from_str(&spec.to_string()).unwrap())
        };
        for (old, new, is_weaker) in [
            ("", "1/1m", false),
            ("1/15m 25%/30m", "1/20m 10%/30m/Manual", false),
            ("1/15m 25%/30m", "1/15m 3/5m 25%/30m", false),
            ("1/15m", "", true),
            ("1/15m 25%/30m", "1/1h", true),
            ("1/15m 25%/30m", "1/15m 25%/29m", true),
            ("1/15m", "2/15m", true),
            ("2/15m", "1%/15m", true),
            ("1/15m/Manual", "1/15m", true),
        ] {
            let found = changes(Some(&resource(old)), &resource(new));
            assert_eq!(found.iter().map(|it| it.weakens.is_some()).collect::<Vec<_>>(), [is_weaker], "{old} to {new}");
        }
    }
}
