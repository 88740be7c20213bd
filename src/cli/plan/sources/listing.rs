//! The sources that a plan lists as not judged, and what it says of each.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use super::index::{Id, Index};
use super::links::{Links, Tie};
use super::source::{Form, Source};
use super::{involved, kustomization};
use crate::cli::input::GroupKind;
use crate::cli::plan::report::NotJudged;

#[derive(Default)]
pub struct Sources {
    all: Vec<Source>,
    links: Links,
    involved: BTreeSet<Id>,
    /// The Kustomizations that make Karpenter's objects other than their manifests have them.
    overlays: BTreeSet<Id>,
    by_location: Index,
    by_name: Index,
}

impl Sources {
    pub fn of(all: Vec<Source>) -> Self {
        let (links, by_path) = (Links::of(&all), Index::by(|it| &it.path, &all));
        let is_overlay = |source| kustomization::patches_ours(source, &all, &by_path);
        let overlays = all.iter().enumerate().filter(|(_, it)| is_overlay(it)).map(|(id, _)| id).collect();
        let (by_location, by_name) = (Index::by(Source::location, &all), Index::by(|it| Path::new(&it.name), &all));
        Self { involved: involved::find(&all, &links), overlays, links, by_location, by_name, all }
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
        let definitions = self.changeable().filter(|(_, it)| it.form != Form::Judged && it.defines());
        self.overlays("").chain(definitions.map(|(id, it)| self.listed((id, it), it.why_not_judged(), ""))).collect()
    }

    /// All that is involved, is not judged, and is not as it is in `base`.
    pub fn not_judged_since(&self, base: &Self) -> Vec<NotJudged> {
        const BOTH: &str = ", against that of the base";
        let mut changed: BTreeSet<_> =
            self.changeable().filter(|(_, it)| self.differs(it, base)).map(|it| it.0).collect();
        let mut gone = Vec::new();
        for (id, source) in base.changeable().filter(|(_, it)| it.form != Form::Judged && base.differs(it, self)) {
            // It may have been involved only until now.
            let twins: Vec<_> = self.twins(source).map(|(id, _)| id).collect();
            let why = format!("it is gone, and {}", source.why_not_judged());
            gone.extend(twins.is_empty().then(|| base.listed((id, source), &why, BOTH)));
            changed.extend(
                twins
                    .into_iter()
                    .filter(|id| self.all.get(*id).is_some_and(|it| it.form == Form::Judged || self.differs(it, base))),
            );
        }
        let listed = |(id, source): (Id, &Source)| {
            let change = if base.twins(source).next().is_some() { "has changed" } else { "is new" };
            let why = match source.form {
                Form::Judged if base.named(&source.kind, &source.name).any(|it| it.form == Form::Judged) => {
                    let reason = format!(
                        "it has moved to another folder ({}), which your tool may not apply. Plan just the folder that it does",
                        source.origin
                    );
                    return NotJudged::new(&source.kind, &source.name, &reason);
                }
                Form::Judged => "it needed rendering until now".into(),
                _ => format!("it {change}, and {}", source.why_not_judged()),
            };
            self.listed((id, source), &why, BOTH)
        };
        let changed = self.with_sources(changed.difference(&self.overlays).copied()).map(listed);
        self.overlays(BOTH).chain(changed).chain(gone).collect()
    }

    fn with_sources(&self, ids: impl IntoIterator<Item = Id>) -> impl Iterator<Item = (Id, &Source)> {
        ids.into_iter().filter_map(|id| Some((id, self.all.get(id)?)))
    }

    fn changeable(&self) -> impl Iterator<Item = (Id, &Source)> {
        self.with_sources(self.involved.difference(&self.overlays).copied())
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
        let is_placed = source.name.is_empty() && source.place.is_some();
        let ids =
            if is_placed { self.by_location.at(source.location()) } else { self.by_name.at(Path::new(&source.name)) };
        self.with_sources(ids).filter(|(_, it)| it.is_same_as(source))
    }

    fn differs(&self, source: &Source, other: &Self) -> bool {
        let copies = |side: &Self| side.twins(source).filter(|(_, it)| it.content() == source.content()).count();
        match source.form {
            Form::Judged => self.has_moved(source, other),
            Form::Kustomization => kustomization::differs(source, self, other),
            _ => copies(self) != copies(other),
        }
    }

    /// A tool applies a folder. Where a Kustomization says what, that is compared instead.
    fn has_moved(&self, source: &Source, other: &Self) -> bool {
        let folder = |it: &Source| Some(it.place.as_ref()?.parent()?.to_owned());
        let is_elsewhere = |old: &Source| folder(old).zip(folder(source)).is_some_and(|(old, new)| old != new);
        let users = self.twins(source).flat_map(|(id, _)| self.links.users(id)).map(|(user, _)| user);
        other.named(&source.kind, &source.name).any(|it| it.form == Form::Judged && is_elsewhere(it))
            && !self.with_sources(users).any(|(_, user)| user.form == Form::Kustomization)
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
