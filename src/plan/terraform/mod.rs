//! A saved Terraform plan as a change: the manifests of its state are the base.
//!
//! `format` is what Terraform prints, `resource` finds the manifests in that, `incomplete` tells of
//! those with unknown values, `aws` finds the other resources that bear on nodes, and `sensitive` keeps its secrets.

mod aws;
mod format;
mod incomplete;
mod resource;
mod sensitive;

use std::collections::BTreeSet;

use serde_json::json;

pub use format::is_output;
pub use resource::UNKNOWN;
pub use sensitive::Sensitive;

use super::aws::AwsChange;
use super::change::Change;
use super::declared::{Declared, is_karpenters_crd, of_deleted_crd};
use super::entry::Entry;
use super::removal::{self, Pruning};
use super::report::NotJudged;
use super::sources::{self, KINDS, words};
use crate::Failure;
use crate::manifests::{File, GroupKind, Manifest, POOL};
use crate::text;
use format::{Plan, Resource};
use resource::{Deletion, Sides};

/// All that the plans say of Karpenter.
#[derive(Default)]
struct Found {
    before: Vec<Manifest>,
    after: Vec<Manifest>,
    /// Those of `after` that have a value which is not known yet.
    incomplete: Vec<Manifest>,
    deleted: BTreeSet<(String, String)>,
    aws: Vec<AwsChange>,
    not_judged: Vec<NotJudged>,
    needs_cluster: Vec<NotJudged>,
    sensitive: Sensitive,
    speaks_of_karpenter: bool,
}

pub fn change(plans: &[(File, String)]) -> Result<Change, Failure> {
    let mut found = Found::default();
    for (file, text) in plans {
        found.read(file, text).map_err(|why| format!("{file}: {why}"))?;
    }
    if !found.speaks_of_karpenter && found.not_judged.is_empty() && found.aws.is_empty() {
        return Err("nothing to do: the Terraform plan has nothing of Karpenter's. Is it the right one?".into());
    }
    let sensitive = std::mem::take(&mut found.sensitive);
    match found.into_change() {
        Ok(change) => Ok(Change { sensitive, ..change }),
        Err(why) => Err(sensitive.message(&why)),
    }
}

impl Found {
    fn read(&mut self, file: &File, text: &str) -> Result<(), String> {
        let plan = Plan::read(text)?;
        let (mut all, deferred) = (Vec::new(), plan.deferred_changes.iter().map(|it| &it.resource_change));
        for resource in &plan.resource_changes {
            let sides = self.sides(resource, &plan).map_err(|why| format!("{}: {why}", resource.address))?;
            all.extend(sides.map(|sides| (resource, sides)));
        }
        for resource in deferred.clone().filter(|it| it.type_.ends_with("_manifest")) {
            self.list(resource, "Terraform has deferred it to a later plan");
        }
        let is_in_question = |it: &&Resource| aws::is_relevant(&it.type_) && !it.is_unchanged();
        for Resource { type_, address, change } in plan.resource_changes.iter().chain(deferred).filter(is_in_question) {
            let change = plan.parse(change).map_err(|why| format!("{address}: {why}"))?;
            let effects = aws::effects(type_, &change, plan.has_default_tags());
            self.aws.extend(effects.into_iter().map(|effect| AwsChange {
                type_: type_.clone(),
                address: address.clone(),
                effect,
            }));
        }
        let manifests: Vec<_> = all.iter().flat_map(|(_, it)| it.before.iter().chain(&it.after)).collect();
        let marked: Vec<_> = all.iter().flat_map(|(_, it)| it.sensitive.clone()).collect();
        self.sensitive.extend(Sensitive::of(
            &manifests,
            &marked,
            &plan.sensitive_variables()?,
            &plan.sensitive_state()?,
        )?);
        all.into_iter().for_each(|(resource, sides)| self.add(resource, sides, file));
        Ok(())
    }

    /// None for a resource that has no manifest which could be Karpenter's.
    fn sides(&mut self, resource: &Resource, plan: &Plan) -> Result<Option<Sides>, String> {
        let text = resource.change.get();
        let speaks = text.contains("karpenter.") || words::speaks_of_karpenter(text);
        let is_unknown = || ["yaml_body", "manifest"].iter().any(|it| words::assigned(text, it).any(|it| it == "true"));
        self.speaks_of_karpenter |= speaks;
        match resource.type_.as_str() {
            "kubernetes_manifest" if speaks || is_unknown() => {
                Ok(Some(resource::of_kubernetes(&plan.parse(resource.change)?)))
            }
            "kubectl_manifest" if speaks || words::assigned(text, "yaml_body_parsed").any(|it| it == "true") => {
                resource::of_kubectl(&plan.parse(resource.change)?, plan).map(Some)
            }
            _ => self.list_if_it_may_feed(resource, plan).map(|()| None),
        }
    }

    fn list_if_it_may_feed(&mut self, resource: &Resource, plan: &Plan) -> Result<(), String> {
        let text = resource.change.get();
        let cure = if resource.type_ == "helm_release"
            && [text, &resource.address].into_iter().any(words::speaks_of_karpenter)
        {
            "the output of `helm template`"
        } else if !words::is_schema(text) && (words::spells_manifest(text) || words::has_own_field(text)) {
            "the manifests that it applies"
        } else {
            return Ok(());
        };
        let change = plan.parse(resource.change)?;
        if !["no-op", "read", "forget"].iter().any(|action| resource::has_action(&change, action)) {
            self.list(resource, &format!("it changes, and may define or feed an object of Karpenter's. Plan {cure}"));
        }
        Ok(())
    }

