//! One document, or one file that has none, and what part it can play.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::{KINDS, kustomization, words};
use crate::manifests::{self, File, Manifest};

#[derive(Clone)]
pub struct Source {
    pub form: Form,
    /// Both are "" if it has none.
    pub kind: String,
    pub name: String,
    /// The file, and a document's line.
    pub origin: String,
    pub path: PathBuf,
    /// As [`File::place`].
    pub place: Option<PathBuf>,
    /// Null for a file that is not parsed.
    pub object: Value,
    /// The file's text, or the object as JSON.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// A plain manifest of one of the three kinds.
    Judged,
    /// The same, with variables or braces.
    Unrendered,
    /// Part of such a manifest, which a Kustomization merges into it.
    Patch,
    Kustomization,
    /// An entry of a Kustomization that makes a ConfigMap or a Secret.
    Generator,
    /// Flux's kind of Kustomization.
    Flux,
    /// It installs a chart or a folder: a HelmRelease, an Argo CD Application, a helmfile.
    Release,
    /// A `Chart.yaml`.
    Chart,
    Terraform,
    /// Of any other kind.
    Object,
    /// Helm's values, or other settings of the tool that applies a folder, as far as a file's name can tell.
    Values,
    /// Anything else with no kind, such as a script or a template's helpers.
    Data,
    /// Prose, state or a hidden file, which counts only where another source names it.
    Aside,
}

impl Source {
    pub fn of_manifest(file: &File, manifest: Manifest) -> Self {
        let form = match words::is_judged(manifest.api_version(), manifest.kind()) {
            true if words::has_placeholder(&manifest.object) => Form::Unrendered,
            true => Form::Judged,
            false => Form::of(file, manifest.api_version(), manifest.kind(), manifest.object.get("releases").is_some()),
        };
        let (kind, text) = (manifest.kind().to_owned(), manifest.object.to_string());
        let Manifest { origin, name, object } = manifest;
        Self { form, kind, name, origin, object, ..Self::bare(file, text) }
    }

    /// Even a space or a line's ending may be part of `userData`, so the text stays as it is.
    pub fn of_text(file: &File, text: &str) -> Self {
        // A template of one plain object plays the part of that object.
        let top = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim();
        let kind =
            Some(top("kind:")).filter(|kind| kind.chars().all(char::is_alphanumeric) && !text.contains("define "));
        Self {
            form: Form::of(
                file,
                top("apiVersion:"),
                kind.unwrap_or_default(),
                text.lines().any(|it| it == "releases:"),
            ),
            ..Self::bare(file, text.into())
        }
    }

    fn bare(file: &File, text: String) -> Self {
        Self {
            form: Form::Data,
            kind: String::new(),
            name: String::new(),
            origin: file.to_string(),
            path: tidy(&file.path),
            place: file.place.clone(),
            object: Value::Null,
            text,
        }
    }

    /// Whether one of Karpenter's objects is written down in it, in whole or in part.
    pub fn defines(&self) -> bool {
        match self.form {
            Form::Judged | Form::Unrendered | Form::Patch => true,
            Form::Aside | Form::Kustomization => false,
            _ if words::is_schema(&self.text) => false,
            _ if self.object.is_null() => words::spells_manifest(&self.text) || words::has_own_field(&self.text),
            // A policy names the same fields, and makes no object.
            Form::Object | Form::Flux => words::embeds_manifest(&self.object),
            _ => words::embeds_manifest(&self.object) || words::has_own_field(&self.text),
        }
    }

    /// What such a CRD says is not compared, but it matters whether it is applied. A patch that deletes one is not one,
    /// and neither is one that kustomize is told to leave out.
    pub fn is_karpenters_crd(&self) -> bool {
        let is_left_out = self.object.pointer("/metadata/annotations/config.kubernetes.io~1local-config").is_some();
        words::is_karpenters_crd(&self.kind, &self.name) && self.object.get("$patch").is_none() && !is_left_out
    }

    /// Whether it defines one with blanks, which any tool may fill from any file.
    pub fn is_template(&self) -> bool {
        self.form == Form::Unrendered || (self.object.is_null() && self.defines())
    }

    /// Whether it has no kind, and is of a sort that such blanks are filled from.
    pub fn holds_settings(&self) -> bool {
        const SORTS: [&str; 12] =
            ["yaml", "yml", "json", "toml", "env", "properties", "sh", "gotmpl", "jsonnet", "libsonnet", "cue", "tgz"];
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_a_tools_own = ["renovate", "package", "tsconfig", "mkdocs"].iter().any(|it| name.starts_with(it));
        match self.form {
            Form::Terraform => self.has_extension(&["tfvars", "hcl"]) && name != "terragrunt.hcl",
            Form::Data => (self.has_extension(&SORTS) || name.starts_with(".env")) && !is_a_tools_own,
            form => form == Form::Values,
        }
    }

    pub fn has_extension(&self, wanted: &[&str]) -> bool {
        manifests::has_extension(&self.path, wanted)
    }

    /// Whether Flux can take one of these variables from it.
    pub fn sets_any(&self, variables: &BTreeSet<&str>) -> bool {
        let can_set = self.form == Form::Flux || ["ConfigMap", "Secret"].contains(&self.kind.as_str());
        (can_set || self.has_extension(&["env", "properties"]))
            && self.text.split(['"', '\n']).any(|it| variables.contains(it.split('=').next().unwrap_or(it)))
    }

