//! `status.releases`, and the warnings that go with it.

use jiff::Timestamp;

use super::candidates::Candidate;
use super::history::ReleaseHistory;
use super::watch;
use crate::NAME;
use crate::api::{self, CandidateState, ReleasesStatus, Warning};
use crate::class::{Record, Snapshot, watched_alias};
use crate::karpenter::ami::Version;
use crate::karpenter::{Class, scratch};
use crate::time::{later, whole_seconds};

pub fn status(releases: &ReleaseHistory, record: &Record, seen: &Snapshot) -> Option<ReleasesStatus> {
    watched_alias(&seen.desired.spec)?;
    let all = releases.candidates(seen);
    let with = |state| all.iter().filter(move |candidate| candidate.state == state && !candidate.is_skipped_earlier);
    let due = with(CandidateState::Due).next();
    let soonest = || with(CandidateState::Waiting).min_by_key(|candidate| candidate.due);
    let describe = |candidate: &Candidate| {
        let message = match (candidate.state, due) {
            (CandidateState::Due, Some(due)) if due.version != candidate.version => "A newer one is due.".into(),
            (CandidateState::Due, _) => match releases.obstacle(candidate, record, seen) {
                Some(obstacle) => format!("It is due, but {obstacle}."),
                None => "It is at the gate.".into(),
            },
            _ => candidate.why.clone(),
        };
        api::Candidate {
            version: candidate.version.to_string(),
            state: candidate.state,
            first_seen: whole_seconds(candidate.release.since),
            due: whole_seconds(candidate.due),
            message,
        }
    };
    let offered =
        all.iter().filter(|it| it.state != CandidateState::Withdrawn && Some(it.version) > releases.pinned_to.as_ref());
    Some(ReleasesStatus {
        family: releases.family.clone(),
        pinned_to: releases.pinned_to.as_ref().map(Version::to_string),
        latest: releases.latest.as_ref().map(Version::to_string),
        next: due
            .or_else(|| with(CandidateState::AwaitingOthers).next())
            .or_else(soonest)
            .map(|it| it.version.to_string()),
        behind_since: offered.map(|candidate| candidate.release.since).min().map(whole_seconds),
        candidates: all.iter().map(describe).collect(),
    })
}

/// `refusal` is why the watch class could not be created.
pub fn warnings(
    releases: &ReleaseHistory,
    status: &ReleasesStatus,
    refusal: Option<&str>,
    seen: &Snapshot,
) -> Vec<Warning> {
    let Some(alias) = watched_alias(&seen.desired.spec) else { return Vec::new() };
    let (name, family) = (seen.desired.name(), alias.family);
    let not_followed = match (alias.is_latest(), &releases.wanted) {
        (false, _) => {
            Some(format!("The template names {alias}, so no release is taken until it says {family}@latest."))
        }
        (true, None) if seen.class().is_some_and(Class::has_verdict) => Some(format!(
            "The class is not pinned yet, because its nodes do not all run one known release of {family}. After a \
                 release, Karpenter can take a day to show it for every architecture and GPU."
        )),
        (true, _) => None,
    };
    let withdrawn = status.pinned_to.as_ref().filter(|_| releases.is_pin_withdrawn()).map(|version| {
        format!("AWS has withdrawn {family}@{version}, which the class is pinned to. The class takes the next release that is due.")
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
pub fn next_look(releases: &ReleaseHistory, seen: &Snapshot) -> Option<Timestamp> {
    let min_age = seen.desired.spec.rollout.releases.as_ref()?.min_age();
    let due = releases.known.values().map(|release| later(release.since, min_age));
    let watched_by = seen.release_watch.as_ref().map(|class| later(class.created, watch::PATIENCE));
    due.chain(releases.pin_is_gone_at(seen)).chain(watched_by).filter(|time| *time > seen.now).min()
}
