//! The signs of Karpenter in a source's text.

use std::collections::BTreeSet;

use serde_json::Value;

use super::KINDS;
use crate::manifests::POOL;
use crate::spec::{self, redact};

/// No other project has fields of these names.
const OWN_FIELDS: [&str; 6] = [
    "amiSelectorTerms",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "nodeClassRef",
    "consolidationPolicy",
    "consolidateAfter",
];
pub const CRD: &str = "CustomResourceDefinition";
/// By this annotation Flux is told that a manifest has no variables.
const SUBSTITUTE: &str = "/metadata/annotations/kustomize.toolkit.fluxcd.io~1substitute";

/// Other projects have a NodePool too. An `api_version` that is absent, or not yet rendered, could be Karpenter's.
pub fn is_judged(api_version: &str, kind: &str) -> bool {
    let is_foreign = kind == POOL.1 && api_version.contains('/') && !api_version.contains("karpenter");
    KINDS.iter().any(|(_, ours)| kind == *ours) && !is_foreign
}

/// Deleting such a CRD deletes every object of its kind.
pub fn is_karpenters_crd(kind: &str, name: &str) -> bool {
    let group = name.split_once('.').map(|(_, group)| group);
    kind == CRD && KINDS.iter().any(|(ours, _)| group == Some(ours))
}

/// Whether a manifest lies inside `object`, as a map or as text.
pub fn embeds_manifest(object: &Value) -> bool {
    spec::values(object).any(|value| {
        let field = |key| value.get(key).and_then(Value::as_str).unwrap_or_default();
        (value.get("spec").is_some() && is_judged(field("apiVersion"), field("kind")))
            || value.as_str().is_some_and(spells_manifest)
    })
}

/// The same for YAML, HCL or any other language in which a key is followed by `:` or `=`.
pub fn spells_manifest(text: &str) -> bool {
    let api_version =
        if text.contains("karpenter") { "" } else { assigned(text, "apiVersion").next().unwrap_or_default() };
    text.contains("spec") && assigned(text, "kind").any(|kind| is_judged(api_version, kind))
}

pub fn has_own_field(text: &str) -> bool {
    OWN_FIELDS.iter().any(|field| assigned(text, field).next().is_some())
}

/// A CRD has every field and the kind, and makes no object.
pub fn is_schema(text: &str) -> bool {
    ["openAPIV3Schema", "x-kubernetes-validations", "\"$schema\""].iter().any(|sign| text.contains(sign))
}

/// Whether it names Karpenter or its kinds at all.
pub fn has_any_sign(text: &str) -> bool {
    let text = text.to_lowercase();
    ["karpenter", "nodepool", "nodeclass"].iter().any(|word| text.contains(word))
}

/// The same, but for the labels and taints that any workload may name, and the node pools of other clouds.
pub fn speaks_of_karpenter(text: &str) -> bool {
    let others = [
        "karpenter.sh/nodepool",
        "karpenter.sh/",
        "karpenter.k8s.aws/",
        "nodepool\":\"",
        "containernodepool",
        "clusternodepool",
    ];
    has_any_sign(&others.iter().fold(text.to_lowercase().replace(['-', '_'], ""), |text, it| text.replace(it, "")))
}

/// The words that could be relative paths. One with a wildcard stands for the folder before that.
pub fn paths(text: &str) -> BTreeSet<&str> {
    fn path(word: &str) -> Option<&str> {
        // As in `${path.module}/a` and `file://../a`.
        let word = word.rsplit_once("path.module}/").map_or(word.strip_prefix("//").unwrap_or(word), |(_, rest)| rest);
        let path = up_to_wildcard(word);
        let names_something = path.contains(char::is_alphanumeric) || word.starts_with("*.");
        (word.contains(['.', '/']) && !word.starts_with('/') && names_something).then_some(path)
    }
    text.split(|c: char| c.is_whitespace() || "\"'\\=,:[]()".contains(c)).filter_map(path).collect()
}

pub fn up_to_wildcard(path: &str) -> &str {
    match path.split_once(['*', '$', '{']) {
        Some((before, _)) => before.rsplit_once('/').map_or("", |(folder, _)| folder),
        None => path,
    }
}

/// The word that is given to `key`, wherever it is.
pub fn assigned<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    const PADDING: [char; 4] = [' ', '"', '\'', '\\'];
    text.split(key).skip(1).filter_map(|after| {
        let value = after.trim_start_matches(PADDING).strip_prefix([':', '='])?.trim_start_matches(PADDING);
        value.split(|c: char| !c.is_alphanumeric() && !"./".contains(c)).next()
    })
}

/// The names in `${name}` and `${name:=default}`.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split("${").skip(1).filter_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    names.filter(|name| !name.is_empty())
}

/// Whether a manifest has `${…}` or `{{…}}`. Scripts have those too, so `userData` does not count, and neither do the
/// manifest's own annotations, which reach no node.
pub fn has_placeholder(manifest: &Value) -> bool {
    fn has(value: &Value) -> bool {
        match value {
            Value::String(text) => is_placeholder(text),
            Value::Array(items) => items.iter().any(has),
            Value::Object(map) => {
                map.iter().any(|(key, it)| is_placeholder(key) || (!redact::is_secret(key) && has(it)))
            }
            _ => false,
        }
    }
    let is_literal = manifest.pointer(SUBSTITUTE).is_some_and(|it| it == "disabled");
    let parts = ["/apiVersion", "/metadata/name", "/metadata/labels", "/spec"];
    !is_literal && parts.into_iter().filter_map(|part| manifest.pointer(part)).any(has)
}

fn is_placeholder(text: &str) -> bool {
    ["${", "{{"].iter().any(|start| text.split_once(start).is_some_and(|(_, rest)| rest.contains('}')))
}
