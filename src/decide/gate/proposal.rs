//! A new template: what it would store, and what that does to nodes.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Change, ChangedValue, Impact, PathImpact};
use crate::decide::gate::baseline::{Baseline, Source};
use crate::decide::record::mark::Mark;
use crate::decide::record::revision::Revision;
use crate::decide::record::{Keeping, Record};
use crate::decide::status::changed_values;
use crate::decide::{DryRuns, Problem, Question, Reach, Reason, Snapshot, Target, releases, validate};
use crate::karpenter::ami::Alias;
use crate::karpenter::{self, Prediction};
use crate::{spec, text};

/// A template that the server would store whole.
#[derive(Debug)]
pub struct Proposal {
    pub revision: Arc<Revision>,
    pub target: Target,
    /// From the baseline.
    pub prediction: Prediction,
    pub reach: Reach,
    values: Vec<ChangedValue>,
    /// The value for `approvedHash`.
    pub hash: String,
    /// It restores, byte for byte, the last good spec, while the change since is open or something fails.
    pub is_way_back: bool,
}

pub enum Stop {
    Ask(Box<Question>),
    Refuse(Problem),
}

pub fn propose(seen: &Snapshot, record: &Record, baseline: &Baseline, dry_runs: &DryRuns) -> Result<Proposal, Stop> {
    let spec = &seen.desired.spec;
    if spec.template.api_version != seen.api_version() {
        let message = format!(
            "spec.template.apiVersion is {}, but the cluster stores {}, whose fields and defaults differ. Rewrite the \
             template for that version; `nodeclass-keeper import` prints an existing class in it.",
            spec.template.api_version,
            seen.api_version()
        );
        return Err(Stop::Refuse(Problem::new(Reason::ApiVersionMismatch, message)));
    }
    validate(spec, seen.class().map(|class| &class.spec)).map_err(Stop::Refuse)?;

    let free_revert = baseline.rollout.free_revert(&baseline.verdict);
    let restored = match baseline.source {
        Source::InForce(keeping) => {
            reverted_to(keeping, seen).filter(|_| free_revert.is_some()).map(|it| it.restored_after(&keeping.in_force))
        }
        _ => None,
    };
    let is_restored = restored.is_some();
    let revision = restored.map_or_else(|| resolve(seen, record, baseline, dry_runs), Ok)?;
    let revision = Revision { stale_approval: stale_approval(seen), ..revision };
    let target = Target::new(seen.desired.name(), &revision, seen.class());
    let prediction = match &baseline.spec {
        Some(old) => predict(old, &target.spec, seen),
        None => creation(seen),
    };
    let resolved = record.preflight.as_ref().and_then(|preflight| preflight.resolved());
    let reach = Reach::exact(&prediction, &seen.usage, seen.class().zip(resolved));
    let way_back = free_revert.filter(|good| is_restored || good.fingerprint == revision.fingerprint);
    let reach = reach.without(|claim| way_back.is_some_and(|good| good.spares(claim, &prediction)));
    let values = baseline.spec.as_ref().map(|old| changed_values(old, &target.spec)).unwrap_or_default();
    let hash = hash_to_approve(seen, baseline, &prediction);
    Ok(Proposal { revision: revision.into(), target, prediction, reach, values, hash, is_way_back: way_back.is_some() })
}

/// The last good revision, if the template takes back the commits since. That revision is restored as it was stored: a dry run
/// would give today's additions, and any byte of difference would replace the nodes that a revert is to spare.
fn reverted_to<'a>(keeping: &'a Keeping, seen: &Snapshot) -> Option<&'a Revision> {
    let ignore = &seen.desired.spec.ignore;
    let (before, now) = (keeping.rollout.last_good.as_ref()?.revision.as_deref()?, &keeping.in_force);
    let taken_back: Vec<_> = before.ignore.iter().filter(|it| !now.ignore.contains(it)).collect();
    let is_as_before = before.template == *seen.template() && taken_back.iter().all(|it| ignore.contains(it));
    let was_a_change = before.template != now.template || !taken_back.is_empty();
    (is_as_before && was_a_change).then_some(before)
}

/// Whether the template is such a revert, and needs no gate.
pub fn is_free_revert(keeping: &Keeping, record: &Record, seen: &Snapshot) -> bool {
    reverted_to(keeping, seen).is_some()
        && keeping.rollout.free_revert(&keeping.judge(&record.evidence, seen.facts())).is_some()
}

