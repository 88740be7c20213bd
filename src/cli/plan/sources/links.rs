//! How sources draw on each other, and so which are involved.

use std::path::Path;

use serde_json::Value;

use super::source::{Form, Source, tidy};
use super::{kustomization, words};
use crate::spec;

/// Those that are involved, and the rest. From what defines an object, it goes up to all that applies that, and then
/// down to all that those read. Going up again would take in every app that shares a file of settings.
pub fn partition(all: Vec<Source>) -> (Vec<Source>, Vec<Source>) {
    let starts: Vec<_> = all.iter().map(|source| is_involved_by_itself(source, &all)).collect();
    let (mut involved, mut rest) = (Vec::new(), Vec::new());
    all.into_iter().zip(starts).for_each(|(it, starts)| if starts { involved.push(it) } else { rest.push(it) });
    spread(&mut involved, &mut rest, |source, user| applies(user, source) || reads(user, source));
    spread(&mut involved, &mut rest, |user, source| reads(user, source) || takes_variable_from(user, source));
    (involved, rest)
}

/// Whether what renders `user` renders `source` too.
pub fn leads(user: &Source, source: &Source) -> bool {
    // kustomize passes all but a patch on as it is.
    reads(user, source) || (applies(user, source) && (user.form != Form::Kustomization || source.form == Form::Patch))
}

fn spread(involved: &mut Vec<Source>, rest: &mut Vec<Source>, is_linked: impl Fn(&Source, &Source) -> bool) {
    let mut done = 0;
    while let Some(source) = involved.get(done) {
        let linked: Vec<_> = rest.extract_if(.., |other| is_linked(source, other)).collect();
        involved.extend(linked);
        done += 1;
    }
}

fn is_involved_by_itself(source: &Source, all: &[Source]) -> bool {
    let speaks = || words::speaks_of_karpenter(&source.text) || words::speaks_of_karpenter(&source.title().1);
    source.defines()
        || match source.form {
            Form::Release | Form::Chart | Form::Terraform => speaks(),
            // What these do to files that are not at hand cannot be told.
            Form::Kustomization => speaks() || kustomization::reaches_outside(source, all),
            Form::Flux => {
                speaks() || (source.text.contains("\"postBuild\"") && !all.iter().any(|it| applies(source, it)))
            }
            Form::Values => !all.iter().any(|user| reads(user, source)),
            _ => false,
        }
}

/// Whether `source` is among what `user` sends to the cluster.
fn applies(user: &Source, source: &Source) -> bool {
    match user.form {
        Form::Kustomization => kustomization::takes_in(user, source),
        Form::Chart => source.path.starts_with(user.folder()),
        Form::Terraform => user.text.contains("*.y") && source.path.starts_with(user.folder()),
        Form::Flux | Form::Release => {
            let paths = spec::values(&user.object).flat_map(|it| [it.get("path"), it.get("chart")]);
            paths.flatten().filter_map(Value::as_str).any(|path| lies_in(source, &tidy(Path::new(path))))
        }
        _ => false,
    }
}

/// `folder` is given from the top of a repository, and that may lie above or below the paths of the plan.
fn lies_in(source: &Source, folder: &Path) -> bool {
    let mut own = source.location().ancestors().skip(1).filter(|it| *it != Path::new(""));
    source.path.ancestors().skip(1).any(|it| it.ends_with(folder)) || own.any(|it| folder.ends_with(it))
}

/// Whether `user` takes values from `source`.
fn reads(user: &Source, source: &Source) -> bool {
    let is_part = matches!(source.form, Form::Values | Form::Data | Form::Aside);
    match user.form {
        Form::Chart => is_part && source.form != Form::Aside && source.path.starts_with(user.folder()),
        Form::Terraform if source.form == Form::Terraform => {
            user.folder() == source.folder() || name_of(source.folder()).is_some_and(|it| has_path(user, it, '"'))
        }
        Form::Terraform => names_file(user, source),
        Form::Kustomization => is_part && kustomization::patch_files(user).contains(&source.path),
        Form::Generator => is_part && names_file(user, source),
        Form::Release | Form::Flux => (is_part && names_file(user, source)) || refers_to(user, source),
        _ => false,
    }
}

/// Many files are called `values.yaml`, so one that lies elsewhere must be named with its folder.
fn names_file(user: &Source, source: &Source) -> bool {
    let Some(file) = name_of(&source.path) else { return false };
    user.text.contains(file)
        && (user.folder() == source.folder()
            || name_of(source.folder()).is_some_and(|folder| user.text.contains(&format!("{folder}/{file}")))
            || user.text.contains(&format!("../{file}")))
}

fn has_path(user: &Source, last: &str, end: char) -> bool {
    user.text.contains(&format!("/{last}{end}"))
}

fn name_of(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// By Flux's references, or as a patch and the object that it is for. A SealedSecret stands for its Secret.
fn refers_to(user: &Source, source: &Source) -> bool {
    let fields = ["valuesFrom", "substituteFrom", "sourceRef", "chartRef"];
    let is_meant = |reference: &Value| {
        let text = |key| reference.get(key).and_then(Value::as_str);
        text("name") == Some(&source.name) && text("kind").is_some_and(|kind| source.kind.ends_with(kind))
    };
    let references = || spec::values(&user.object).flat_map(|it| fields.map(|field| it.get(field))).flatten();
    !source.name.is_empty()
        && user.text.contains(&source.name)
        && ((&user.kind, &user.name) == (&source.kind, &source.name)
            || references().flat_map(spec::values).any(is_meant))
}

/// Flux replaces variables everywhere, in `userData` too.
fn takes_variable_from(user: &Source, source: &Source) -> bool {
    let can_set = source.form == Form::Flux || ["ConfigMap", "Secret"].contains(&source.kind.as_str());
    let is_set = |name: &String| ["\":", "="].iter().any(|sign| source.text.contains(&format!("\"{name}{sign}")));
    can_set && (user.is_karpenters() || user.form == Form::Release) && user.variables.iter().any(is_set)
}
