//! Which sources may define or feed one of Karpenter's objects.

use std::collections::BTreeSet;

use super::index::{Id, Index};
use super::links::{Links, Tie};
use super::source::{Form, Source};
use super::{kustomization, words};

/// From what defines an object, it goes up to all that draws on that, and then down to all that those read. Going up
/// again would take in every app that shares a file of settings. Last come the settings that nothing else accounts for.
pub fn find(all: &[Source], links: &Links, by_path: &Index) -> BTreeSet<Id> {
    let sources = || all.iter().enumerate();
    let mut involved = sources().filter(|(id, it)| is_a_start(*id, it, links, by_path)).map(|(id, _)| id).collect();
    spread(&mut involved, |id| links.users(id).map(|(user, _)| user).collect());

    let variables = |forms: &[Form]| -> BTreeSet<_> {
        let users = involved.iter().filter_map(|id| all.get(*id)).filter(|it| forms.contains(&it.form));
        users.flat_map(|it| words::variables(&it.text)).collect()
    };
    // Flux replaces variables in userData too, but most of those are the shell's.
    let (open, in_scripts) = (variables(&[Form::Unrendered, Form::Release]), variables(&[Form::Judged, Form::Patch]));
    let sets = |it: &Source| it.sets_any(&open) || (it.text.contains("flux") && it.sets_any(&in_scripts));
    involved.extend(sources().filter(|(_, it)| sets(it)).map(|(id, _)| id));
    spread(&mut involved, |id| links.uses(id).filter(|(_, tie)| *tie == Tie::Reads).map(|(id, _)| id).collect());

    let has_template = involved.iter().filter_map(|id| all.get(*id)).any(Source::is_template);
    let may_feed = |it: &Source| it.form == Form::Values || (has_template && it.holds_settings());
    let is_owned = |id, source: &Source| {
        let readers = links.users(id).filter(|(_, tie)| *tie == Tie::Reads).filter_map(|(user, _)| all.get(user));
        // Argo CD's paths are not from an Application's own folder.
        readers
            .filter(|user| !user.holds_settings() && !user.kind.starts_with("Application"))
            .any(|user| source.path.starts_with(user.folder()))
    };
    involved.extend(sources().filter(|(id, it)| may_feed(it) && !is_owned(*id, it)).map(|(id, _)| id));
    involved
}

fn is_a_start(id: Id, source: &Source, links: &Links, by_path: &Index) -> bool {
    let is_named_so = || words::speaks_of_karpenter(&source.title().1);
    let speaks = || is_named_so() || words::speaks_of_karpenter(&source.text);
    source.defines()
        || words::is_karpenters_crd(&source.kind, &source.name)
        || match source.form {
            Form::Release | Form::Chart | Form::Terraform => speaks(),
            // What these do to files that are not at hand cannot be told.
            Form::Kustomization => speaks() || kustomization::reaches_outside(source, by_path),
            Form::Flux => {
                speaks()
                    || (source.text.contains("\"postBuild\"") && links.uses(id).all(|(_, tie)| tie != Tie::Applies))
            }
            _ => source.holds_settings() && !source.has_extension(&["json", "sh"]) && is_named_so(),
        }
}

fn spread(involved: &mut BTreeSet<Id>, next: impl Fn(Id) -> Vec<Id>) {
    let mut rest = Vec::from_iter(involved.iter().copied());
    while let Some(id) = rest.pop() {
        rest.extend(next(id).into_iter().filter(|id| involved.insert(*id)));
    }
}
