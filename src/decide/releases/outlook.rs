//! `status.releases`, and the warnings that go with it.

use jiff::Timestamp;

use super::candidates::Candidate;
use super::ledger::Ledger;
use super::{watch, watched};
use crate::NAME;
use crate::api::{self, CandidateState, ReleasesStatus, Warning};
use crate::decide::backoff::later;
use crate::decide::record::Record;
use crate::decide::{Snapshot, whole_seconds};
use crate::karpenter::ami::Version;
use crate::karpenter::{Class, scratch};

fn ledger<'a>(record: &'a Record, seen: &Snapshot) -> Option<&'a Ledger> {
    record.releases.as_deref().filter(|_| watched(&seen.desired.spec).is_some())
}

pub fn outlook(record: &Record, seen: &Snapshot) -> Option<ReleasesStatus> {
    let ledger = ledger(record, seen)?;
    let all = ledger.candidates(seen);
    let with = |state| all.iter().filter(move |candidate| candidate.state == state && !candidate.is_skipped_earlier);
    let due = with(CandidateState::Due).next();
    let soonest = || with(CandidateState::Waiting).min_by_key(|candidate| candidate.due);
    let describe = |candidate: &Candidate| {
        let message = match (candidate.state, due) {
            (CandidateState::Due, Some(due)) if due.version != candidate.version => "A newer one is due.".into(),
            (CandidateState::Due, _) => match ledger.obstacle(candidate, record, seen) {
                Some(obstacle) => format!("It is due, but {obstacle}."),
                None => "It is at the gate.".into(),
            },
            _ => candidate.why.clone(),
        };
        api::Candidate {
            version: candidate.version.to_string(),
            state: candidate.state,
            first_seen: whole_seconds(candidate.sighting.since),
            due: whole_seconds(candidate.due),
            message,
        }
    };
    let offered =
        all.iter().filter(|it| it.state != CandidateState::Withdrawn && Some(it.version) > ledger.in_force.as_ref());
    Some(ReleasesStatus {
        family: ledger.family.clone(),
        in_force: ledger.in_force.as_ref().map(Version::to_string),
        latest: ledger.latest.as_ref().map(Version::to_string),
        next: due
            .or_else(|| with(CandidateState::AwaitingOthers).next())
            .or_else(soonest)
            .map(|it| it.version.to_string()),
        behind_since: offered.map(|candidate| candidate.sighting.since).min().map(whole_seconds),
        candidates: all.iter().map(describe).collect(),
    })
}

/// `refusal` is why the watch class could not be created.
pub fn warnings(record: &Record, status: &ReleasesStatus, refusal: Option<&str>, seen: &Snapshot) -> Vec<Warning> {
    let Some((ledger, alias)) = ledger(record, seen).zip(watched(&seen.desired.spec)) else { return Vec::new() };
    let (name, family) = (seen.desired.name(), alias.family);
    let not_followed = match (alias.is_latest(), &ledger.wanted) {
        (false, _) => {
            Some(format!("The template names {alias}, so no release is taken until it says {family}@latest."))
        }
        (true, None) if seen.class().is_some_and(Class::has_verdict) => Some(format!(
            "The class is not pinned yet: no one release of {family} is known to have the AMIs of all its nodes. \
             Karpenter's variants can disagree for a day."
        )),
        (true, _) => None,
    };
    let withdrawn = status.in_force.as_ref().filter(|_| ledger.is_pin_withdrawn()).map(|version| {
        format!("AWS has taken back {family}@{version}, which the class carries. It moves on once a candidate is due.")
    });
    let skipped = status.candidates.iter().find(|it| it.state == CandidateState::Skipped).map(|it| {
        let again = format!("`{NAME} take {name} --release {}`", it.version);
        format!(
            "{family}@{} is skipped. {} A later one will be taken. To try it again, run {again}.",
            it.version, it.message
        )
    });
    let all = [
        ("ReleasesNotWatched", not_watched(family, refusal, seen)),
        ("ReleasesNotFollowed", not_followed),
        ("ReleaseWithdrawn", withdrawn),
        ("ReleaseSkipped", skipped),
    ];
    all.into_iter().filter_map(|(reason, message)| Some(Warning::new(reason, message?))).collect()
}

fn not_watched(family: &str, refusal: Option<&str>, seen: &Snapshot) -> Option<String> {
    let why = match &seen.release_watch {
        None => format!("cannot be created: {}", refusal?),
        Some(class) => {
            let is_blind = watch::shown(seen).is_empty() && later(class.created, watch::PATIENCE) <= seen.now;
            watch::fault(class).or(is_blind.then_some("has no AMI of AWS's. Karpenter's log has the cause"))?.into()
        }
    };
    Some(format!("No new release can be seen: the EC2NodeClass {} {why}.", scratch::watch_name(family)))
}

/// When the choice or a warning may next change with no event.
pub fn next_look(record: &Record, seen: &Snapshot) -> Option<Timestamp> {
    let ledger = ledger(record, seen)?;
    let min_age = seen.desired.spec.rollout.releases.as_ref()?.min_age();
    let due = ledger.known.values().map(|sighting| later(sighting.since, min_age));
    let watched_by = seen.release_watch.as_ref().map(|class| later(class.created, watch::PATIENCE));
    due.chain(ledger.pin_is_gone_at(seen)).chain(watched_by).filter(|time| *time > seen.now).min()
}