    /// Whether this is `other` at another commit. Each environment may have its own object of one name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_in_same_place = self.place.as_ref().zip(other.place.as_ref()).is_none_or(|(a, b)| a == b);
        (&self.kind, &self.name) == (&other.kind, &other.name) && is_in_same_place
    }

    /// What it is compared by. How often Flux looks makes no difference to what it applies.
    pub fn content(&self) -> Value {
        let mut content = if self.object.is_null() { self.text.as_str().into() } else { self.object.clone() };
        if let Some(Value::Object(spec)) = content.get_mut("spec") {
            spec.retain(|key, _| !["interval", "retryInterval", "timeout"].contains(&key.as_str()));
        }
        content
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// What a path that it names leads to.
    pub fn resolve(&self, path: &str) -> PathBuf {
        tidy(&self.folder().join(path))
    }

    /// Its path in a form that is the same in the base.
    pub fn location(&self) -> &Path {
        self.place.as_deref().or(self.path.file_name().map(Path::new)).unwrap_or(&self.path)
    }

    /// Its kind and name in a plan.
    pub fn title(&self) -> (&str, String) {
        let kind = if self.kind.is_empty() { "File" } else { &self.kind };
        (kind, if self.name.is_empty() { self.location().display().to_string() } else { self.name.clone() })
    }

    pub fn why_not_judged(&self) -> &'static str {
        match self.form {
            Form::Unrendered => "it has variables or braces that have not been rendered",
            Form::Patch => "it is a patch",
            Form::Kustomization | Form::Flux => "it may decide which of Karpenter's objects are applied, and how",
            _ if self.defines() => "it defines an object of Karpenter's that has not been rendered",
            _ => "it may feed an object of Karpenter's",
        }
    }

    /// What renders it, and all that it draws on.
    pub fn command(&self) -> Option<String> {
        let folder = Some(self.folder()).filter(|it| *it != Path::new("")).unwrap_or(Path::new(".")).display();
        let Self { name, path, .. } = self;
        Some(match self.form {
            Form::Kustomization => format!("`kustomize build {folder}`"),
            Form::Flux => {
                let target = self.object.pointer("/spec/path").and_then(Value::as_str).unwrap_or(".");
                format!("`flux build kustomization {name} --path {target} --kustomization-file {}`", path.display())
            }
            Form::Release if self.kind == "Application" => format!("`argocd app manifests {name} --revision COMMIT`"),
            Form::Release if self.kind.is_empty() && self.text.contains("releases") => "`helmfile template`".into(),
            Form::Release if self.kind == kustomization::CHART => format!("`kustomize build --enable-helm {folder}`"),
            Form::Release => "`helm template` with its chart and values".into(),
            Form::Chart => format!("`helm template {folder}`"),
            Form::Terraform => "`terraform show -json` of a saved plan".into(),
            _ => return None,
        })
    }

    /// For one that nothing else draws on.
    pub fn likely_command(&self) -> Option<String> {
        let path = self.path.display();
        Some(match self.path.extension().and_then(|it| it.to_str()).unwrap_or_default() {
            "yaml" | "yml" if self.form == Form::Values => format!("`helm template CHART -f {path}`"),
            _ if matches!(self.form, Form::Object | Form::Generator) && !self.defines() => {
                "`flux build kustomization`".into()
            }
            "jsonnet" | "libsonnet" => "`jsonnet`".into(),
            "tpl" | "tftpl" if self.text.contains("${") => "`terraform show -json` of a saved plan".into(),
            _ if self.defines() && self.text.contains("${") => format!("`flux envsubst < {path}`"),
            _ if self.text.contains("{{") => "`helm template`".into(),
            _ => return None,
        })
    }
}

impl Form {
    fn of(file: &File, api_version: &str, kind: &str, has_releases: bool) -> Self {
        let location = file.place.as_ref().unwrap_or(&file.path).to_string_lossy().to_lowercase();
        let name = location.rsplit('/').next().unwrap_or_default();
        match kind {
            _ if [".helmignore", ".sourceignore", ".argocd-source"].iter().any(|it| name.starts_with(it)) => {
                Self::Values
            }
            _ if name.starts_with(".env") => Self::Data,
            _ if file.is_hidden() || file.has_extension(&["md", "mdx", "rst", "adoc", "html", "tfstate", "backup"]) => {
                Self::Aside
            }
            _ if ["readme", "license", "changelog", "notes."].iter().any(|it| name.starts_with(it)) => Self::Aside,
            _ if file.has_extension(&["tf", "tfvars", "hcl"]) => Self::Terraform,
            _ if name.ends_with(".tf.json") || name.ends_with(".tfvars.json") => Self::Terraform,
            "Kustomization" if api_version.contains("fluxcd") => Self::Flux,
            "Kustomization" => Self::Kustomization,
            "Component" if api_version.starts_with("kustomize.") => Self::Kustomization,
            "HelmRelease" | "HelmChart" | "Application" | "ApplicationSet" => Self::Release,
            _ if !kind.is_empty() && !KINDS.iter().any(|(_, ours)| kind == *ours && api_version.is_empty()) => {
                Self::Object
            }
            _ if name.starts_with("kustomization.y") => Self::Kustomization,
            _ if name == "chart.yaml" => Self::Chart,
            _ if has_releases || name.starts_with("helmfile") || name == "fleet.yaml" => Self::Release,
            _ if file.place.is_none() && !file.has_extension(&super::NEEDS_A_TOOL) => Self::Values,
            _ if location.contains("values") && name.contains(".y") => Self::Values,
            _ => Self::Data,
        }
    }
}

/// `path` without `.`, and without any `..` that can be resolved.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            _ => tidy.push(part),
        }
    }
    tidy
}
