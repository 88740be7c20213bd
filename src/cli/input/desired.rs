//! `DesiredNodeClass` manifests, checked as the API server would check them if the CRD were installed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::{Value, json};

use super::{DESIRED, Failure, Input, Manifest};
use crate::api::{self, DesiredNodeClass, MAX_IGNORED, MAX_POINTER_CHARS};
use crate::spec::{self, Path, Pointer, schema};

/// Each one with its manifest, or its mistakes, one to a line.
pub fn desired_classes(input: &Input) -> impl Iterator<Item = (&Manifest, Result<DesiredNodeClass, Failure>)> {
    let schema = schema();
    input.of(DESIRED).map(move |manifest| {
        let lines = |found: Vec<String>| {
            found.iter().take(20).map(|why| format!("{}: {why}", manifest.origin)).collect::<Vec<_>>().join("\n")
        };
        (manifest, read(&schema, manifest).map_err(lines))
    })
}

/// The CRD's schema, with the parts that a server knows by itself.
fn schema() -> Value {
    let mut schema =
        json!(api::crd()).pointer_mut("/spec/versions/0/schema/openAPIV3Schema").map(Value::take).unwrap_or_default();
    let api_version = json!({"enum": [DesiredNodeClass::api_version(&())]});
    let own = json!({"apiVersion": api_version, "kind": {}, "metadata": schemars::schema_for!(ObjectMeta)});
    json_patch::merge(&mut schema, &json!({"properties": own}));
    schema
}

fn read(schema: &Value, manifest: &Manifest) -> Result<DesiredNodeClass, Vec<String>> {
    let mut object = manifest.object.clone();
    json_patch::merge(&mut object, &json!({"status": null}));
    let mut mistakes: Vec<_> =
        schema::misfits(schema, &object, &Path::new([])).iter().map(ToString::to_string).collect();

    let pointers = spec::items(&object, "/spec/ignore");
    if pointers.len() > MAX_IGNORED {
        mistakes.push(format!("spec.ignore: has more than {MAX_IGNORED} pointers"));
    }
    let is_valid = |text: &&str| text.chars().count() <= MAX_POINTER_CHARS && Pointer::parse(text).is_some();
    for text in pointers.iter().filter_map(Value::as_str).filter(|text| !is_valid(text)) {
        mistakes.push(format!("spec.ignore: {text:?} is not a JSON pointer under /spec, such as /spec/tags/owner"));
    }
    match serde_json::from_str(&object.get("spec").unwrap_or(&Value::Null).to_string()) {
        Ok(spec) if mistakes.is_empty() => {
            let mut desired = DesiredNodeClass::new(&manifest.name, spec);
            let annotations = object.pointer("/metadata/annotations").cloned();
            desired.metadata.annotations = annotations.and_then(|map| serde_json::from_value(map).ok());
            Ok(desired)
        }
        Err(error) if mistakes.is_empty() => Err(vec![format!("spec: {error}")]),
        _ => Err(mistakes),
    }
}
