//! What a Kustomization does to Karpenter's objects, apart from all that it does to others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::index::Index;
use super::source::{Form, Source, tidy};
use super::{Sources, words};

const RESOURCES: [&str; 5] = ["resources", "bases", "components", "transformers", "generators"];
const PATCHES: [&str; 4] = ["patches", "patchesJson6902", "patchesStrategicMerge", "replacements"];
/// Each entry of these is a source of its own, of this form and kind.
const GENERATORS: [(&str, Form, &str); 3] = [
    ("configMapGenerator", Form::Generator, "ConfigMap"),
    ("secretGenerator", Form::Generator, "Secret"),
    ("helmCharts", Form::Release, CHART),
];
pub const CHART: &str = "HelmChartInflationGenerator";
/// These alter no class and no NodePool.
const HARMLESS: [&str; 6] = ["apiVersion", "kind", "metadata", "images", "replicas", "namespace"];
/// A patch of one of these may alter what it installs.
const INSTALLERS: [&str; 3] = ["HelmRelease", "Application", "Kustomization"];

/// Whether it is a Kustomization, of kustomize or of Flux, with a patch for one of the three kinds, in it or in a file.
pub fn patches_ours(source: &Source, all: &[Source], by_path: &Index) -> bool {
    let is_for_ours = |text: &str| {
        words::assigned(text, "kind").any(|kind| words::is_judged("", kind))
            || words::assigned(text, "group").any(|group| group.starts_with("karpenter."))
    };
    let is_ours = |patch: &Value| {
        let files = path_of(patch).into_iter().flat_map(|path| by_path.under(&source.resolve(path)));
        is_for_ours(&patch.to_string()) || files.filter_map(|id| all.get(id)).any(|file| is_for_ours(&file.text))
    };
    let mut patches = items(source, &PATCHES).chain(items(source, &["transformers"]));
    matches!(source.form, Form::Kustomization | Form::Flux) && patches.any(is_ours)
}

/// The files with its patches, but for those that are plainly for another kind.
pub fn patch_files(source: &Source) -> Vec<PathBuf> {
    let patches = items(source, &PATCHES).filter(|it| source.form == Form::Kustomization && may_bear(it));
    patches.filter_map(path_of).map(|path| source.resolve(path)).collect()
}

pub fn generated(source: &Source) -> Vec<Source> {
    let mut all = Vec::new();
    for (field, form, kind) in GENERATORS.into_iter().filter(|_| source.form == Form::Kustomization) {
        for entry in items(source, &[field]) {
            let name = entry.get("name").and_then(Value::as_str).unwrap_or_default();
            let home = source.object.pointer("/helmGlobals/chartHome").and_then(Value::as_str).unwrap_or("charts");
            let text = if kind == CHART { format!("{entry} {home}/{name}") } else { entry.to_string() };
            let (origin, path, place) = (source.origin.clone(), source.path.clone(), source.place.clone());
            all.push(Source {
                form,
                kind: kind.into(),
                name: name.into(),
                origin,
                path,
                place,
                object: entry.clone(),
                text,
            });
        }
    }
    all
}

/// Whether it has a URL, or a path at which nothing is at hand.
pub fn reaches_outside(kustomization: &Source, by_path: &Index) -> bool {
    entries(kustomization).any(|entry| by_path.under(&kustomization.resolve(entry)).is_empty())
}

/// Whether it does anything else to Karpenter's objects than the one in its place on the `other` side. A folder with no
/// Kustomization is applied whole.
pub fn differs(kustomization: &Source, side: &Sources, other: &Sources) -> bool {
    let own = effect(kustomization, side, other);
    if other.twins(kustomization).next().is_none() {
        return effect(&Source { object: json!({"resources": ["."]}), ..kustomization.clone() }, other, side) != own;
    }
    let alike =
        |side: &Sources, other| side.twins(kustomization).filter(|(_, it)| effect(it, side, other) == own).count();
    alike(side, other) != alike(other, side)
}

/// The involved objects and Kustomizations that it takes in, its entries that are not at hand, and what it does to all
/// those. An object that only one side has is left out: it is shown as created or deleted.
fn effect(kustomization: &Source, side: &Sources, other: &Sources) -> Option<(BTreeSet<String>, Value)> {
    let folder = kustomization.location().parent().unwrap_or(Path::new(""));
    let identity = |it: &Source| match it.form {
        Form::Kustomization if it.location() != kustomization.location() => Some(it.location().display().to_string()),
        _ if it.name.is_empty() || other.named(&it.kind, &it.name).next().is_none() => None,
        Form::Patch => Some(format!("a patch of {} {}", it.kind, it.name)),
        _ => Some(format!("{} {}", it.kind, it.name)),
    };
    let mut reached = BTreeSet::new();
    for entry in entries(kustomization) {
        let path = tidy(&folder.join(entry));
        let found: Vec<_> = side.under(&path).collect();
        reached.extend((found.is_empty() && entry != ".").then(|| path.display().to_string()));
        reached.extend(found.into_iter().filter(|(_, is_involved)| *is_involved).filter_map(|(it, _)| identity(it)));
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
    let drops_crd = |patch: &&Value| {
        let path = path_of(patch).map(|path| tidy(&folder.join(path)));
        let files = path.iter().flat_map(|path| side.under(path));
        may_drop_crd(patch, &files.map(|(file, _)| file.text.as_str()).collect::<String>())
    };
    let drops: Vec<_> = items(kustomization, &PATCHES).filter(drops_crd).collect();
    let unparsed = kustomization.object.is_null().then_some(&kustomization.text);
    (!reached.is_empty() || unparsed.is_some()).then(|| (reached, json!([settings, patches, drops, unparsed])))
}

/// Whether a patch, with the text of its file, may take one of Karpenter's CRDs out of what is applied.
fn may_drop_crd(patch: &Value, file: &str) -> bool {
    let text = format!("{patch} {file}");
    let removes = words::assigned(&text, "$patch").any(|it| it == "delete") || text.contains("local-config");
    // A target overrides the kind and the name in the patch, and its name is a regular expression.
    let may_select_one = match patch.get("target") {
        Some(target) => {
            let field = |key| target.get(key).and_then(Value::as_str);
            field("kind").is_none_or(|kind| kind == words::CRD)
                && field("name").is_none_or(|name| words::has_any_sign(name) || name.contains(['*', '+']))
        }
        None => text.contains(words::CRD) && words::has_any_sign(&text),
    };
    removes && may_select_one
}

/// The paths and URLs of its resources, and the files of those patches that say themselves what they are for.
pub fn entries(kustomization: &Source) -> impl Iterator<Item = &str> {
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

fn may_bear(patch: &Value) -> bool {
    let text = patch.to_string();
    let kinds: Vec<_> = words::assigned(&text, "kind").collect();
    kinds.is_empty() || kinds.iter().any(|kind| words::is_judged("", kind) || INSTALLERS.contains(kind))
}
