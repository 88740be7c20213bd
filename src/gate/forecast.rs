//! What the operator would do, for the commands. It is the operator's own review, and nothing of it is carried out.

use serde_json::Value;

use super::baseline::Source;
use super::{Context, DryRuns, Question, Review, State, accept, warnings};
use crate::api::{Approval, DesiredNodeClass, Impact, Mode, PreflightCheck, Warning};
use crate::class::{Mark, Problem, Purpose, Snapshot, Target, fingerprint, lifecycle, mark};
use crate::karpenter::{self, Class, Reach};
use crate::{preflight, spec};

#[derive(Debug, Default)]
pub struct Forecast {
    /// None if the template is applied already, or cannot be stored.
    pub purpose: Option<Purpose>,
    /// What the class would be. None if the template cannot be stored.
    pub target: Option<Target>,
    /// Why the operator would not go ahead. In mode Observe, all else here is what Enforce would bring.
    pub hold: Option<Problem>,
    /// The value for `approvedHash`.
    pub hash: String,
    /// The change waits for that value, or has it.
    pub needs_approval: bool,
    /// What it would have to pass in the cluster first.
    pub preflight: PreflightCheck,
    /// Its nodes would be replaced in waves.
    pub goes_in_waves: bool,
    pub reach: Reach,
    pub warnings: Vec<Warning>,
}

/// For a manifest, `seen.desired` has its spec, and the uid and status of the installed resource if there is one.
pub fn forecast(seen: &Snapshot, dry_runs: &DryRuns) -> Result<Forecast, Box<Question>> {
    let mut seen = seen.clone();
    let mut state = State::caught_up(&mut seen);
    state.record = lifecycle::resumed(&state.record, &seen);
    let (seen, spec, record) = (&seen, &seen.desired.spec, &state.record);
    let hash = seen.template_hash();
    let context = Context { state: &state, dry_runs, upgrading_since: None, is_forecast: true };
    // Karpenter calls the nodes from before a hand edit drifted, and undoing the edit makes them current again.
    let undoing = |reach: Reach| reach.without(|claim| claim.drift_from_class(seen.class()).is_some());
    let mut forecast = match super::review(seen, context)? {
        Review::Refused(problem) => return Ok(Forecast { hold: Some(problem), hash, ..Forecast::default() }),
        Review::Current => {
            let current = lifecycle::current(record, seen);
            let target = current.map(|keeping| Target::new(seen.desired.name(), &keeping.current, seen.class()));
            let reach = Reach::new(&Default::default(), &seen.usage);
            Forecast { target, hash, reach, ..Forecast::default() }
        }
        Review::Judged { baseline, proposal, block } => {
            let is_gated = !proposal.is_rollback && proposal.reach.impact() != Impact::None;
            // Nothing is blocked for these, so the pull request is the last moment at which to hear of them.
            let applying = accept::accept(&state, &baseline, &proposal, seen);
            let warnings =
                [warnings::rollback_after(&applying, seen), warnings::failed_before(&proposal.change(), seen)];
            let target = proposal.target.clone().replacing(baseline.past.as_ref());
            let is_undo = matches!(baseline.source, Source::Edited(_))
                && baseline.past.as_ref().is_some_and(|past| past.template == hash);
            Forecast {
                purpose: Some(accept::purpose(&baseline, &proposal)),
                target: Some(target),
                hold: block.map(|block| block.problem),
                needs_approval: is_gated
                    && spec.rollout.approval == Approval::Manual
                    && proposal.reach.may_replace_nodes(),
                preflight: if is_gated { preflight::check_for(seen) } else { PreflightCheck::None },
                goes_in_waves: proposal.goes_in_waves(seen),
                hash: proposal.hash,
                reach: if is_undo { undoing(proposal.reach) } else { proposal.reach },
                warnings: warnings.into_iter().flatten().collect(),
            }
        }
    };
    if let Some(target) = &forecast.target {
        // Damage that is still there may have had nodes launched from it, and undoing it replaces those.
        let from_live = seen.class().map(|class| karpenter::predict(seen.release(), &class.spec, &target.spec));
        if let Some(prediction) = from_live.filter(|_| forecast.reach.effects.is_empty()) {
            forecast.reach = undoing(Reach::new(&prediction, &seen.usage));
        }
        if spec.mode == Mode::Observe {
            forecast.hold = Problem::diverged(&target.differences(seen.class()), seen.class.is_some());
        }
        forecast.warnings.extend(warnings::about_spec(seen, &target.spec));
    }
    Ok(forecast)
}

/// The class as the operator would leave it for `desired`, to compare with where there is no cluster. `stored` is the
/// template's spec with its defaults.
pub fn as_kept(desired: &DesiredNodeClass, stored: Value) -> Class {
    let (template, ignore) = (&desired.spec.template, &desired.spec.ignore);
    let mark = Mark {
        revision: 1,
        api_version: template.api_version.clone(),
        template: spec::drift_hash(&template.spec),
        fingerprint: fingerprint(&stored, ignore),
        ignore: ignore.clone(),
        labels: template.metadata.labels.keys().cloned().collect(),
        annotations: template.metadata.annotations.keys().cloned().collect(),
        ..Mark::default()
    };
    let mut class = Class::of(desired.name(), template.metadata.clone(), stored);
    class.metadata.annotations.insert(mark::ANNOTATION.into(), mark.encode());
    class
}
