//! A new template: what it would store, and what that does to nodes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::baseline::{Baseline, Source};
use super::{DryRuns, Question, State};
use crate::api::{Change, ChangedValue, Impact, PathImpact, Verb};
use crate::class::validate::validate;
use crate::class::{Keeping, Mark, Problem, Reason, Record, Revision, Snapshot, Target, changed_values, rollback};
use crate::karpenter::ami::Alias;
use crate::karpenter::{self, NodeClaim, Prediction, Reach, Stage};

use crate::time::later;
use crate::{releases, spec, text};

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
    /// It restores, byte for byte, the stable spec, while the change since is open or something fails.
    pub is_rollback: bool,
}

pub enum Stop {
    Ask(Box<Question>),
    Refuse(Problem),
}

pub fn propose(seen: &Snapshot, state: &State, baseline: &Baseline, dry_runs: &DryRuns) -> Result<Proposal, Stop> {
    let (spec, record) = (&seen.desired.spec, &state.record);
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

    let free_revert = baseline.stable.as_deref().filter(|stable| is_revert_free(stable, seen));
    let restored = match baseline.source {
        Source::Current(keeping) if free_revert.is_some() => {
            reverted_to(keeping, seen).map(|stable| stable.restored_after(&keeping.current))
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
    let resolved = state.preflight.as_ref().and_then(|preflight| preflight.resolved());
    let reach = Reach::exact(&prediction, &seen.usage, seen.class().zip(resolved));
    let back_to = free_revert
        .filter(|stable| is_restored || [&revision.digest(), &revision.fingerprint].iter().any(|it| it == stable));
    let (fleet, stable) = (seen.fleet(), back_to.and_then(|digest| seen.history.with_spec(digest)));
    let reach = reach.without(|claim| back_to.is_some() && fleet.is_spared_by(stable, claim));
    let values = baseline.spec.as_ref().map(|old| changed_values(old, &target.spec)).unwrap_or_default();
    let hash = hash_to_approve(seen, baseline, &prediction);
    Ok(Proposal { revision: revision.into(), target, prediction, reach, values, hash, is_rollback: back_to.is_some() })
}

/// The stable revision, if the template reverts the commits since. That revision is restored as it was stored: a dry run
/// would give today's additions, and any byte of difference would replace the nodes that a revert is to spare.
fn reverted_to(keeping: &Keeping, seen: &Snapshot) -> Option<Revision> {
    let (ignore, now) = (&seen.desired.spec.ignore, &keeping.current);
    let (_, before) = rollback::stable_spec(keeping.stable.as_deref()?, &seen.history)?;
    let no_longer_ignored: Vec<_> = before.ignore.iter().filter(|it| !now.ignore.contains(it)).collect();
    let is_as_before = before.template == *seen.template() && no_longer_ignored.iter().all(|it| ignore.contains(it));
    let was_a_change = before.template != now.template || !no_longer_ignored.is_empty();
    (is_as_before && was_a_change).then_some(before)
}

/// Whether a revert to the spec with this digest needs no gate: the change since is still rolling out, or fails.
fn is_revert_free(stable: &str, seen: &Snapshot) -> bool {
    let history = &seen.history;
    let latest = history.latest().filter(|latest| !latest.spec.cause.is_outside());
    let is_unfinished = latest.is_some_and(|it| it.status.rolled_out_at.is_none() || seen.assessment.is_failing());
    let is_in_doubt =
        history.with_spec(stable).is_some_and(|rollout| rollback::has_pin_in_doubt(rollout, seen.fleet()));
    (history.candidate().is_some() || is_unfinished) && !is_in_doubt && !has_run_its_course(seen)
}

/// Whether every node has run the current spec for longer than a last bake, and nothing fails. A rollout can come that far
/// without succeeding while its class has no resource.
fn has_run_its_course(seen: &Snapshot) -> bool {
    let fleet = seen.fleet();
    let is_seasoned = |claim: &NodeClaim| {
        claim.stage == Stage::Initialized
            && fleet.is_new(claim)
            && later(claim.created, fleet.facts.join_timeout) < seen.now
    };
    let is_through = seen.history.latest().is_some_and(|it| it.is_in_last_wave() && !it.is_halted());
    is_through
        && !seen.assessment.is_failing()
        && seen.usage.claims().next().is_some()
        && seen.usage.claims().all(is_seasoned)
}

/// Whether the template is such a revert, and needs no gate.
pub fn is_free_revert(keeping: &Keeping, seen: &Snapshot) -> bool {
    !keeping.current.is_for(seen)
        && keeping.stable.as_deref().is_some_and(|stable| is_revert_free(stable, seen))
        && reverted_to(keeping, seen).is_some()
}

/// Whether a person has run `promote --full` for the change at the gate.
pub fn is_promoted(seen: &Snapshot) -> bool {
    seen.history.pending().is_some_and(|pending| pending.has_action(Verb::PromoteFull))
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
    if let Some(Keeping { current, .. }) = record.lifecycle.latest()
        && let Some(theirs) = &current.ignored
    {
        current.pointers().for_each(|pointer| pointer.copy(theirs, &mut spec));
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
/// own: it undoes an edit made by hand, stops ignoring a path, moves to another API version, follows the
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
        Source::Current(_) | Source::Resumed(_) => baseline.past.iter().all(|past| {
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
        !seen.desired.spec.rollout.waves.is_empty() && self.reach.may_replace_nodes() && !is_promoted(seen)
    }

    /// None if the stored spec stays as it is, or is created with no node.
    pub fn change(&self) -> Option<Change> {
        self.reach.describe(&self.hash, &self.values)
    }
}
