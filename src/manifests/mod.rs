//! Manifests as people have them: files, folders and standard input, with other kinds mixed in.

mod desired;
mod file;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

pub use desired::desired_classes;
pub use file::{File, has_extension};
pub use syntax::parse;
pub use syntax::{MAX_NODES, Unreadable, json_nodes};

use crate::Failure;
use crate::karpenter;
use crate::spec::{self, redact, schema};

/// In one file, with the items of its `List`s.
const MAX_OBJECTS: usize = 20_000;
/// In one object that is asked for. The largest of Karpenter's CRDs has about a thousand.
const MAX_VALUES: usize = 20_000;

/// An API group and a kind.
pub type GroupKind = (&'static str, &'static str);
pub const DESIRED: GroupKind = ("nodeclass-keeper.dev", "DesiredNodeClass");
pub const CLASS: GroupKind = (karpenter::GROUP, karpenter::KIND);
pub const POOL: GroupKind = ("karpenter.sh", "NodePool");

/// One object, without nulls.
pub struct Manifest {
    /// The file and line.
    pub origin: String,
    pub name: String,
    pub object: Value,
}

#[derive(Default)]
pub struct Input {
    /// The objects that were asked for, by kind and name.
    wanted: BTreeMap<(&'static str, String), Manifest>,
    /// Every other object that has a kind.
    pub others: Vec<Manifest>,
    /// The files that have both comments and an object that was asked for.
    pub commented: Vec<String>,
}

impl Manifest {
    pub fn new(origin: String, object: Value) -> Self {
        Self { origin, name: text_at(&object, "/metadata/name").into(), object: spec::normalize(object) }
    }

    pub fn kind(&self) -> &str {
        text_at(&self.object, "/kind")
    }

    pub fn api_version(&self) -> &str {
        text_at(&self.object, "/apiVersion")
    }

    /// Checks what lies around the spec of one of Karpenter's objects.
    pub fn check_envelope(&self) -> Result<(), Failure> {
        let strings = json!({"type": "object", "additionalProperties": {"type": "string"}});
        let metadata = json!({"properties": {"labels": strings, "annotations": strings}, "additionalProperties": {}});
        let fields =
            json!({"apiVersion": {}, "kind": {}, "metadata": metadata, "spec": {"type": "object"}, "status": {}});
        // A key beside `spec` is one that belongs inside it, and would be left out without a word.
        let schema = json!({"properties": fields, "required": ["spec"]});
        let misfits = schema::misfits(&schema, &self.object, &spec::Path::new([]));
        misfits.first().map_or(Ok(()), |misfit| Err(format!("{}: {misfit}", self.origin)))
    }
}

impl Input {
    /// Reads everything under `paths`.
    pub fn read(paths: &[PathBuf], kinds: &[GroupKind]) -> Result<Self, Failure> {
        let mut input = Self::default();
        for file in File::find(paths)?.into_iter().filter(File::is_manifest) {
            let text = file.text()?;
            let manifests = manifests(&file.to_string(), &text, kinds)?;
            // A `#` that is in the text and in no key or value is part of a comment.
            let in_values: usize = manifests.iter().map(|it| it.object.to_string().matches('#').count()).sum();
            let before = input.wanted.len();
            manifests.into_iter().try_for_each(|manifest| input.add(manifest, kinds))?;
            if input.wanted.len() > before && text.matches('#').count() > in_values {
                input.commented.push(file.to_string());
            }
        }
        Ok(input)
    }

    pub fn add(&mut self, manifest: Manifest, kinds: &[GroupKind]) -> Result<(), Failure> {
        let origin = manifest.origin.clone();
        self.try_add(manifest, kinds).map_err(|why| format!("{origin}: {why}"))
    }

    fn try_add(&mut self, manifest: Manifest, kinds: &[GroupKind]) -> Result<(), String> {
        for &(group, kind) in kinds {
            if is_wanted(&manifest.object, (group, kind))? {
                if spec::values(&manifest.object).nth(MAX_VALUES).is_some() {
                    return Err(format!(
                        "this {kind} has more than the limit of {MAX_VALUES} values. Is it the right file?"
                    ));
                }
                let name = name(&manifest.object).map_err(|why| format!("metadata.name: {why}"))?;
                return match self.wanted.insert((kind, name), manifest) {
                    Some(Manifest { name, origin, .. }) => Err(format!(
                        "a second {kind} named {name}; the first is at {origin}. If one is a patch or an overlay, give \
                         the output of `kustomize build`. If they are for two clusters, take one folder at a time"
                    )),
                    None => Ok(()),
                };
            }
        }
        self.others.extend((!manifest.kind().is_empty() || !manifest.api_version().is_empty()).then_some(manifest));
        Ok(())
    }

    /// In order of name.
    pub fn of(&self, (_, kind): GroupKind) -> impl Iterator<Item = &Manifest> {
        self.wanted.values().filter(move |manifest| manifest.kind() == kind)
    }

