//! What a Kustomization does to Karpenter's objects, apart from all that it does to others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::source::{Form, Source, tidy};
use super::{KINDS, Sources, words};

const RESOURCES: [&str; 5] = ["resources", "bases", "components", "transformers", "generators"];
const PATCHES: [&str; 4] = ["patches", "patchesJson6902", "patchesStrategicMerge", "replacements"];
/// Each entry of these is a source of its own, of this form and kind.
const GENERATORS: [(&str, Form, &str); 3] = [
    ("configMapGenerator", Form::Generator, "ConfigMap"),
    ("secretGenerator", Form::Generator, "Secret"),
    ("helmCharts", Form::Release, "HelmChart"),
];
/// These alter no class and no NodePool.
const HARMLESS: [&str; 6] = ["apiVersion", "kind", "metadata", "images", "replicas", "namespace"];
/// A patch of one of these may alter what it installs.
const INSTALLERS: [&str; 3] = ["HelmRelease", "Application", "Kustomization"];

/// Whether it is a Kustomization, of kustomize or of Flux, with patches for one of the three kinds.
pub fn patches_ours(source: &Source) -> bool {
    let is_ours = |patch: &Value| KINDS.iter().any(|(_, kind)| patch.to_string().contains(kind));
    matches!(source.form, Form::Kustomization | Form::Flux) && items(source, &PATCHES).any(is_ours)
}

/// The files with its patches, but for those that are plainly for another kind.
pub fn patch_files(source: &Source) -> Vec<PathBuf> {
    let patches = items(source, &PATCHES).filter(|it| source.form == Form::Kustomization && may_bear(it));
    patches.filter_map(path_of).map(|path| tidy(&source.folder().join(path))).collect()
}

pub fn generated(source: &Source) -> Vec<Source> {
    let mut all = Vec::new();
    for (field, form, kind) in GENERATORS.into_iter().filter(|_| source.form == Form::Kustomization) {
        all.extend(items(source, &[field]).map(|entry| Source {
            form,
            kind: kind.into(),
            name: entry.get("name").and_then(Value::as_str).unwrap_or_default().into(),
            origin: source.origin.clone(),
            path: source.path.clone(),
            place: source.place.clone(),
            object: entry.clone(),
            text: entry.to_string(),
            variables: BTreeSet::new(),
        }));
    }
    all
}

/// Whether `source` lies in its folder, or under one of its entries.
pub fn takes_in(kustomization: &Source, source: &Source) -> bool {
    let is_under = |entry| source.path.starts_with(tidy(&kustomization.folder().join(entry)));
    source.path.starts_with(kustomization.folder())
        || entries(kustomization).filter(|it| it.contains("..")).any(is_under)
}

pub fn reaches_outside(kustomization: &Source, all: &[Source]) -> bool {
    let is_at_hand = |entry| {
        let path = tidy(&kustomization.folder().join(entry));
        all.iter().any(|it| it.path.starts_with(&path))
    };
    entries(kustomization).any(|entry| !is_remote(entry) && !is_at_hand(entry))
}

/// Whether it does anything else to Karpenter's objects than the one in its place on the `other` side. A folder with no
/// Kustomization is applied whole.
pub fn differs(kustomization: &Source, side: &Sources, other: &Sources) -> bool {
    let whole = Source { object: json!({"resources": ["."]}), ..kustomization.clone() };
    let is_twin = |it: &&Source| it.form == Form::Kustomization && it.is_same_as(kustomization);
    let twins: Vec<_> = other.all().filter(is_twin).collect();
    let own = effect(kustomization, side, other);
    if twins.is_empty() {
        return effect(&whole, other, side) != own;
    }
    twins.into_iter().all(|twin| effect(twin, other, side) != own)
}

/// The involved objects that it takes in, its entries that are not at hand, and what it does to all those. An object
/// that only one side has is left out: it is shown as created or deleted.
fn effect(kustomization: &Source, side: &Sources, other: &Sources) -> Option<(BTreeSet<String>, Value)> {
    let folder = kustomization.location().parent().unwrap_or(Path::new(""));
    let mut reached = BTreeSet::new();
    for entry in entries(kustomization) {
        let path = tidy(&folder.join(entry));
        let is_under = |it: &&Source| it.location().starts_with(&path);
        let has_twin = |it: &&Source| other.all().any(|twin| twin.is_same_as(it));
        let objects = side.involved.iter().filter(is_under).filter(|it| !it.name.is_empty()).filter(has_twin);
        reached.extend(objects.map(|it| format!("{:?} {} {}", it.form == Form::Patch, it.kind, it.name)));
        let is_unknown = match is_remote(entry) {
            true => words::speaks_of_karpenter(entry),
            false => entry != "." && !side.all().any(|it| is_under(&it)),
        };
        reached.extend(is_unknown.then(|| path.display().to_string()));
    }
    let is_other = |key: &str| {
        HARMLESS.iter().chain(&RESOURCES).chain(&PATCHES).chain(GENERATORS.iter().map(|it| &it.0)).all(|it| *it != key)
    };
    let settings: Value = kustomization
        .object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| is_other(key))
        .map(|(key, it)| (key, it.clone()))
        .collect();
    let is_inline = |patch: &&Value| path_of(patch).is_none() || patch.get("target").is_some();
    let patches: Vec<_> = items(kustomization, &PATCHES).filter(is_inline).filter(|it| may_bear(it)).collect();
    let unparsed = kustomization.object.is_null().then_some(&kustomization.text);
    (!reached.is_empty() || unparsed.is_some()).then(|| (reached, json!([settings, patches, unparsed])))
}

/// The paths and URLs of its resources, and the files of those patches that say themselves what they are for.
fn entries(kustomization: &Source) -> impl Iterator<Item = &str> {
    let patches = items(kustomization, &PATCHES).filter(|patch| patch.get("target").is_none());
    items(kustomization, &RESOURCES).chain(patches).filter_map(path_of)
}

fn items<'a>(source: &'a Source, fields: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    let settings = source.object.get("spec").unwrap_or(&source.object);
    fields.iter().filter_map(|field| settings.get(field)?.as_array()).flatten()
}

fn path_of(entry: &Value) -> Option<&str> {
    entry.get("path").unwrap_or(entry).as_str().filter(|text| !text.contains('\n'))
}

fn is_remote(entry: &str) -> bool {
    entry.contains("://") || entry.starts_with("github.com/") || entry.starts_with("git@")
}

fn may_bear(patch: &Value) -> bool {
    let text = patch.to_string();
    let kinds: Vec<_> = words::assigned(&text, "kind").collect();
    kinds.is_empty() || kinds.iter().any(|kind| words::is_judged("", kind) || INSTALLERS.contains(kind))
}
