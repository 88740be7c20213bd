//! All that lies under the paths of a plan. `plan` judges plain manifests, and must pass over nothing that may alter one.
//!
//! Each document, and each file that has none, is a `source`. It is *involved* if its `words` show that it defines one
//! of Karpenter's objects, or if `links` lead to it from one that does. A `kustomization` is compared by what it does.

mod kustomization;
mod links;
mod source;
pub mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::report::NotJudged;
use super::terraform;
use crate::cli::Failure;
use crate::cli::input::{self, CLASS, DESIRED, File, GroupKind, Input, Manifest, POOL};
use source::{Form, Source};

pub const KINDS: [GroupKind; 3] = [DESIRED, CLASS, POOL];
/// A file with one of these is no manifest, even if it is given by itself.
const NEEDS_A_TOOL: [&str; 9] = ["tf", "tfvars", "hcl", "tpl", "tftpl", "tmpl", "gotmpl", "j2", "jsonnet"];

#[derive(Default)]
pub struct Sources {
    involved: Vec<Source>,
    unrelated: Vec<Source>,
}

pub struct Files {
    /// The manifests that can be judged as they stand, and those of other kinds.
    pub input: Input,
    pub sources: Sources,
    /// Each with its text.
    pub terraform_plans: Vec<(File, String)>,
}

pub fn read(paths: &[PathBuf]) -> Result<Files, Failure> {
    let (mut all, mut terraform_plans) = (Vec::new(), Vec::new());
    for file in File::find(paths)? {
        if !file.is_manifest() || file.has_extension(&NEEDS_A_TOOL) {
            all.push(Source::of_text(&file, &file.gist()?));
            continue;
        }
        let text = file.text()?;
        if terraform::is_output(&text) {
            terraform_plans.push((file, text));
            continue;
        }
        if is_in_templates(&file) && text.contains("{{") {
            all.push(Source::of_text(&file, &text));
            continue;
        }
        match input::manifests(&file.to_string(), &text, &KINDS) {
            Ok(manifests) => all.extend(manifests.into_iter().map(|it| Source::of_manifest(&file, it))),
            Err(why) if why.is_template && file.place.is_some() => all.push(Source::of_text(&file, &text)),
            Err(why) => return Err(why.into()),
        }
    }
    Ok(Files { terraform_plans, ..sort_out(all)? })
}

/// For manifests that go to the cluster as they stand, whatever looks like a variable in them.
pub fn of_rendered(manifests: Vec<Manifest>) -> Result<Files, Failure> {
    let file = File { path: PathBuf::new(), place: None };
    let source = |manifest| match Source::of_manifest(&file, manifest) {
        source if source.form == Form::Unrendered => Source { form: Form::Judged, ..source },
        source => source,
    };
    sort_out(manifests.into_iter().map(source).collect())
}

/// Whether Helm renders it.
fn is_in_templates(file: &File) -> bool {
    let mut folders = file.path.ancestors().filter(|_| file.place.is_some());
    folders.any(|folder| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").is_file())
}

fn sort_out(mut all: Vec<Source>) -> Result<Files, Failure> {
    let patches: BTreeSet<_> = all.iter().flat_map(kustomization::patch_files).collect();
    let generated: Vec<_> = all.iter().flat_map(kustomization::generated).collect();
    let mut input = Input::default();
    for source in &mut all {
        if source.is_karpenters() && patches.contains(&source.path) {
            source.form = Form::Patch;
        }
        if !matches!(source.form, Form::Patch | Form::Unrendered) {
            let Source { origin, name, object, .. } = source;
            input.add(Manifest { origin: origin.clone(), name: name.clone(), object: object.clone() }, &KINDS)?;
        }
    }
    all.extend(generated);
    let (involved, unrelated) = links::partition(all);
    Ok(Files { input, sources: Sources { involved, unrelated }, terraform_plans: Vec::new() })
}

impl Sources {
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    pub fn has_involved(&self) -> bool {
        !self.involved.is_empty()
    }

    /// Whether there is a manifest of this object that needs rendering.
    pub fn has_unrendered(&self, (_, kind): GroupKind, name: &str) -> bool {
        self.involved.iter().any(|it| it.form == Form::Unrendered && it.kind == kind && it.name == name)
    }

    /// With nothing to tell what has changed: all that defines or patches an object, and is not judged.
    pub fn not_judged(&self) -> Vec<NotJudged> {
        let definitions = self.involved.iter().filter(|it| it.form != Form::Judged && it.defines());
        self.overlays().chain(definitions.map(|it| self.listed(it, it.why_not_judged()))).collect()
    }

    /// All that is involved, is not judged, and is not as it is in `base`.
    pub fn not_judged_since(&self, base: &Self) -> Vec<NotJudged> {
        let mut listed: Vec<_> = self.involved.iter().filter(|it| kustomization::patches_ours(it)).collect();
        let mut all: Vec<_> = self.overlays().collect();
        for (side, other) in [(self, base), (base, self)] {
            for source in side.involved.iter().filter(|it| it.form != Form::Judged) {
                if !listed.iter().any(|it| it.is_same_as(source)) && side.differs(source, other) {
                    let is_new = std::ptr::eq(side, self);
                    let change = match (other.all().any(|it| it.is_same_as(source)), is_new) {
                        (true, _) => "has changed",
                        (false, true) => "is new",
                        (false, false) => "is gone",
                    };
                    listed.push(source);
                    all.push(side.listed(source, &format!("it {change}, and {}", source.why_not_judged())));
                }
            }
        }
        all
    }

    fn all(&self) -> impl Iterator<Item = &Source> {
        self.involved.iter().chain(&self.unrelated)
    }

    fn differs(&self, source: &Source, other: &Self) -> bool {
        match source.form {
            Form::Kustomization => kustomization::differs(source, self, other),
            _ => !other.all().any(|it| it.is_same_as(source) && it.content() == source.content()),
        }
    }

    /// These make the objects other than their manifests have them, whether or not they have changed.
    fn overlays(&self) -> impl Iterator<Item = NotJudged> {
        let overlays = self.involved.iter().filter(|it| kustomization::patches_ours(it));
        overlays.map(|it| self.listed(it, "its patches are not applied"))
    }

    fn listed(&self, source: &Source, why: &str) -> NotJudged {
        let of_user = || self.involved.iter().filter(|user| links::leads(user, source)).find_map(Source::command);
        let advice = match source.command().or_else(of_user).or_else(|| source.likely_command()) {
            Some(command) => format!("Plan the output of {command}"),
            None => "Plan the manifests that are made from it".into(),
        };
        let (kind, name) = source.title();
        NotJudged::new(kind, &name, &format!("{why} ({}). {advice}", source.origin))
    }
}
