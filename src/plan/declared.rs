//! What a set of files declares, and which of it cannot be judged.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::aws::AwsChange;
use super::crds::Crds;
use super::object::{Object, version_of};
use super::report::NotJudged;
use super::settings;
use super::sources::{Files, KINDS, Sources, words};
use crate::Failure;
use crate::api::{Adoption, DesiredNodeClass};
use crate::manifests::{self, CLASS, DESIRED, GroupKind, Input, Manifest, POOL};

#[derive(Default)]
pub struct Declared {
    pub desired: BTreeMap<String, DesiredNodeClass>,
    pub classes: BTreeMap<String, Object>,
    pub pools: BTreeMap<String, Object>,
    pub not_judged: Vec<NotJudged>,
    /// What is not judged either, unless a cluster is asked.
    pub needs_cluster: Vec<NotJudged>,
    /// The kind and name of each object that the apply deletes, and then creates again.
    pub recreated: BTreeSet<(String, String)>,
    /// What the apply changes in AWS that a class could notice.
    pub aws: Vec<AwsChange>,
    /// The kind and name of each manifest that cannot be read, and why.
    mistakes: Vec<(GroupKind, String, Failure)>,
    input: Input,
    sources: Sources,
}

impl Declared {
    pub fn new(Files { input, sources, .. }: Files) -> Self {
        let mut all = Self::default();
        for (Manifest { name, .. }, desired) in manifests::desired_classes(&input) {
            match desired {
                Ok(desired) => drop(all.desired.insert(name.clone(), desired)),
                Err(why) => all.mistakes.push((DESIRED, name.clone(), why)),
            }
        }
        for (kind, objects) in [(CLASS, &mut all.classes), (POOL, &mut all.pools)] {
            for manifest in input.of(kind) {
                let read =
                    |()| Object::deserialize(&manifest.object).map_err(|why| format!("{}: {why}", manifest.origin));
                match manifest.check_envelope().and_then(read) {
                    // Those of an exported object say nothing about the cluster as it is now.
                    Ok(object) => drop(objects.insert(
                        object.name.clone(),
                        Object { owners: <_>::default(), in_use: <_>::default(), ..object },
                    )),
                    Err(why) => all.mistakes.push((kind, manifest.name.clone(), why)),
                }
            }
        }
        (all.input, all.sources) = (input, sources);
        all.not_judged = all.other_kinds().map(of_other_kind).chain(all.sources.not_judged()).collect();
        all
    }

    pub fn without_mistakes(self) -> Result<Self, Failure> {
        let mistakes: Vec<_> = self.mistakes.iter().map(|(.., why)| why.as_str()).collect();
        if mistakes.is_empty() { Ok(self) } else { Err(mistakes.join("\n")) }
    }

    /// Whether nothing in the files has to do with Karpenter's objects.
    pub fn is_blank(&self) -> bool {
        self.not_judged.is_empty() && !self.sources.has_involved()
    }

    pub fn require_any(&self) -> Result<(), Failure> {
        match self.input.is_empty() && self.not_judged.is_empty() {
            true => Err(self.input.nothing_to_do("DesiredNodeClass, EC2NodeClass or NodePool")),
            false => Ok(()),
        }
    }

    /// Karpenter's other kinds, those of its other providers, and the NodeClass of EKS Auto Mode.
    fn other_kinds(&self) -> impl Iterator<Item = &Manifest> {
        self.input.others.iter().filter(|other| {
            let group = other.api_version().to_lowercase();
            group.contains("karpenter") || group.starts_with(DESIRED.0) || other.kind().ends_with("NodeClass")
        })
    }

    /// Whether the files have a manifest of this object, even one that is not judged.
    pub fn has(&self, kind: GroupKind, name: &str) -> bool {
        self.input.get(kind, name).is_some() || self.sources.has_unrendered(kind, name)
    }

    /// With only the fields that its manifest spells out.
    pub fn as_written(&self, kind: GroupKind, name: &str) -> Option<Object> {
        Object::deserialize(&self.input.get(kind, name)?.object).ok()
    }

    /// A manifest at any version but the stored one passes through Karpenter's conversion, which moves and drops fields.
    pub fn set_aside_other_versions(&mut self, crds: &Crds) {
        for ((_, kind), objects, stored) in
            [(CLASS, &mut self.classes, &crds.class), (POOL, &mut self.pools, &crds.pool)]
        {
            let Some(stored) = stored else { continue };
            for (name, object) in objects.extract_if(.., |_, object| object.version() != stored.version) {
                let (written, stored) = (object.version(), &stored.version);
                let reason =
                    format!("it is written for {written}, and is stored as {stored}. Rewrite it for that version");
                self.not_judged.push(NotJudged::new(kind, &name, &reason));
            }
        }
    }

