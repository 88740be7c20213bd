//! The entries of objects that are deleted, and what that stops.

use super::declared::Declared;
use super::entry::{Action, Entry};
use super::object::Object;
use crate::api::{DeletionPolicy, Impact, PathImpact, Warning};
use crate::class::follows_releases;

use crate::manifests::{CLASS, DESIRED, GroupKind, POOL};
use crate::text;

/// The annotations by which Argo CD, Flux and Helm are told to leave an object when its manifest goes.
const NOT_PRUNED: [(&str, &str); 3] = [
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("helm.sh/resource-policy", "keep"),
];

/// Whether an object goes with its manifest.
#[derive(Clone, Copy, PartialEq)]
pub enum Pruning {
    Certain,
    UpToTheTool,
}

/// For the manifests that the base has and the new files have not.
pub fn entries(base: &Declared, new: &Declared, pruning: Pruning) -> Vec<Entry> {
    let lead = if pruning == Pruning::Certain { "Once it is deleted" } else { "If your tool prunes" };
    let left_in_place = |kind, object| left_in_place(kind, object).filter(|_| pruning == Pruning::UpToTheTool);
    let pools_of = |class: &str| {
        let uses = |pool: &&Object| pool.as_pool().is_ok_and(|pool| pool.class.as_deref() == Some(class));
        text::list(new.pools.values().filter(uses).map(|pool| &pool.name))
    };
    let users = |class: &str| match pools_of(class) {
        names if names.is_empty() => "any NodePool that uses it".into(),
        names => format!("NodePool {names}"),
    };
    let class_deletion = |kind, name: &str, message: &str| {
        let mut entry = deletion(kind, name, message);
        if !pools_of(name).is_empty() {
            entry.mark_unsafe("ClassInUse");
        }
        entry
    };
    let mut entries = Vec::new();
    for (name, desired) in base.desired.iter().filter(|(name, _)| !new.has(DESIRED, name)) {
        entries.push(match desired.spec.deletion_policy {
            DeletionPolicy::Orphan => {
                let mut message =
                    "The class stays, and is no longer repaired or protected. Its changes pass no gate.".to_owned();
                if follows_releases(&desired.spec) {
                    message += " It stays pinned to the current AMI release, and gets no later one.";
                }
                deletion(DESIRED, name, &message)
            }
            DeletionPolicy::Delete => {
                let message = format!("The class is deleted too, once {} and its nodes have gone.", users(name));
                class_deletion(DESIRED, name, &message)
            }
        });
    }
    for (name, class) in base.classes.iter().filter(|(name, _)| !new.has(CLASS, name)) {
        let mut message = format!("{lead}, {} can launch no more nodes. Running nodes stay.", users(name));
        if new.desired.contains_key(name) {
            message += " The DesiredNodeClass cannot prevent that: ";
            message += match pruning {
                Pruning::Certain => "use a `removed` block with `destroy = false`.",
                Pruning::UpToTheTool => "first annotate this manifest so that it is not pruned.",
            };
        }
        entries.push(left_in_place(CLASS, class).unwrap_or_else(|| class_deletion(CLASS, name, &message)));
    }
    for (name, pool) in base.pools.iter().filter(|(name, _)| !new.has(POOL, name)) {
        let drained = &format!("{lead}, its nodes are drained, and pods that fit no other NodePool stay pending.");
        // Which tool applies the files is not known, and each reads only its own annotation.
        let (entry, impact, summary) = match left_in_place(POOL, pool) {
            Some(entry) => (entry, Impact::MayReplace, "may remove all its nodes"),
            None => (deletion(POOL, name, drained), Impact::Replace, "removes all its nodes"),
        };
        entries.push(draining(entry, impact, summary));
    }
    entries
}

/// For an object that the apply deletes, and then creates again. `policy` is that of a DesiredNodeClass until now.
pub fn recreation(mut entry: Entry, policy: Option<DeletionPolicy>) -> Entry {
    const REASON: &str = "Recreated";
    let lead = "Terraform deletes it and creates it again";
    let cure = "Find what forces the replacement, such as force_new, or a new address with no `moved` block";
    entry.action = Action::Update;
    if entry.kind == POOL.1 {
        entry.alert(Warning::new(REASON, format!("{lead}, so all its nodes are drained at once. {cure}.")));
        return draining(entry, Impact::Replace, "removes all its nodes");
    }
    let message = if policy == Some(DeletionPolicy::Orphan) {
        format!("{lead}. The class stays, and the new resource takes it over as it stands.")
    } else {
        entry.mark_unsafe(REASON);
        format!("{lead}. A class that is being deleted launches no nodes, and stays until it has none. {cure}.")
    };
    entry.warnings.push(Warning::new(REASON, message));
    entry
}

fn draining(entry: Entry, impact: Impact, summary: &str) -> Entry {
    let reason = "its nodes go with it, whatever its budgets allow".into();
    Entry { is_removal: true, ..entry }.reaching_all(vec![PathImpact { path: "spec".into(), impact, reason }], summary)
}

fn deletion(kind: GroupKind, name: &str, message: &str) -> Entry {
    let mut entry = Entry { action: Action::Delete, ..Entry::new(kind, name) };
    entry.alert(Warning::new("Deleted", message));
    entry
}

fn left_in_place(kind: GroupKind, object: &Object) -> Option<Entry> {
    let has =
        |key, wanted| object.metadata.annotation(key).is_some_and(|all| all.split(',').any(|it| it.trim() == wanted));
    let (key, value) = NOT_PRUNED.into_iter().find(|(key, value)| has(key, *value))?;
    Some(deletion(
        kind,
        &object.name,
        &format!("It stays in the cluster if your tool is the one that reads {key}: {value}."),
    ))
}