    fn list(&mut self, resource: &Resource, reason: &str) {
        self.not_judged.push(NotJudged::new(&resource.type_, &resource.address, reason));
    }

    fn add(&mut self, resource: &Resource, sides: Sides, file: &File) {
        let manifest = |object| Manifest::new(format!("{file}: {}", resource.address), object);
        let before = sides.before.map(manifest);
        let after = match (sides.after.map(manifest), &before) {
            (Some(after), _) if ![after.kind(), &after.name].iter().any(|it| ["", UNKNOWN].contains(it)) => Some(after),
            (Some(_), Some(before)) => {
                let mut object = before.object.clone();
                json_patch::merge(&mut object, &json!({"spec": UNKNOWN}));
                Some(manifest(object))
            }
            (Some(_), None) => {
                return self.list(resource, "what it creates is not known until the apply, and may be Karpenter's");
            }
            (None, _) => None,
        };
        // create_before_destroy writes the object, and then deletes it.
        let deletes_last = sides.deletion == Some(Deletion::Last);
        let after = after.filter(|new| !(deletes_last && before.as_ref().is_some_and(|old| old.name == new.name)));
        if let Some(before) = before {
            if sides.deletion.is_some() {
                self.deleted.insert(identity(&before));
                self.not_judged
                    .extend((after.is_some() && is_karpenters_crd(&before)).then(|| of_deleted_crd(&before)));
            }
            if sides.has_strayed && kind_of(&before).is_some() {
                let reason =
                    "the apply undoes an edit in the cluster, and Terraform does not say which. Add --dry-run client";
                self.needs_cluster.push(NotJudged::new(before.kind(), &before.name, reason));
            }
            self.before.push(before);
        }
        match after {
            Some(it) if kind_of(&it).is_some() && incomplete::has_unknown(&it.object) => self.incomplete.push(it),
            other => self.after.extend(other),
        }
    }

    fn not_checked(&self) -> Vec<String> {
        let known: BTreeSet<_> = self.before.iter().map(identity).collect();
        let is_new = |it: &&Manifest| kind_of(it).is_some() && !known.contains(&identity(it));
        let created = text::list(self.after.iter().chain(&self.incomplete).filter(is_new).map(|it| &it.name));
        let incomplete = text::list(self.incomplete.iter().map(|it| &it.name));
        let gaps = [
            (incomplete, "is valid, safe or blocked at the gate: some values are not known until the apply"),
            (created, "exists outside the state and would be overwritten, unless --dry-run is given"),
        ];
        gaps.into_iter()
            .filter(|(names, _)| !names.is_empty())
            .map(|(names, gap)| format!("whether {names} {gap}"))
            .collect()
    }

    /// Without a cluster, the state has all the classes that are known. If it has none, they are kept some other way.
    fn doubt_aws_changes(&mut self) {
        let is_class = |manifest: &Manifest| kind_of(manifest).is_some_and(|kind| kind != POOL);
        if self.before.iter().chain(&self.after).chain(&self.incomplete).any(is_class) {
            return;
        }
        let reason = "it may drift the nodes of a class, and the plan has no class. Add --dry-run client";
        let resources: BTreeSet<_> = self.aws.iter().map(|it| (&it.address, &it.type_)).collect();
        self.needs_cluster.extend(resources.into_iter().map(|(address, type_)| NotJudged::new(type_, address, reason)));
    }

    fn into_change(mut self) -> Result<Change, Failure> {
        self.doubt_aws_changes();
        let not_checked = self.not_checked();
        let remaining: BTreeSet<_> = self.after.iter().chain(&self.incomplete).map(identity).collect();
        let mut settled: Vec<_> = self.incomplete.iter().filter_map(|it| incomplete::entry(it, &self.before)).collect();
        let base = Declared::new(sources::of_rendered(self.before)?);
        let mut declared = Declared::new(sources::of_rendered(self.after)?).without_mistakes()?;
        declared.list_only_changes_since(&base);
        declared.not_judged.extend(self.not_judged);
        declared.needs_cluster = self.needs_cluster;
        declared.aws = self.aws;
        declared.recreated = self.deleted.intersection(&remaining).cloned().collect();

        let is_gone = |entry: &Entry| {
            let identity = (entry.kind.to_owned(), entry.name.clone());
            self.deleted.contains(&identity) && !remaining.contains(&identity)
        };
        settled.extend(removal::entries(&base, &declared, Pruning::Certain).into_iter().filter(is_gone));
        Ok(Change { declared, base: Some(base), settled, not_checked, sensitive: <_>::default() })
    }
}

fn identity(manifest: &Manifest) -> (String, String) {
    (manifest.kind().into(), manifest.name.clone())
}

fn kind_of(manifest: &Manifest) -> Option<GroupKind> {
    KINDS.into_iter().find(|(group, kind)| manifest.kind() == *kind && manifest.api_version().starts_with(group))
}
