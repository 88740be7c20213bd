//! Do the nodes of a class's current spec join the cluster?
//!
//! Karpenter does not say. It deletes a NodeClaim that never registers and launches the next, so a class whose every
//! node fails looks calm at any one moment, and healthy amd64 nodes hide an arm64 image that never boots. So nodes are
//! judged by group, and the ones that decide are remembered.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::LISTED;
use super::launch::{Launch, LaunchedFrom, Outcome, Why};
use crate::api::{Evidence, Group, NodeFailure, Nodes, Source};
use crate::karpenter::join::{self, Blame, JoinState};
use crate::karpenter::{NodeClaim, Stage, drift};
use crate::rollout::{Facts, Fleet, Rollout};
use crate::spec::redact::Scrubber;
use crate::text;
use crate::time::later;

/// With this many failures after the newest node that joined, the nodes before them vouch for nothing.
const IN_A_ROW: usize = 3;
/// Creation times are whole seconds, so a NodeClaim from the moment of a change may be of the spec before it. After
/// this long Karpenter has stamped the class, and has tried a refused launch again.
const DOUBT: SignedDuration = SignedDuration::from_secs(5);
/// A NodeClaim is seen to have gone only at the next look, and by then its replacement may have been created.
const LAG: SignedDuration = SignedDuration::from_secs(2);

pub(super) struct Joining {
    /// None while NodeClaims cannot be read.
    pub nodes: Option<Nodes>,
    /// A group fails if its nodes do not join, and is unknown while it has some on their way and none that has arrived.
    pub evidence: Vec<Evidence>,
    /// What to remember.
    pub launches: Vec<Launch>,
    /// When a NodeClaim may next fail with no event.
    pub next_deadline: Option<Timestamp>,
}

/// Whether the NodeClaim was launched from the class as it is, and as it has been since its latest change.
fn is_evidence(claim: &NodeClaim, changed: Option<Timestamp>, fleet: Fleet) -> bool {
    let is_since_change = |time| match fleet.history.rollout_of(claim) {
        Some(own) => own.started_at() >= time,
        None => claim.created >= time,
    };
    !fleet.is_drifted(claim) && !claim.has_other_hash(fleet.facts.class) && changed.is_none_or(is_since_change)
}

