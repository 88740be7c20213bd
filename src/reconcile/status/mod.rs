//! Status, worked out in one place from the stored state, the rollouts, the last look at the class, and the state of the cluster.

mod conditions;
mod history;
mod leftovers;
mod summary;
mod warnings;

use self::leftovers::Leftovers;
use crate::api::{Change, MAX_LISTED, OpenDifference, Reassertion, Status, Warning};
use crate::class::{Problem, Problems, Reason, Snapshot, Task, target};
use crate::gate::{State, UNKNOWN_MANAGER};
use crate::karpenter::Class;
use crate::ownership::Owners;
use crate::releases;
use crate::rollout::Wait;
use crate::spec::{self, Difference};

/// How the last look at a class ended.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub problems: Problems,
    /// The change that is blocked at the gate.
    pub pending: Option<Change>,
    pub differences: Vec<OpenDifference>,
    pub last_reassertion: Option<Reassertion>,
    /// Why the `DesiredNodeClass` cannot go yet.
    pub deletion_blocked: Option<String>,
    /// What keeps the nodes of a change that was undone from going.
    pub clear_up_blocked: Option<String>,
    /// Why no node can be held, although waves are asked for.
    pub waves_unavailable: Option<String>,
    /// Why the watch class of its AMI family cannot be created.
    pub watch_refusal: Option<String>,
}

impl Findings {
    pub fn note(&mut self, task: Task, problem: Option<Problem>) {
        self.problems.extend(problem.map(|problem| (task, problem)));
    }
}

/// `rollouts_problem` is why rollouts cannot be read or written, if they cannot.
pub fn status(seen: &Snapshot, state: &State, findings: &Findings, rollouts_problem: Option<&Problem>) -> Status {
    let (keeping, stored) = (state.record.lifecycle.landed(), seen.desired.status.as_ref());
    let preflight = state.preflight.as_ref().map(|preflight| preflight.status(seen));
    let pending = findings.pending.clone().map(|change| Change { preflight, ..change });
    let leftovers = keeping.and_then(|_| leftovers::of(findings, seen));
    let releases = state.releases.as_deref().and_then(|it| releases::status(it, &state.record, seen));

    let mut warnings = warnings::all(seen, keeping);
    warnings.extend(leftovers.as_ref().and_then(Leftovers::warning));
    warnings
        .extend(findings.waves_unavailable.as_ref().map(|why| Warning::new(Reason::WavesUnavailable.as_str(), why)));
    let needs_person = rollouts_problem.filter(|problem| problem.needs_person);
    warnings.extend(needs_person.map(|problem| Warning::new(problem.reason.as_str(), &problem.message)));
    if let Some((history, status)) = state.releases.as_deref().zip(releases.as_ref()) {
        warnings.extend(releases::warnings(history, status, findings.watch_refusal.as_deref(), seen));
    }

    // Where the rollouts cannot be read, their view stays as it was.
    let last_view = stored.filter(|_| seen.rollouts_error.is_some() && seen.history.latest().is_none());
    let applying = history::being_applied(&state.record.lifecycle);
    let latest_change =
        || applying.or(history::latest_change(&seen.history)).or_else(|| last_view?.change.as_ref()).cloned();
    let (settings, is_paused) = (&seen.desired.spec.rollout, seen.desired.is_paused());
    let waves = keeping.and_then(|_| Wait::wave_status(seen.fleet(), settings, &seen.assessment, is_paused));
    let status = Status {
        observed_generation: seen.desired.metadata.generation.unwrap_or_default(),
        conditions: conditions::all(seen, keeping, findings, leftovers.as_ref(), waves.as_ref()),
        held: findings.problems.get(&Task::Template).map(|problem| problem.reason.as_str().into()),
        drift_hash: keeping.map(|keeping| spec::drift_hash(&keeping.current.template.spec)),
        differences: findings.differences.clone(),
        last_reassertion: findings.last_reassertion.clone().or_else(|| stored?.last_reassertion.clone()),
        change: pending.or_else(latest_change),
        nodes: seen.assessment.nodes.clone(),
        rollout: waves,
        releases,
        history: last_view.map_or_else(|| history::changes(&seen.history), |view| view.history.clone()),
        warnings,
        ..Status::default()
    };
    state.stored_in(Status { summary: summary::of(&status, is_paused), ..status })
}

/// Whether `new` tells only that nodes have come and gone, or of a repair that an Event has told of. Nobody waits for that,
/// unlike for a failure.
pub fn is_routine(old: &Status, new: &Status) -> bool {
    let news = |status: &Status| {
        // What matters in the evidence and the summary shows in the conditions and the failures too.
        let mut rest = Status { summary: None, rollout_record: None, last_reassertion: None, ..status.clone() };
        rest.conditions.iter_mut().filter(|it| it.type_ == "RolledOut").for_each(|it| it.message.clear());
        rest.rollout.iter_mut().for_each(|it| it.held = 0);
        let failures = rest.nodes.take().map(|nodes| (nodes.failures, nodes.last_joined.is_some()));
        (rest, failures)
    };
    news(old) == news(new)
}

/// Who caused `difference`. Nothing records who removed a value.
pub fn author<'a>(difference: &Difference, owners: &'a Owners) -> Option<&'a str> {
    difference.have.as_ref().and_then(|_| owners.author(&difference.path))
}

pub fn open_differences(differences: &[Difference], class: Option<&Class>) -> Vec<OpenDifference> {
    let is_owned = differences.iter().any(|difference| difference.have.is_some());
    let owners = class.filter(|_| is_owned).map(Class::owners).unwrap_or_default();
    let open = |difference: &Difference| OpenDifference {
        path: difference.path.to_string(),
        cause: difference.cause(),
        manager: author(difference, &owners).unwrap_or(UNKNOWN_MANAGER).into(),
        live: difference.shown_have().map(spec::brief),
        desired: difference.shown_want().map(spec::brief),
    };
    differences.iter().filter(|difference| !target::is_own_annotation(difference)).take(MAX_LISTED).map(open).collect()
}
