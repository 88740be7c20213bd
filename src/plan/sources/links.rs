//! Which sources draw on which.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::Path;

use serde_json::Value;

use super::index::{Id, Index};
use super::source::{Form, Source, tidy};
use super::{kustomization, words};
use crate::spec;

#[derive(Clone, Copy, PartialEq)]
pub enum Tie {
    /// The user sends it to the cluster, with other things that it has no bearing on.
    Applies,
    /// The user takes values from it.
    Reads,
}

/// For each source, those that it draws on and those that draw on it.
#[derive(Default)]
pub struct Links {
    uses: Vec<Vec<(Id, Tie)>>,
    users: Vec<Vec<(Id, Tie)>>,
}

impl Links {
    pub fn of(all: &[Source], by_path: &Index, by_name: &Index) -> Self {
        let finder = Finder::new(all, by_path, by_name);
        let uses: Vec<_> = all.iter().map(|user| finder.used_by(user)).collect();
        let mut users = vec![Vec::new(); all.len()];
        for (user, used) in uses.iter().enumerate() {
            used.iter().for_each(|(id, tie)| users.get_mut(*id).into_iter().for_each(|it| it.push((user, *tie))));
        }
        Self { uses, users }
    }

    pub fn uses(&self, id: Id) -> impl Iterator<Item = (Id, Tie)> {
        self.uses.get(id).into_iter().flatten().copied()
    }

    pub fn users(&self, id: Id) -> impl Iterator<Item = (Id, Tie)> {
        self.users.get(id).into_iter().flatten().copied()
    }
}

struct Finder<'a> {
    all: &'a [Source],
    by_path: &'a Index,
    by_name: &'a Index,
    by_folder: Index,
    /// By their last part.
    folders: HashMap<&'a OsStr, BTreeSet<&'a Path>>,
}

impl<'a> Finder<'a> {
    fn new(all: &'a [Source], by_path: &'a Index, by_name: &'a Index) -> Self {
        let mut folders = HashMap::<_, BTreeSet<_>>::new();
        for folder in all.iter().flat_map(|source| source.folder().ancestors()) {
            folders.entry(folder.file_name().unwrap_or_default()).or_default().insert(folder);
        }
        Self { all, by_path, by_name, by_folder: Index::by(Source::folder, all), folders }
    }

    fn used_by(&self, user: &Source) -> Vec<(Id, Tie)> {
        let tied = |ids: Vec<Id>, tie| ids.into_iter().map(move |id| (id, tie));
        let own_folder = || self.by_path.under(user.folder());
        match user.form {
            Form::Kustomization => {
                let outside = kustomization::entries(user).filter(|entry| entry.contains(".."));
                let outside = outside.flat_map(|entry| self.by_path.under(&user.resolve(entry)));
                let patches = kustomization::patch_files(user).into_iter().flat_map(|it| self.by_path.under(&it));
                tied(own_folder().into_iter().chain(outside).collect(), Tie::Applies)
                    .chain(self.drawn_on(patches))
                    .collect()
            }
            Form::Chart => self.drawn_on(own_folder()).chain(self.named(user)).collect(),
            Form::Terraform => tied(self.same_module(user), Tie::Reads).chain(self.named(user)).collect(),
            Form::Generator => self.named(user),
            Form::Flux | Form::Release => {
                // A helmfile's documents are one.
                let own_file = self.by_path.at(&user.path).filter(|_| user.kind.is_empty()).collect();
                let applied = tied(self.installed(user), Tie::Applies).chain(tied(own_file, Tie::Reads));
                applied.chain(tied(self.referred_to(user), Tie::Reads)).chain(self.named(user)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn with_sources(&self, ids: impl IntoIterator<Item = Id>) -> impl Iterator<Item = (Id, &'a Source)> {
        ids.into_iter().filter_map(|id| Some((id, self.all.get(id)?)))
    }

    /// What has no kind is read, and the rest is applied.
    fn drawn_on(&self, ids: impl IntoIterator<Item = Id>) -> impl Iterator<Item = (Id, Tie)> {
        self.with_sources(ids).filter_map(|(id, source)| match source.form {
            Form::Aside => None,
            Form::Values | Form::Data | Form::Terraform => Some((id, Tie::Reads)),
            _ => Some((id, Tie::Applies)),
        })
    }

    /// The files and folders whose paths, from its own folder, stand anywhere in it.
    fn named(&self, user: &Source) -> Vec<(Id, Tie)> {
        let mut found = Vec::new();
        for path in words::paths(&user.text).into_iter().map(|path| user.resolve(path)) {
            let aside = self.with_sources(self.by_path.at(&path)).filter(|(_, it)| it.form == Form::Aside);
            found.extend(aside.map(|(id, _)| (id, Tie::Reads)).chain(self.drawn_on(self.by_path.under(&path))));
        }
        found
    }

    /// Terraform joins the files of a folder, and Terragrunt adds those of the folders above.
    fn same_module(&self, user: &Source) -> Vec<Id> {
        let depth = if user.text.contains("find_in_parent_folders") { usize::MAX } else { 1 };
        let near = user.folder().ancestors().take(depth).flat_map(|folder| self.by_folder.at(folder));
        self.with_sources(near).filter(|(_, it)| it.form == Form::Terraform).map(|(id, _)| id).collect()
    }

    /// What lies in the folders that Flux or Argo CD is pointed at. Their paths are from the top of the repository.
    fn installed(&self, user: &Source) -> Vec<Id> {
        let spec = user.object.pointer("/spec/template/spec").or(user.object.get("spec")).unwrap_or(&Value::Null);
        let sources = spec::items(spec, "/sources").iter().chain(spec.get("source")).chain([spec]);
        let paths =
            sources.flat_map(|it| it.get("path")).chain(spec.pointer("/chart/spec/chart")).filter_map(Value::as_str);
        let under = |path: &str| {
            let path = tidy(Path::new(words::up_to_wildcard(path)));
            let Some(last) = path.file_name() else { return (0..self.all.len()).collect() };
            let folders = self.folders.get(last).into_iter().flatten().filter(|folder| folder.ends_with(&path));
            folders.flat_map(|folder| self.by_path.under(folder)).collect::<Vec<_>>()
        };
        paths.flat_map(under).collect()
    }

    /// By Flux's references, or as a patch and the object that it is for. A SealedSecret stands for its Secret.
    fn referred_to(&self, user: &Source) -> Vec<Id> {
        let fields = ["valuesFrom", "substituteFrom", "sourceRef", "chartRef"];
        let references = spec::values(&user.object).flat_map(|it| fields.map(|field| it.get(field))).flatten();
        let references =
            references.flat_map(spec::values).filter_map(|it| it.get("kind")?.as_str().zip(it.get("name")?.as_str()));
        let find = |(kind, name): (&'_ str, &'_ str)| {
            let named = self.with_sources(self.by_name.at(Path::new(name))).filter(|(_, it)| it.kind.ends_with(kind));
            named.map(|(id, _)| id).collect::<Vec<_>>()
        };
        references.chain([(&*user.kind, &*user.name)]).filter(|(_, name)| !name.is_empty()).flat_map(find).collect()
    }
}