    pub fn get(&self, (_, kind): GroupKind, name: &str) -> Option<&Manifest> {
        self.wanted.get(&(kind, name.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// The failure for an input that has none of `wanted`.
    pub fn nothing_to_do(&self, wanted: &str) -> Failure {
        let describe = |other: &Manifest| match wanted.split([' ', ',']).any(|kind| kind == other.kind()) {
            true => format!("a {} of {}", other.kind(), other.api_version()),
            false => other.kind().to_owned(),
        };
        let kinds: BTreeSet<_> = self.others.iter().map(describe).filter(|kind| !kind.is_empty()).collect();
        let only = if kinds.is_empty() { String::new() } else { format!(", only {}", crate::text::list(kinds)) };
        format!("nothing to do: the input has no {wanted}{only}. Check the paths after -f")
    }
}

fn text_at<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Each document of `text`, and each item of its `List`s. `shown` is what messages call the text.
pub fn manifests(shown: &str, text: &str, kinds: &[GroupKind]) -> Result<Vec<Manifest>, Unreadable> {
    let documents = parse(text).map_err(|it| Unreadable { why: format!("{shown}: {}", it.why), ..it })?;
    let objects = documents.into_iter().flat_map(|(line, document)| unlist(format!("{shown}:{line}"), document));
    let objects: Vec<_> = objects.take(MAX_OBJECTS + 1).collect();
    if objects.len() > MAX_OBJECTS {
        return Err(format!(
            "{shown}: has more than the limit of {MAX_OBJECTS} objects. Split it, or leave out other kinds"
        )
        .into());
    }
    let manifest = |(origin, object): (String, Value)| {
        check_indentation(&object, kinds, text).map_err(|why| format!("{origin}: {why}"))?;
        Ok(Manifest::new(origin, object))
    };
    objects.into_iter().map(manifest).collect()
}

/// The object, or the items of a `List`.
fn unlist(origin: String, mut object: Value) -> Vec<(String, Value)> {
    let is_list = object.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"));
    match object.get_mut("items").filter(|_| is_list).map(Value::take) {
        Some(Value::Array(items)) => {
            items.into_iter().enumerate().flat_map(|(i, item)| unlist(format!("{origin} items[{i}]"), item)).collect()
        }
        _ => vec![(origin, object)],
    }
}

/// Every later message would name such a key, and it is a line of `userData`. `text` is the object's file.
fn check_indentation(object: &Value, kinds: &[GroupKind], text: &str) -> Result<(), String> {
    let is_asked_for = kinds.iter().any(|(_, kind)| text_at(object, "/kind") == *kind);
    let Some((key, _)) = redact::strays(object).next().filter(|_| is_asked_for) else { return Ok(()) };
    let line = text.lines().position(|line| line.trim_start().trim_start_matches(['"', '\'']).starts_with(key));
    let place = line.map_or("a key beside userData".into(), |index| format!("the key on line {}", index + 1));
    Err(format!("{place} is no field. If it is part of userData, indent it like the rest of that"))
}

/// Half a match is a mistake, and passing over it would make a broken file look like one with no changes.
fn is_wanted(object: &Value, (group, kind): GroupKind) -> Result<bool, String> {
    let field = |key| object.get(key).and_then(Value::as_str).unwrap_or_default();
    let in_group = field("apiVersion").split_once('/').is_some_and(|(prefix, _)| prefix == group);
    let alike = field("kind").is_empty() || schema::nearest(field("kind"), [kind].into_iter()).is_some();
    // Other projects have a NodePool too.
    let is_foreign = (group, kind) == POOL
        && field("apiVersion").split_once('/').is_some_and(|(prefix, _)| {
            !prefix.to_lowercase().contains("karpenter") && schema::nearest(prefix, [group].into_iter()).is_none()
        });
    match (in_group, field("kind") == kind && !is_foreign) {
        (true, false) if alike => Err(format!("kind: is {:?}; did you mean {kind}?", field("kind"))),
        (false, true) => Err(format!("apiVersion: is {:?}; did you mean {group}/v1?", field("apiVersion"))),
        (in_group, is_kind) => Ok(in_group && is_kind),
    }
}

fn name(object: &Value) -> Result<String, String> {
    let name = object.pointer("/metadata/name").ok_or("is required")?;
    check_name(name.as_str().ok_or("must be a string; quote it")?)
}

/// A name goes into URLs, so it is checked before any request.
pub fn check_name(name: &str) -> Result<String, String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label =
        |label: &str| label.starts_with(edge) && label.ends_with(edge) && label.chars().all(|c| edge(c) || c == '-');
    match name.len() <= 253 && name.split('.').all(is_label) {
        true => Ok(name.into()),
        false => Err(format!("{name:?} is not a valid name: use at most 253 lower-case letters, digits, '-' and '.'")),
    }
}
