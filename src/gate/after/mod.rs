//! `spec.rollout.after`: a change that may replace nodes waits until the classes that it names have finished theirs.
//!
//! The manifests of one commit arrive in any order, so a class that looks finished may not have begun. And one that is
//! reverted looks finished again. So a change waits for the rest of its commit, and remembers what it has seen begin.
//!
//! Every later release must read what this one stores: add only optional fields.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::api::DesiredNodeClass;
use crate::class::earlier::{Earlier, Progress, flaw, named};
use crate::class::{Command, Problem, Reason, Record, Snapshot, follows_releases, lifecycle, rollback};
use crate::karpenter::ami;
use crate::rollout::REST_OF_COMMIT;
use crate::time::later;
use crate::{NAME, releases, spec};

/// That of one template, from when it is first seen until it is applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// Its drift hash as declared: another pin is no reason to forget a failure.
    template: String,
    since: Timestamp,
    /// By class, the change that has been seen on its way there.
    awaited: BTreeMap<String, Awaited>,
    stop: Option<Stop>,
}

/// By the drift hashes of templates as declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Awaited {
    from: Option<String>,
    to: String,
    has_finished: bool,
}

/// A change has failed or was rolled back in an earlier class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stop {
    since: Timestamp,
    why: String,
}

/// Begins, follows or ends the wait of the current template. An AMI release has none: see [`releases`].
pub(super) fn follow(slot: &mut Option<Box<Wait>>, record: &Record, seen: &Snapshot) {
    if !seen.is_complete {
        return;
    }
    let desired = &seen.desired;
    // A pause changes nothing of what the template asks for, and must not let it through the gate.
    if desired.spec.rollout.after.is_empty() || !releases::has_commit(&lifecycle::resumed(record, seen), seen) {
        *slot = None;
        return;
    }
    let template = declared(desired);
    let earlier = slot.take().filter(|wait| wait.template == template);
    let mut wait = earlier.unwrap_or(Wait { template, since: seen.now, awaited: BTreeMap::new(), stop: None }.into());
    if wait.stopped().is_some_and(|stop| Command::LiftStop(&stop).is_given(desired, record)) {
        (wait.stop, wait.awaited) = (None, BTreeMap::new());
    }
    if wait.stop.is_none() {
        let why = named(seen).find_map(|earlier| wait.note(earlier, seen.now));
        wait.stop = why.map(|why| Stop { since: seen.now, why });
    }
    *slot = Some(wait);
}

fn declared(desired: &DesiredNodeClass) -> String {
    spec::drift_hash(&desired.spec.template.spec)
}

/// The same for the template before the change that is under way there, where that is known.
fn template_before(earlier: &Earlier) -> Option<String> {
    let record = Record::of(&earlier.desired);
    let keeping = record.lifecycle.landed()?;
    let mut spec = if earlier.desired.status.as_ref()?.held.is_some() {
        keeping.current.template.spec.clone()
    } else {
        earlier.rollouts.candidate()?;
        rollback::stable_spec(keeping.stable.as_deref()?, &earlier.rollouts)?.1.template.spec.clone()
    };
    if follows_releases(&earlier.desired.spec) {
        ami::set_version(&mut spec, ami::LATEST);
    }
    Some(spec::drift_hash(&spec))
}

impl Wait {
    /// Returns what has gone wrong there, if anything has.
    fn note(&mut self, earlier: &Earlier, now: Timestamp) -> Option<String> {
        let (name, template) = (earlier.name(), declared(&earlier.desired));
        let (is_whole, awaited) = (now >= self.commit_is_whole(), self.awaited.get_mut(name));
        let rolled_back = Some(format!("A change of {name} was rolled back."));
        match (earlier.progress(), awaited) {
            (Progress::Unobserved, _) => {}
            (_, Some(awaited)) if awaited.from.as_ref() == Some(&template) => return rolled_back,
            (Progress::Changing(_), Some(awaited)) => (awaited.to, awaited.has_finished) = (template, false),
            (Progress::Changing(_), None) => {
                let from = template_before(earlier).filter(|from| *from != template);
                self.awaited.insert(name.into(), Awaited { from, to: template, has_finished: false });
            }
            // An earlier failure may be what the rest of this commit mends.
            (Progress::Failed, None) if !is_whole => {}
            (Progress::Failed, _) => return Some(format!("A change of {name} has failed, or was aborted.")),
            (_, Some(awaited)) if !awaited.has_finished && awaited.to != template => return rolled_back,
            (Progress::Finished, Some(awaited)) => awaited.has_finished = true,
            (Progress::Finished | Progress::RollingBack, _) => {}
        }
        None
    }

    pub fn commit_is_whole(&self) -> Timestamp {
        later(self.since, REST_OF_COMMIT)
    }

    /// What `retry` names the stop by.
    pub fn stopped(&self) -> Option<String> {
        Some(self.stop.as_ref()?.since.as_millisecond().to_string())
    }

    /// Why the change cannot go yet.
    pub(super) fn problem(&self, seen: &Snapshot) -> Option<Problem> {
        let waiting = |message| Problem::new(Reason::AwaitingOthers, message);
        let stalled = |message| Problem { needs_person: true, ..waiting(message) };
        if let Some(Stop { why, .. }) = &self.stop {
            return Some(stalled(format!(
                "{why} That class goes first, so this change is not written. Revert or correct the template, or once that class is healthy, run `{NAME} retry {}`.",
                seen.desired.name()
            )));
        }
        if seen.now < self.commit_is_whole() {
            return Some(waiting(
                "The change waits 30 s, in case the same commit also changes a class that goes first.".into(),
            ));
        }
        let unfinished = |earlier: &Earlier| {
            let words = match earlier.progress() {
                Progress::Finished => return None,
                Progress::Changing(words) => words,
                Progress::RollingBack => "is rolling back".into(),
                Progress::Unobserved | Progress::Failed => "is rolling out a change".into(),
            };
            Some(waiting(format!("The change waits for {}, which {words}.", earlier.name())))
        };
        flaw(seen).map(stalled).or_else(|| named(seen).find_map(unfinished))
    }
}