    /// Of all that is not judged, only what differs from `base` matters.
    pub fn list_only_changes_since(&mut self, base: &Self) {
        let has = |all: &Self, wanted: &Manifest| all.other_kinds().any(|other| other.object == wanted.object);
        let is_named =
            |old: &Manifest| self.other_kinds().any(|new| (new.kind(), &new.name) == (old.kind(), &old.name));
        let changed =
            self.other_kinds().filter(|new| !has(base, new)).chain(base.other_kinds().filter(|old| !is_named(old)));
        self.not_judged = changed.map(of_other_kind).chain(self.sources.not_judged_since(&base.sources)).collect();
        let has_crd = |name: &str| self.input.others.iter().any(|it| is_karpenters_crd(it) && it.name == name);
        let dropped = base.input.others.iter().filter(|it| is_karpenters_crd(it) && !has_crd(&it.name));
        self.not_judged.extend(dropped.map(of_deleted_crd));
        for (kind, name, why) in &base.mistakes {
            if !self.has(*kind, name) {
                self.not_judged.push(NotJudged::new(kind.1, name, &unreadable(why)));
            }
        }
    }

    /// A wrong path after `--base`, or an export that failed, would make every edit look like a harmless creation.
    pub fn doubt_creations(&mut self) {
        let reason = "the base has no class or NodePool at all, so it may well exist. Check the paths after --base";
        let all = KINDS.into_iter().flat_map(|kind| self.input.of(kind));
        self.needs_cluster.extend(all.map(|manifest| NotJudged::new(manifest.kind(), &manifest.name, reason)));
    }

    /// Some changes depend on what no file holds.
    pub fn set_aside_what_base_cannot_tell(&mut self, base: &Self) {
        self.not_judged.append(&mut self.needs_cluster);
        for (kind, name, why) in &base.mistakes {
            if self.has(*kind, name) {
                self.set_aside(*kind, name, &unreadable(why));
            }
        }
        let versions = |all: &Self| {
            let plain = [(CLASS, &all.classes), (POOL, &all.pools)].into_iter();
            let plain =
                plain.flat_map(|(kind, objects)| objects.values().map(move |it| (kind, &it.name, it.version())));
            let desired =
                all.desired.iter().map(|(name, it)| (DESIRED, name, version_of(&it.spec.template.api_version)));
            plain
                .chain(desired)
                .map(|(kind, name, it)| ((kind, name.clone()), it.to_owned()))
                .collect::<BTreeMap<_, _>>()
        };
        let old_versions = versions(base);
        for (key, version) in versions(self) {
            if old_versions.get(&key).is_some_and(|old| *old != version) {
                self.set_aside(
                    key.0,
                    &key.1,
                    "it moves to another API version, and only a cluster can convert the old one",
                );
            }
        }
        for (name, new) in &self.desired {
            if new.spec.adoption == Adoption::Overwrite && !(base.has(CLASS, name) || base.has(DESIRED, name)) {
                let reason = "it overwrites any class of its name, and only the cluster shows whether there is one";
                self.not_judged.push(NotJudged::new(DESIRED.1, name, reason));
            }
            let Some(old) = base.desired.get(name).filter(|_| !new.is_paused()) else { continue };
            let takes_back = old.spec.ignore.iter().any(|pointer| !new.spec.ignore.contains(pointer));
            if takes_back || (old.is_paused() && !base.classes.contains_key(name)) {
                let reason = "it starts to enforce fields that were left to others, whose values only the cluster has";
                self.not_judged.push(NotJudged::new(DESIRED.1, name, reason));
            } else if settings::may_unblock(old, new) {
                let reason = "it may let through a template that is blocked at the gate, and only the cluster shows what that replaces";
                self.not_judged.push(NotJudged::new(DESIRED.1, name, reason));
            }
        }
    }

    fn set_aside(&mut self, kind: GroupKind, name: &str, reason: &str) {
        match kind {
            DESIRED => drop(self.desired.remove(name)),
            CLASS => drop(self.classes.remove(name)),
            _ => drop(self.pools.remove(name)),
        }
        self.not_judged.push(NotJudged::new(kind.1, name, reason));
    }
}

fn of_other_kind(manifest: &Manifest) -> NotJudged {
    let reason = format!("only DesiredNodeClasses, EC2NodeClasses and NodePools are judged ({})", manifest.origin);
    NotJudged::new(manifest.kind(), &manifest.name, &reason)
}

pub fn is_karpenters_crd(manifest: &Manifest) -> bool {
    words::is_karpenters_crd(manifest.kind(), &manifest.name)
}

pub fn of_deleted_crd(crd: &Manifest) -> NotJudged {
    let reason = format!("deleting it deletes every object of its kind, and their nodes ({})", crd.origin);
    NotJudged::new(crd.kind(), &crd.name, &reason)
}

fn unreadable(why: &str) -> String {
    format!("its manifest in the base cannot be read: {}", why.lines().next().unwrap_or_default())
}
