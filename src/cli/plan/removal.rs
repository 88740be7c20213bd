//! The entries of manifests that the base has and the new files have not, and what their deletion stops.

use super::declared::Declared;
use super::entry::{Action, Entry};
use super::object::Object;
use crate::api::{DeletionPolicy, Impact, PathImpact, Warning};
use crate::cli::input::{CLASS, DESIRED, GroupKind, POOL};
use crate::text;

/// The annotations by which Argo CD, Flux and Helm are told to leave an object when its manifest goes.
const NOT_PRUNED: [(&str, &str); 3] = [
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("helm.sh/resource-policy", "keep"),
];

pub fn entries(base: &Declared, new: &Declared) -> Vec<Entry> {
    let users = |class: &str| {
        let uses = |pool: &&Object| pool.as_pool().is_ok_and(|pool| pool.class.as_deref() == Some(class));
        match text::list(new.pools.values().filter(uses).map(|pool| &pool.name)) {
            names if names.is_empty() => "any NodePool that uses it".into(),
            names => format!("NodePool {names}"),
        }
    };
    let mut entries = Vec::new();
    for (name, desired) in base.desired.iter().filter(|(name, _)| !new.has(DESIRED, name)) {
        entries.push(match desired.spec.deletion_policy {
            DeletionPolicy::Orphan => deletion(
                DESIRED,
                name,
                "The class stays, and is no longer repaired or protected. Nothing holds its changes.",
            ),
            DeletionPolicy::Delete => {
                let message = format!("The class is deleted too, once {} and its nodes have gone.", users(name));
                deletion(DESIRED, name, &message)
            }
        });
    }
    for (name, class) in base.classes.iter().filter(|(name, _)| !new.has(CLASS, name)) {
        let mut message = format!("If your tool prunes, {} can launch no more nodes. Running nodes stay.", users(name));
        if new.desired.contains_key(name) {
            message +=
                " The DesiredNodeClass cannot prevent that: first annotate this manifest so that it is not pruned.";
        }
        entries.push(left_in_place(CLASS, class).unwrap_or_else(|| deletion(CLASS, name, &message)));
    }
    for (name, pool) in base.pools.iter().filter(|(name, _)| !new.has(POOL, name)) {
        let drained = "If your tool prunes, its nodes are drained, and pods that fit no other NodePool stay pending.";
        // Which tool applies the files is not known, and each reads only its own annotation.
        let (entry, impact, summary) = match left_in_place(POOL, pool) {
            Some(entry) => (entry, Impact::MayReplace, "may remove all its nodes"),
            None => (deletion(POOL, name, drained), Impact::Replace, "removes all its nodes"),
        };
        let reason = "its nodes go with it, whatever its budgets allow".into();
        entries.push(
            Entry { is_removal: true, ..entry }
                .reaching_all(vec![PathImpact { path: "spec".into(), impact, reason }], summary),
        );
    }
    entries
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
