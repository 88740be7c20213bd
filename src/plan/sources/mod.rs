//! All that lies under the paths of a plan. `plan` judges plain manifests, and must pass over nothing that may alter one.
//!
//! Each document, and each file that has none, is a `source`. It is `involved` if its `words` show that it defines one of
//! Karpenter's objects, or if `links` lead to it from one that does. The `listing` has those that have changed, for which
//! a `kustomization` is compared by what it does.

mod index;
mod involved;
mod kustomization;
mod links;
mod listing;
mod source;
pub mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use listing::Sources;

use super::terraform;
use crate::Failure;
use crate::manifests::{self, CLASS, DESIRED, File, GroupKind, Input, Manifest, POOL, Unreadable};
use source::{Form, Source};

pub const KINDS: [GroupKind; 3] = [DESIRED, CLASS, POOL];
/// A file with one of these is no manifest, even if it is given by itself.
const NEEDS_A_TOOL: [&str; 9] = ["tf", "tfvars", "hcl", "tpl", "tftpl", "tmpl", "gotmpl", "j2", "jsonnet"];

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
            let gist = file.gist()?;
            // A change past the limit would go unseen, so `text` refuses it.
            let text = if file.is_too_large() && words::has_any_sign(&gist) { file.text()? } else { gist };
            all.push(Source::of_text(&file, &text));
            continue;
        }
        let parsed = file.text().map_err(Unreadable::from).and_then(|text| parse(&file, text));
        match parsed {
            Ok(Parsed::Manifests(manifests)) => {
                all.extend(manifests.into_iter().map(|it| Source::of_manifest(&file, it)))
            }
            Ok(Parsed::Template(text)) => all.push(Source::of_text(&file, &text)),
            Ok(Parsed::TerraformPlan(text)) => terraform_plans.push((file, text)),
            Err(why) if file.place.is_none() => return Err(why.into()),
            Err(why) => match file.gist()? {
                // Another team's broken or encrypted file must not fail every plan of the folder.
                gist if why.is_template || !(words::has_any_sign(&gist) || file.is_too_large()) => {
                    all.push(Source::of_text(&file, &gist))
                }
                _ => return Err(why.into()),
            },
        }
    }
    Ok(Files { terraform_plans, ..sort_out(all)? })
}

enum Parsed {
    Manifests(Vec<Manifest>),
    Template(String),
    TerraformPlan(String),
}

fn parse(file: &File, text: String) -> Result<Parsed, Unreadable> {
    if terraform::is_output(&text) {
        Ok(Parsed::TerraformPlan(text))
    } else if is_in_templates(file) && text.contains("{{") {
        Ok(Parsed::Template(text))
    } else {
        manifests::manifests(&file.to_string(), &text, &KINDS).map(Parsed::Manifests)
    }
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
        if matches!(source.form, Form::Judged | Form::Unrendered) && patches.contains(&source.path) {
            source.form = Form::Patch;
        }
        if !matches!(source.form, Form::Patch | Form::Unrendered) {
            let Source { origin, name, object, .. } = source;
            input.add(Manifest { origin: origin.clone(), name: name.clone(), object: object.clone() }, &KINDS)?;
        }
    }
    all.extend(generated);
    Ok(Files { input, sources: Sources::of(all), terraform_plans: Vec::new() })
}
