//! `spec.rollout.after`: a change that may replace nodes waits until the classes that it names have finished theirs.
//!
//! The manifests of one commit arrive in any order, so a class that looks finished may not have begun. And one that is
//! reverted looks finished again. So a change waits for the rest of its commit, and remembers what it has seen begin.
//!
//! Every later release must read what this one stores: add only optional fields.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::backoff::later;
use super::lifecycle::order::Order;
use super::record::{Lifecycle, Record};
use super::rollout::{REST_OF_COMMIT, Rollout, RolloutState};
use super::{Problem, Reason, Snapshot, lifecycle, releases};
use crate::api::DesiredNodeClass;
use crate::karpenter::ami;
use crate::{NAME, spec};

/// That of one template, from when it is first seen until it is in force.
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

/// A change has failed or was taken back in an earlier class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stop {
    since: Timestamp,
    why: String,
}

/// How an earlier class stands, by its resource's status.
#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    Unobserved,
    /// In words that follow its name.
    Changing(String),
    Failed,
    GoingBack,
    Finished,
}

/// The resources that `desired` names in `after`, those that they name, and so on.
pub fn gather(
    desired: &DesiredNodeClass,
    find: impl Fn(&str) -> Option<Arc<DesiredNodeClass>>,
) -> BTreeMap<String, Arc<DesiredNodeClass>> {
    let (mut found, mut names) = (BTreeMap::new(), desired.spec.rollout.after.clone());
    while let Some(name) = names.pop() {
        if let Some(earlier) = find(&name).filter(|_| !found.contains_key(&name)) {
            names.extend_from_slice(&earlier.spec.rollout.after);
            found.insert(name, earlier);
        }
    }
    found
}

/// Those that it names itself.
pub(super) fn named(seen: &Snapshot) -> impl Iterator<Item = &DesiredNodeClass> {
    seen.desired.spec.rollout.after.iter().filter_map(|name| seen.earlier.get(name)).map(Arc::as_ref)
}

/// Why the wait could never end.
pub(super) fn flaw(seen: &Snapshot) -> Option<String> {
    let (own, after) = (seen.desired.name(), &seen.desired.spec.rollout.after);
    if let Some(last) = seen.earlier.values().find(|it| it.spec.rollout.after.iter().any(|name| name == own)) {
        return Some(format!(
            "spec.rollout.after has a cycle: {own} waits for {0}, and {0} for {own}. Take a name out of one of the lists.",
            last.name()
        ));
    }
    let missing = after.iter().find(|name| !seen.earlier.contains_key(*name))?;
    Some(format!(
        "spec.rollout.after names {missing}, which has no DesiredNodeClass. Create that, or take the name out."
    ))
}

pub(super) fn standing(earlier: &DesiredNodeClass) -> Standing {
    let Some(status) = earlier.status.as_ref().filter(|_| earlier.is_observed()) else { return Standing::Unobserved };
    let is_true = |type_| status.condition(type_).is_some_and(|condition| condition.status == "True");
    let rollout = match Record::of(earlier).lifecycle {
        Lifecycle::Applying(_) => return Standing::Unobserved,
        Lifecycle::Keeping(keeping) | Lifecycle::Paused(keeping) => keeping.rollout,
        Lifecycle::Unkept => Rollout::default(),
    };
    let has_nodes = status.nodes.as_ref().is_some_and(|nodes| nodes.total > 0);
    let changing = |words: &str| Standing::Changing(words.into());
    match (status.held.as_deref(), &rollout.state) {
        (Some("Aborted" | "PreflightFailed"), _) | (None, RolloutState::Failed) => Standing::Failed,
        (Some(reason), _) => changing(&format!("has a change that is held as {reason}")),
        (None, RolloutState::GoingBack | RolloutState::Aborted { .. }) => Standing::GoingBack,
        _ if is_true("Stalled") => changing("is stalled"),
        (None, RolloutState::Done) if rollout.has_baked(&earlier.spec.rollout.waves) => Standing::Finished,
        (None, RolloutState::Done) => changing("is still watching the pods on its new nodes"),
        (None, RolloutState::Unproven) if !has_nodes => changing("has no node to try its change"),
        // Its change replaces none of them, so there is nothing to wait for.
        (None, RolloutState::Unproven) if is_true("RolledOut") => Standing::Finished,
        (None, RolloutState::Unproven | RolloutState::Proven) => changing("is rolling out a change"),
    }
}

