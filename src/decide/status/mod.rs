//! Status, worked out in one place from the record, the last look at the class, and the state of the cluster.

mod conditions;
mod leftovers;
pub mod notice;
pub mod problem;
mod warnings;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

pub use warnings::{abort_unavailable, about_spec};

use self::leftovers::Leftovers;
use crate::api::{Change, ChangedValue, OpenDifference, Reassertion, Status, Warning};
use crate::decide::record::Record;
use crate::decide::rollout::waves;
use crate::decide::write::target;
use crate::decide::{MAX_LISTED, Problem, Problems, Reason, Snapshot, Task, releases};
use crate::karpenter::Class;
use crate::ownership::Owners;
use crate::spec::{self, Difference, Path};
use crate::text;

pub const UNKNOWN_MANAGER: &str = "unknown";

/// How the last look at a class ended.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub problems: Problems,
    /// A change that has not been let through.
    pub pending: Option<Change>,
    pub differences: Vec<OpenDifference>,
    pub last_reassertion: Option<Reassertion>,
    /// Why the `DesiredNodeClass` cannot go yet.
    pub deletion_blocked: Option<String>,
    /// What keeps the nodes of a change that was taken back from going.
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

/// The status, and when it may next change with no event.
pub fn status(seen: &Snapshot, record: &Record, findings: &Findings) -> (Status, Option<Timestamp>) {
    let keeping = record.lifecycle.landed();
    let verdict = record.judge(seen.facts());
    let preflight = record.preflight.as_ref().map(|preflight| preflight.status(seen));
    let pending = findings.pending.clone().map(|change| Change { preflight, ..change });
    let stored_reassertion = || seen.desired.status.as_ref()?.last_reassertion.clone();
    let leftovers = keeping.and_then(|keeping| leftovers::of(&keeping.rollout, findings, seen));
    let mut warnings = warnings::all(seen, keeping);
    warnings.extend(leftovers.as_ref().and_then(Leftovers::warning));
    warnings
        .extend(findings.waves_unavailable.as_ref().map(|why| Warning::new(Reason::WavesUnavailable.as_str(), why)));
    let releases = releases::outlook(record, seen);
    warnings
        .extend(releases.iter().flat_map(|it| releases::warnings(record, it, findings.watch_refusal.as_deref(), seen)));
    let rollout = keeping.and_then(|it| waves::outlook(&it.rollout, &seen.desired, &verdict, it.facts(seen.facts())));
    let status = Status {
        observed_generation: seen.desired.metadata.generation.unwrap_or_default(),
        conditions: conditions::all(seen, keeping, findings, &verdict, leftovers.as_ref(), rollout.as_ref()),
        held: findings.problems.get(&Task::Template).map(|problem| problem.reason.as_str().into()),
        drift_hash: keeping.map(|keeping| spec::drift_hash(&keeping.in_force.template.spec)),
        differences: findings.differences.clone(),
        last_reassertion: findings.last_reassertion.clone().or_else(stored_reassertion),
        change: pending.or_else(|| record.lifecycle.latest()?.change.as_deref().cloned()),
        nodes: verdict.nodes,
        rollout,
        releases,
        warnings,
        ..Status::default()
    };
    (record.stored_in(status), verdict.recheck)
}

/// Whether `new` tells only that nodes have come and gone, or of a repair that an Event has told of. Nobody waits for that,
/// unlike for a failure.
pub fn is_routine(old: &Status, new: &Status) -> bool {
    let news = |status: &Status| {
        // What matters in the evidence shows in the conditions and the failures too.
        let mut rest = Status { rollout_record: None, last_reassertion: None, ..status.clone() };
        rest.conditions.iter_mut().filter(|it| it.type_ == "RolledOut").for_each(|it| it.message.clear());
        rest.rollout.iter_mut().for_each(|it| it.held = 0);
        let failures = rest.nodes.take().map(|nodes| (nodes.failures, nodes.last_joined.is_some()));
        (rest, failures)
    };
    news(old) == news(new)
}

/// The server stores times in whole seconds. A finer one would look like a change at every comparison.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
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
        live: difference.shown_have().map(brief),
        desired: difference.shown_want().map(brief),
    };
    differences.iter().filter(|difference| !target::is_own_annotation(difference)).take(MAX_LISTED).map(open).collect()
}

/// Where two specs differ, fit to show.
pub fn changed_values(old: &Value, new: &Value) -> Vec<ChangedValue> {
    let changed = |difference: &Difference| ChangedValue {
        path: difference.path.to_string(),
        before: difference.shown_have().map(brief),
        after: difference.shown_want().map(brief),
    };
    spec::diff(&Path::spec(), new, old).iter().take(MAX_LISTED).map(changed).collect()
}

fn brief(value: Value) -> String {
    text::clip(&value.to_string(), 120)
}
