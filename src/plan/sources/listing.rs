//! The sources that a plan lists as not judged, and what it says of each.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use super::index::{Id, Index};
use super::links::{Links, Tie};
use super::source::{Form, Source};
use super::{involved, kustomization};
use crate::manifests::GroupKind;
use crate::plan::report::NotJudged;

#[derive(Default)]
pub struct Sources {
    all: Vec<Source>,
    links: Links,
    involved: BTreeSet<Id>,
    /// The Kustomizations that make Karpenter's objects other than their manifests have them.
    overlays: BTreeSet<Id>,
    by_location: Index,
    by_name: Index,
    /// Those of files that were given by themselves.
    unplaced: Vec<Id>,
}

impl Sources {
    pub fn of(all: Vec<Source>) -> Self {
        let (by_path, by_name) = (Index::by(|it| &it.path, &all), Index::by(|it| Path::new(&it.name), &all));
        let links = Links::of(&all, &by_path, &by_name);
        let is_overlay = |source| kustomization::patches_ours(source, &all, &by_path);
        let overlays = all.iter().enumerate().filter(|(_, it)| is_overlay(it)).map(|(id, _)| id).collect();
        let by_location = Index::by(Source::location, &all);
        let unplaced = all.iter().enumerate().filter(|(_, it)| it.place.is_none()).map(|(id, _)| id).collect();
        Self { involved: involved::find(&all, &links, &by_path), overlays, links, by_location, by_name, unplaced, all }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_involved(&self) -> bool {
        !self.involved.is_empty()
    }

    /// Whether there is a manifest of this object that needs rendering.
    pub fn has_unrendered(&self, (_, kind): GroupKind, name: &str) -> bool {
        self.named(kind, name).any(|it| it.form == Form::Unrendered)
    }

    /// With nothing to tell what has changed: all that defines or patches an object, and is not judged.
    pub fn not_judged(&self) -> Vec<NotJudged> {
        let definitions = self.unjudged().filter(|(id, it)| it.defines() && !self.overlays.contains(id));
        self.overlays("").chain(definitions.map(|(id, it)| self.listed((id, it), it.why_not_judged(), ""))).collect()
    }

    /// All that is involved, is not judged, and is not as it is in `base`.
    pub fn not_judged_since(&self, base: &Self) -> Vec<NotJudged> {
        const BOTH: &str = ", against that of the base";
        let (mut candidates, mut gone): (BTreeSet<_>, _) = (self.unjudged().map(|(id, _)| id).collect(), Vec::new());
        // What was involved until now counts too.
        for (id, source) in base.unjudged() {
            let twins: Vec<_> = self.twins(source).filter(|(_, it)| it.form != Form::Judged).map(|it| it.0).collect();
            if twins.is_empty() && base.differs(source, self) {
                let change = if self.twins(source).next().is_some() { "has changed" } else { "is gone" };
                let why = format!("it {change}, and in the base {}", source.why_not_judged());
                gone.push(base.listed((id, source), &why, BOTH));
            }
            candidates.extend(twins);
        }
        let changed = self.with_sources(&candidates - &self.overlays).filter(|(_, it)| self.differs(it, base));
        let changed = changed.map(|(id, source)| {
            let has_same_words = |old: &Source| old.text.split_whitespace().eq(source.text.split_whitespace());
            let change = match base.twins(source).next() {
                Some((_, old)) if old.text != source.text && has_same_words(old) => {
                    "has changed only in spaces or line endings, which count in userData"
                }
                Some(_) => "has changed",
                None => "is new",
            };
            self.listed((id, source), &format!("it {change}, and {}", source.why_not_judged()), BOTH)
        });
        let moved = self.with_sources(self.involved.iter().copied()).filter_map(|it| self.moved(it, base));
        self.overlays(BOTH).chain(changed).chain(gone).chain(moved).collect()
    }

    fn with_sources(&self, ids: impl IntoIterator<Item = Id>) -> impl Iterator<Item = (Id, &Source)> {
        ids.into_iter().filter_map(|id| Some((id, self.all.get(id)?)))
    }

    fn unjudged(&self) -> impl Iterator<Item = (Id, &Source)> {
        self.with_sources(&self.involved | &self.overlays)
            .filter(|(_, it)| it.form != Form::Judged && !it.is_karpenters_crd())
    }

    pub fn named(&self, kind: &str, name: &str) -> impl Iterator<Item = &Source> {
        self.with_sources(self.by_name.at(Path::new(name))).map(|(_, it)| it).filter(move |it| it.kind == kind)
    }

    /// Each with whether it is involved.
    pub fn under(&self, location: &Path) -> impl Iterator<Item = (&Source, bool)> {
        self.with_sources(self.by_location.under(location)).map(|(id, it)| (it, self.involved.contains(&id)))
    }

    /// Those that are `source`, at whichever commit. There are several if several paths have a file in its place.
    pub fn twins(&self, source: &Source) -> impl Iterator<Item = (Id, &Source)> {
        let ids: Vec<_> = match source.name.is_empty() && source.place.is_some() {
            true => self.by_location.at(source.location()).chain(self.unplaced.iter().copied()).collect(),
            false => self.by_name.at(Path::new(&source.name)).collect(),
        };
        self.with_sources(ids).filter(|(_, it)| it.is_same_as(source))
    }

    fn differs(&self, source: &Source, other: &Self) -> bool {
        let copies = |side: &Self| side.twins(source).filter(|(_, it)| it.content() == source.content()).count();
        match source.form {
            Form::Kustomization => kustomization::differs(source, self, other),
            _ => copies(self) != copies(other),
        }
    }

    /// A tool applies a folder. Where a Kustomization says what, that is compared instead.
    fn moved(&self, (id, source): (Id, &Source), base: &Self) -> Option<NotJudged> {
        let folder = |it: &Source| {
            Some(it.place.as_ref().filter(|_| it.form == Form::Judged || it.is_karpenters_crd())?.parent()?.to_owned())
        };
        let (new, old) = (folder(source)?, base.named(&source.kind, &source.name).find_map(folder)?);
        let mut users = self.with_sources(self.links.users(id).map(|(user, _)| user));
        let Source { kind, name, origin, .. } = source;
        let reason = format!("it has moved to another folder ({origin}). Plan just the folder that your tool applies");
        (old != new && users.all(|(_, user)| user.form != Form::Kustomization))
            .then(|| NotJudged::new(kind, name, &reason))
    }

    fn overlays(&self, tail: &str) -> impl Iterator<Item = NotJudged> {
        self.with_sources(self.overlays.iter().copied())
            .map(move |it| self.listed(it, "its patches are not applied", tail))
    }

    fn listed(&self, (id, source): (Id, &Source), why: &str, tail: &str) -> NotJudged {
        let output = match self.command(id).or_else(|| source.likely_command()) {
            Some(command) => format!("the output of {command}"),
            None => "the rendered manifests".into(),
        };
        let (kind, name) = source.title();
        NotJudged::new(kind, &name, &format!("{why} ({}). Plan {output}{tail}", source.origin))
    }

    /// That of the source itself, or of the nearest involved one that draws on it.
    fn command(&self, id: Id) -> Option<String> {
        let (mut rest, mut seen) = (VecDeque::from([id]), BTreeSet::new());
        while let Some((id, source)) = self.with_sources(rest.pop_front()).next() {
            if let Some(command) = source.command() {
                return Some(command);
            }
            // kustomize passes all but a patch on as it is.
            let renders = |user: Id, tie| {
                tie == Tie::Reads
                    || source.form == Form::Patch
                    || self.all.get(user).is_some_and(|it| it.form != Form::Kustomization)
            };
            let users = self.links.users(id).filter(|(user, tie)| self.involved.contains(user) && renders(*user, *tie));
            rest.extend(users.map(|(user, _)| user).filter(|user| seen.insert(*user)));
        }
        None
    }
}