/// The template, with what the server adds to it and the rollout tag that it needs.
fn resolve(seen: &Snapshot, record: &Record, baseline: &Baseline, dry_runs: &DryRuns) -> Result<Revision, Stop> {
    let spec = &seen.desired.spec;
    let with_additions = |revision: Revision| {
        let bare = Revision { additions: json!({}), ..revision };
        let target = Target::new(seen.desired.name(), &bare, seen.class());
        let verdict = dry_runs.verdict(target, seen.class()).map_err(Stop::Ask)?;
        Ok(Revision { additions: verdict.clone().map_err(Stop::Refuse)?, ..bare })
    };
    let declared = Revision {
        number: baseline.past.as_ref().map_or(0, |past| past.revision).saturating_add(1),
        template: seen.template().clone(),
        ignore: spec.ignore.clone(),
        tag: baseline.tag.clone(),
        ..Revision::default()
    };
    let theirs = baseline.spec.clone().unwrap_or_else(|| as_last_seen(&seen.template().spec, record));
    let mut revision = with_additions(declared.remembering(&theirs))?;
    if let Some(old) = &baseline.spec {
        revision.tag = baseline.tag.after(old, &revision.spec(seen.class()), seen.release(), spec.rollout.force_drift);
        if revision.tag.tag() != baseline.tag.tag() {
            revision = with_additions(revision)?;
        }
    }
    Ok(revision.sealed())
}

/// For a class that is missing: the template's spec, with the ignored values that the record remembers.
fn as_last_seen(template: &Value, record: &Record) -> Value {
    let mut spec = template.clone();
    if let Some(Keeping { in_force, .. }) = record.lifecycle.latest()
        && let Some(theirs) = &in_force.ignored
    {
        in_force.pointers().for_each(|pointer| pointer.copy(theirs, &mut spec));
    }
    spec
}

/// Pinning the release that runs alters no node. The class pre-flight confirms that.
fn predict(old: &Value, new: &Value, seen: &Snapshot) -> Prediction {
    let mut prediction = karpenter::predict(seen.release(), old, new);
    if Alias::of(old).is_some_and(Alias::is_latest) && releases::pins_what_runs(seen) {
        for effect in prediction.effects.iter_mut().filter(|effect| effect.path.ends_with("].alias")) {
            (effect.impact, effect.reason) = (Impact::None, "it pins the release that @latest stands for now".into());
        }
        prediction.effects.sort_by_key(|effect| std::cmp::Reverse(effect.impact));
    }
    prediction
}

/// NodeClaims name their class, so they become this one's the moment that it exists.
fn creation(seen: &Snapshot) -> Prediction {
    let reason = "NodeClaims use this name already, and the spec that they were launched from is not known";
    let effect = PathImpact { path: "spec".into(), impact: Impact::MayReplace, reason: reason.into() };
    Prediction { effects: seen.may_have_nodes().then_some(effect).into_iter().collect(), ..Prediction::default() }
}

/// The `approvedHash` of another template, which was left in Git while this one was approved by command or needed none.
fn stale_approval(seen: &Snapshot) -> Option<String> {
    let approved = seen.desired.spec.rollout.approved_hash.trim();
    (!approved.is_empty() && approved != seen.template_hash()).then(|| text::clip(approved, 32))
}

/// An approval stays in Git after its change has landed, so a hash must never stand for two changes. The template's
/// drift hash names the change that the template itself brings. A change with anything else to it has a hash of its
/// own: it undoes an edit made by hand, takes back an ignored path, moves to another API version, follows the
/// server's additions under the same template, creates a class under running nodes, or returns to a template whose
/// approval has been lying in Git since before the latest change.
fn hash_to_approve(seen: &Snapshot, baseline: &Baseline, prediction: &Prediction) -> String {
    let spec = &seen.desired.spec;
    let template = seen.template_hash();
    let revision = baseline.past.as_ref().map(|past| past.revision);
    let mut own = vec![json!(template), json!(spec.template.api_version), json!(spec.ignore), json!(revision)];
    let is_the_templates = match baseline.source {
        _ if prediction.impact() == Impact::None => true,
        Source::Foreign(class) if Mark::on(class).is_none() => true,
        Source::InForce(_) | Source::Resumed(_) => baseline.past.iter().all(|past| {
            past.template != template
                && past.stale_approval.as_ref() != Some(&template)
                && past.api_version == spec.template.api_version
                && past.ignore.iter().all(|pointer| spec.ignore.contains(pointer))
        }),
        // A class with a copied mark has come from a backup or another cluster, and so may the approval.
        Source::Foreign(_) | Source::Edited(_) | Source::Missing => {
            own.push(baseline.spec.clone().unwrap_or(Value::Null));
            false
        }
    };
    if is_the_templates { template } else { spec::digest(own.into()) }
}

impl Proposal {
    /// Whether the nodes are held before it is written.
    pub fn goes_in_waves(&self, seen: &Snapshot) -> bool {
        !seen.desired.spec.rollout.waves.is_empty() && self.reach.may_replace_nodes() && !self.is_way_back
    }

    /// None if the stored spec stays as it is, or is created with no node.
    pub fn change(&self) -> Option<Change> {
        self.reach.describe(&self.hash, &self.values)
    }
}