pub(super) fn judge(fleet: Fleet, remembered: &[Launch]) -> Joining {
    let (facts, since) = (fleet.facts, fleet.history.last_change().map(Rollout::started_at));
    let present = facts.usage.claims().filter(|claim| is_evidence(claim, since, fleet));
    let states: Vec<_> = present.map(|claim| (claim, state(claim, since, facts))).collect();
    let (mut launches, outdated): (Vec<_>, Vec<_>) = gone(remembered, facts)
        .filter(|it| since.is_none_or(|time| it.created.as_second() >= time.as_second()))
        .partition(|it| it.is_relevant(facts));
    launches.extend(states.iter().filter_map(|(claim, state)| launch(claim, *state, facts)));
    launches.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));

    let mut groups = BTreeMap::<&Group, Vec<&Launch>>::new();
    launches.iter().for_each(|launch| groups.entry(&launch.group).or_default().push(launch));
    let joins: Vec<_> =
        groups.values().filter_map(|own| own.iter().rfind(|it| it.outcome == Outcome::Joined)).collect();
    let unjoined: Vec<_> = launches.iter().filter(|it| it.outcome != Outcome::Joined).collect();
    let still_there: HashSet<_> = states.iter().map(|(claim, _)| &claim.name).collect();
    let running = running_groups(facts);
    // Karpenter's messages can quote `userData`. Scrubbing is slow, so it is done only for the few that are kept or shown.
    let scrubber = LazyCell::new(|| Scrubber::of(facts.class.map(|class| &class.spec).as_slice()));
    let scrubbed = |launch: &Launch| launch.with_message(|message| scrubber.scrub(message));

    let (mut evidence, mut failures, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for (group, own) in &groups {
        let last_joined = joins.iter().filter(|it| group.includes(&it.group)).map(|it| it.created).max();
        // A NodeClaim that never launched counts for each group that it could have ended up in.
        let streak = streak(unjoined.iter().copied().filter(|it| it.group.includes(group)), last_joined);
        let has_part = streak.iter().rev().take(IN_A_ROW).any(|it| it.group == **group);
        let is_running = running.iter().any(|other| group.includes(other));
        let has_joined = last_joined.is_some() || (is_running && fleet.leaves_alone(group));
        let newest = streak.last().filter(|_| has_part && is_failing(&streak, has_joined, fleet));
        let why = newest.and_then(|it| failure(scrubbed(it))).map(|it| describe(group, streak.len(), has_joined, it));
        // One interruption is no failure, and a slow node that others have overtaken is one only while it is there.
        failures.extend(streak.iter().filter(|it| why.is_some() || matches!(it.outcome, Outcome::Failed(_))));
        let overtaken = own.iter().filter(|it| Some(it.created) <= last_joined && still_there.contains(&it.name));
        failures.extend(overtaken.filter(|it| matches!(it.outcome, Outcome::Failed(_))));
        let duds = own.iter().filter(|it| matches!(it.outcome, Outcome::Failed(_)));
        let mut duds = duds.filter(|it| {
            still_there.contains(&it.name) || (!has_joined && facts.now < later(it.created, facts.clock().times(2)))
        });
        match why {
            Some(why) => evidence.push(failing(group, &streak, why, fleet)),
            None if fleet.can_replace_nodes() => {
                evidence.extend(duds.next().and_then(|dud| second_try(scrubbed(dud), facts)))
            }
            None => {}
        }

        // A NodeClaim can come and go between two looks at it, so one that is on its way is remembered too.
        let at_risk =
            own.iter().find(|it| matches!(it.outcome, Outcome::Joining(Some(_))) && Some(it.created) > last_joined);
        kept.extend(streak.iter().rev().take(IN_A_ROW).chain(at_risk));
        if last_joined.is_none() && !is_running && own.iter().any(|it| matches!(it.outcome, Outcome::Joining(_))) {
            let message = format!("No node of {} has joined yet.", group.describe());
            let since = own.first().map(|launch| launch.created);
            evidence.push(Evidence { since, ..Evidence::unknown(Source::Launches, group, message) });
        }
    }
    failures.sort_by_key(|it: &&Launch| Reverse((it.created, &it.name)));
    failures.dedup();
    kept.extend(joins.iter().copied().chain(failures.iter().take(LISTED)));
    let mut kept: Vec<_> = kept.into_iter().map(scrubbed).collect();
    // Damage to the class makes a failure look outdated for a moment, and its repair must bring the failure back.
    kept.extend(outdated.into_iter().rev().take(LISTED));
    kept.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
    kept.dedup();

    let second_tries_end = evidence.iter().filter_map(|it| it.overdue_at).filter(|time| *time > facts.now).min();
    let deadlines = states.iter().filter_map(|(_, state)| match state {
        JoinState::Joining(deadline) => Some(*deadline),
        _ => None,
    });
    let causes = drift::causes(facts.usage, facts.class);
    let nodes = facts.usage.total().map(|total| Nodes {
        total,
        drifted: causes.iter().map(|cause| cause.count).sum(),
        joining: deadlines.clone().map(|_| 1).sum(),
        failed: failures.iter().map(|_| 1).sum(),
        causes,
        failures: failures.iter().take(LISTED).filter_map(|launch| failure(scrubbed(launch))).collect(),
        last_joined: joins.iter().map(|launch| Time(launch.created)).max(),
    });
    Joining { nodes, evidence, launches: kept, next_deadline: deadlines.flatten().chain(second_tries_end).min() }
}

fn failing(group: &Group, streak: &[&Launch], message: String, fleet: Fleet) -> Evidence {
    let baseline = fleet.history.latest().and_then(|rollout| rollout.status.baseline.as_ref());
    let mut failed_before = baseline.into_iter().flat_map(|baseline| &baseline.failing_groups);
    Evidence {
        group: Some(group.clone()),
        nodes: streak.iter().rev().take(LISTED).map(|launch| launch.name.clone()).collect(),
        first_launch: streak.first().map(|launch| launch.created),
        unrelated: failed_before.any(|it| it.includes(group) || group.includes(it)) || fleet.leaves_alone(group),
        ..Evidence::failing(Source::Launches, &group.describe(), message)
    }
}

/// A group that has no other node waits for the next launch, for as long as one may take.
fn second_try(dud: Launch, facts: Facts) -> Option<Evidence> {
    let (group, created) = (dud.group.clone(), dud.created);
    let NodeFailure { name, reason, message, .. } = failure(dud)?;
    let message = format!(
        "NodeClaim {name} of {} did not join, and is replaced for a second try. {reason}: {message}",
        group.describe()
    );
    let (since, overdue_at) = (Some(created), Some(later(created, facts.clock().times(2))));
    Some(Evidence {
        second_try: true,
        nodes: vec![name],
        since,
        overdue_at,
        ..Evidence::unknown(Source::Launches, &group, message)
    })
}

