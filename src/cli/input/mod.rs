//! Manifests as people have them: files, folders and standard input, with other kinds mixed in.

mod desired;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

pub use desired::desired_classes;
pub(super) use syntax::parse;

use super::Failure;
use crate::karpenter;
use crate::spec::{self, redact, schema};

const MAX_FILE_MIB: u64 = 16;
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
        for path in files(paths)? {
            let shown = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
            let text = read(&path).map_err(|why| format!("{shown}: {why}"))?;
            let documents = parse(&text).map_err(|why| format!("{shown}: {why}"))?;
            // A `#` that is in the text and in no key or value is part of a comment.
            let in_values: usize = documents.iter().map(|(_, it)| it.to_string().matches('#').count()).sum();
            let before = input.wanted.len();
            for (origin, object) in documents.into_iter().flat_map(|(line, doc)| unlist(format!("{shown}:{line}"), doc))
            {
                let added = check_indentation(&object, kinds, &text)
                    .and_then(|()| input.add(origin.clone(), spec::normalize(object), kinds));
                added.map_err(|why| format!("{origin}: {why}"))?;
            }
            if input.wanted.len() > before && text.matches('#').count() > in_values {
                input.commented.push(shown);
            }
        }
        Ok(input)
    }

    fn add(&mut self, origin: String, object: Value, kinds: &[GroupKind]) -> Result<(), String> {
        for &(group, kind) in kinds {
            if is_wanted(&object, (group, kind))? {
                if spec::values(&object).nth(MAX_VALUES).is_some() {
                    return Err(format!(
                        "this {kind} has more than the limit of {MAX_VALUES} values. Is it the right file?"
                    ));
                }
                let name = name(&object).map_err(|why| format!("metadata.name: {why}"))?;
                return match self.wanted.insert((kind, name.clone()), Manifest { origin, name, object }) {
                    Some(Manifest { name, origin, .. }) => {
                        Err(format!("a second {kind} named {name}; the first is at {origin}. Keep one"))
                    }
                    None => Ok(()),
                };
            }
        }
        let other = Manifest { origin, name: text_at(&object, "/metadata/name").into(), object };
        self.others.extend((!other.kind().is_empty() || !other.api_version().is_empty()).then_some(other));
        Ok(())
    }

    /// In order of name.
    pub fn of(&self, (_, kind): GroupKind) -> impl Iterator<Item = &Manifest> {
        self.wanted.values().filter(move |manifest| manifest.kind() == kind)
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

/// Folders are searched all the way down for .yaml, .yml and .json files, passing over hidden ones.
fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let is_manifest = |path: &Path| {
        path.extension().is_some_and(|e| ["yaml", "yml", "json"].iter().any(|m| e.eq_ignore_ascii_case(m)))
    };
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible) {
            let entry = entry.map_err(|error| error.to_string())?;
            if entry.file_type().is_file() && is_manifest(entry.path()) {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

fn read(path: &Path) -> Result<String, String> {
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(path).map_err(|error| error.to_string())?),
    };
    let mut bytes = Vec::new();
    source.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_MIB << 20 {
        return Err(format!("larger than the limit of {MAX_FILE_MIB} MiB. Split it, or leave out other kinds"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err("not valid UTF-8. Save it as UTF-8".into()),
    }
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
