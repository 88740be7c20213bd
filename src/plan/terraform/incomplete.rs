//! The entry of a manifest that has a value which is not known until the apply, and so cannot be judged whole.

use serde_json::{Value, json};

use super::{UNKNOWN, kind_of};
use crate::api::{Impact, PathImpact};
use crate::manifests::{CLASS, DESIRED, Manifest};
use crate::plan::entry::{Action, Entry, Line, Setting};
use crate::spec::{self, Difference, Path};

pub fn has_unknown(value: &Value) -> bool {
    spec::values(value).any(|it| it == UNKNOWN)
}

/// Whatever those values turn out to be, it may replace the nodes of an object that exists.
pub fn entry(after: &Manifest, state: &[Manifest]) -> Option<Entry> {
    let kind = kind_of(after)?;
    let in_state = |kind| state.iter().find(|it| kind_of(it) == Some(kind) && it.name == after.name);
    let before = in_state(kind);
    let ([new, new_settings], [old, old_settings]) = (parts(after), before.map_or([json!({}), json!({})], parts));
    let [differences, settings] =
        [(new, old), (new_settings, old_settings)].map(|(new, old)| spec::diff(&Path::new([]), &new, &old));
    let entry = Entry {
        action: if before.is_some() { Action::Update } else { Action::Create },
        differences: differences.iter().map(line).collect(),
        settings: settings.iter().map(|it| Setting { line: line(it), weakens: None }).collect(),
        ..Entry::new(kind, &after.name)
    };
    let overwrites = after.object.pointer("/spec/adoption").is_some_and(|it| it != "IfUnchanged");
    if before.is_none() && !(kind == DESIRED && (overwrites || in_state(CLASS).is_some())) {
        return Some(entry);
    }
    let unknown = differences.iter().chain(&settings).filter(|it| it.want.as_ref().is_some_and(has_unknown));
    let reason = "it is not known until the apply";
    let effect =
        |it: &Difference| PathImpact { path: it.path.to_string(), impact: Impact::MayReplace, reason: reason.into() };
    Some(entry.reaching_all(unknown.map(effect).collect(), "may replace its nodes"))
}

/// What it makes of a class or a NodePool, and a DesiredNodeClass's own settings.
fn parts(manifest: &Manifest) -> [Value; 2] {
    let mut object = manifest.object.clone();
    json_patch::merge(&mut object, &json!({"apiVersion": null, "kind": null, "metadata": {"name": null}}));
    let template = object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| manifest.kind() == DESIRED.1);
    let template = template.and_then(|spec| spec.remove("template"));
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| *it != json!({})));
    match template {
        Some(template) if template.is_object() => [template, object],
        Some(unknown) => [json!({"spec": unknown}), object],
        None => [object, json!({})],
    }
}

fn line(difference: &Difference) -> Line {
    match difference.want.as_ref().filter(|want| *want == UNKNOWN) {
        Some(unknown) => Line { after: Some(unknown.clone()), lines: None, ..difference.into() },
        None => difference.into(),
    }
}