/// A correction must not be blamed for the last failure of what it corrects.
fn state(claim: &NodeClaim, since: Option<Timestamp>, facts: Facts) -> JoinState {
    let is_in_doubt = |since: &Timestamp| claim.created.duration_since(*since) < SignedDuration::from_secs(1);
    let doubt_ends = since.filter(is_in_doubt).map(|since| later(since, DOUBT));
    match join::state(claim, facts.join_timeout, facts.now) {
        JoinState::Failed if doubt_ends > Some(facts.now) => JoinState::Joining(doubt_ends),
        other => other,
    }
}

/// None for a NodeClaim that was deleted for lack of capacity.
fn launch(claim: &NodeClaim, state: JoinState, facts: Facts) -> Option<Launch> {
    let blames_spec = join::launch_blame(claim) == Some(Blame::Spec);
    let why = |(reason, message): (&str, &str)| Why { reason: reason.into(), message: message.into(), blames_spec };
    let outcome = match state {
        JoinState::Joined => Outcome::Joined,
        JoinState::Failed => Outcome::Failed(why(join::why_not_joined(claim))),
        JoinState::Joining(_) => Outcome::Joining(join::why_lost(claim).map(why)),
        JoinState::Deleted(time) => Outcome::Lost(why(join::why_lost(claim)?), time),
    };
    let group = Group::of(claim, facts.class);
    let source = Some(LaunchedFrom::of(claim, &group, facts));
    Some(Launch { name: claim.name.clone(), created: claim.created, group, outcome, source })
}

/// A memory counts only once its NodeClaim has gone. One that is still there speaks for itself: it may have joined after
/// all, or turned out to be of an older spec. While none can be read, all stays as it was last seen.
fn gone<'a>(remembered: &'a [Launch], facts: Facts<'a>) -> impl Iterator<Item = Launch> + 'a {
    let present: HashSet<_> = facts.usage.claims().map(|claim| &claim.name).collect();
    remembered.iter().filter(move |launch| !present.contains(&launch.name)).cloned().map(move |launch| {
        match (launch.outcome.clone(), &facts.usage.claims) {
            (Outcome::Joining(Some(why)), Some(_)) => {
                Launch { outcome: Outcome::Lost(why, later(facts.now, -LAG)), ..launch }
            }
            _ => launch,
        }
    })
}

fn running_groups(facts: Facts) -> BTreeSet<Group> {
    let is_running =
        |claim: &&NodeClaim| claim.stage == Stage::Initialized && claim.drift_reason(facts.class).is_none();
    facts.usage.claims().filter(is_running).map(|claim| Group::of(claim, facts.class)).collect()
}

/// The failures after the newest node that joined, oldest first. NodeClaims that are lost together, as when a zone's spot
/// capacity is reclaimed, count once: it is a fault if those that replace them go too.
fn streak<'a>(launches: impl Iterator<Item = &'a Launch>, last_joined: Option<Timestamp>) -> Vec<&'a Launch> {
    let mut last_loss = None;
    let counts = |launch: &&Launch| match launch.outcome {
        Outcome::Failed(_) => true,
        Outcome::Lost(_, time) if Some(launch.created.as_second()) >= last_loss => {
            last_loss = Some(time.as_second().max(launch.created.as_second() + 1));
            true
        }
        _ => false,
    };
    launches.filter(|launch| Some(launch.created) > last_joined).filter(counts).collect()
}

/// A group fails if its last three NodeClaims have failed or were lost. While none has joined, two that fail are enough,
/// and so is one that EC2 refuses for its spec or that nobody will replace.
fn is_failing(streak: &[&Launch], has_joined: bool, fleet: Fleet) -> bool {
    let mut failed =
        streak.iter().filter_map(|it| if let Outcome::Failed(why) = &it.outcome { Some(why) } else { None });
    let needed = if fleet.can_replace_nodes() { 2 } else { 1 };
    streak.len() >= IN_A_ROW || (!has_joined && (failed.clone().count() >= needed || failed.any(|why| why.blames_spec)))
}

fn describe(group: &Group, streak: usize, has_joined: bool, newest: NodeFailure) -> String {
    let NodeFailure { name, reason, message, .. } = newest;
    let (failed, rest) = (text::count(streak, "NodeClaim"), if has_joined { " since" } else { "" });
    format!("{failed} of {} failed, and none has joined{rest}. {name}: {reason}: {message}", group.describe())
}

fn failure(launch: Launch) -> Option<NodeFailure> {
    let Launch { name, created, outcome: Outcome::Failed(why) | Outcome::Lost(why, _), .. } = launch else {
        return None;
    };
    Some(NodeFailure { name, created: Time(created), reason: why.reason, message: why.message })
}