/// Begins, follows or ends the wait of the current template. An AMI release has none: see [`releases`].
pub(super) fn follow(record: &mut Record, seen: &Snapshot) {
    if !seen.is_complete {
        return;
    }
    let desired = &seen.desired;
    // A pause changes nothing of what the template asks for, and must not end its hold.
    if desired.spec.rollout.after.is_empty() || !releases::has_commit(&lifecycle::resumed(record, seen), seen) {
        record.wait = None;
        return;
    }
    let template = declared(desired);
    let earlier = record.wait.take().filter(|wait| wait.template == template);
    let mut wait = earlier.unwrap_or(Wait { template, since: seen.now, awaited: BTreeMap::new(), stop: None }.into());
    if wait.stopped().is_some_and(|stop| Order::LiftStop(&stop).is_given(desired, record)) {
        (wait.stop, wait.awaited) = (None, BTreeMap::new());
    }
    if wait.stop.is_none() {
        let why = named(seen).find_map(|earlier| wait.note(earlier, seen.now));
        wait.stop = why.map(|why| Stop { since: seen.now, why });
    }
    record.wait = Some(wait);
}

fn declared(desired: &DesiredNodeClass) -> String {
    spec::drift_hash(&desired.spec.template.spec)
}

/// The same for the template before the change that is under way there, where that is known.
fn template_before(earlier: &DesiredNodeClass) -> Option<String> {
    let record = Record::of(earlier);
    let keeping = record.lifecycle.landed()?;
    let is_held = earlier.status.as_ref()?.held.is_some();
    let before = if is_held { &keeping.in_force } else { keeping.rollout.last_good.as_ref()?.revision.as_ref()? };
    let mut spec = before.template.spec.clone();
    if releases::are_followed(&earlier.spec) {
        ami::set_version(&mut spec, ami::LATEST);
    }
    Some(spec::drift_hash(&spec)).filter(|_| is_held || keeping.rollout.is_open())
}

impl Wait {
    /// Returns what has gone wrong there, if anything has.
    fn note(&mut self, earlier: &DesiredNodeClass, now: Timestamp) -> Option<String> {
        let (name, template) = (earlier.name(), declared(earlier));
        let (is_whole, awaited) = (now >= self.commit_is_whole(), self.awaited.get_mut(name));
        let taken_back = Some(format!("A change of {name} was taken back."));
        match (standing(earlier), awaited) {
            (Standing::Unobserved, _) => {}
            (_, Some(awaited)) if awaited.from.as_ref() == Some(&template) => return taken_back,
            (Standing::Changing(_), Some(awaited)) => (awaited.to, awaited.has_finished) = (template, false),
            (Standing::Changing(_), None) => {
                let from = template_before(earlier).filter(|from| *from != template);
                self.awaited.insert(name.into(), Awaited { from, to: template, has_finished: false });
            }
            // An earlier failure may be what the rest of this commit mends.
            (Standing::Failed, None) if !is_whole => {}
            (Standing::Failed, _) => return Some(format!("A change of {name} has failed, or was aborted.")),
            (_, Some(awaited)) if !awaited.has_finished && awaited.to != template => return taken_back,
            (Standing::Finished, Some(awaited)) => awaited.has_finished = true,
            (Standing::Finished | Standing::GoingBack, _) => {}
        }
        None
    }

    pub(super) fn commit_is_whole(&self) -> Timestamp {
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
                "{why} This one waited for it, and stays held. Revert or correct the template. Or once that class is \
                 well, run `{NAME} retry {}`.",
                seen.desired.name()
            )));
        }
        if seen.now < self.commit_is_whole() {
            return Some(waiting("The change gives the rest of its commit 30 s to arrive.".into()));
        }
        let unfinished = |earlier: &DesiredNodeClass| {
            let words = match standing(earlier) {
                Standing::Finished => return None,
                Standing::Changing(words) => words,
                Standing::GoingBack => "is going back".into(),
                Standing::Unobserved | Standing::Failed => "is rolling out a change".into(),
            };
            Some(waiting(format!("The change waits for {}, which {words}.", earlier.name())))
        };
        flaw(seen).map(stalled).or_else(|| named(seen).find_map(unfinished))
    }
}
