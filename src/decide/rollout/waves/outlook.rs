//! `status.rollout`: the wave of the slowest group, and what it waits for.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::position::{Activity, Position};
use super::roster::{Members, Roster};
use super::trial::{self, Trial};
use crate::api::{DesiredNodeClass, WaveState, WaveStatus};
use crate::decide::backoff::later;
use crate::decide::rollout::{Facts, Rollout, Verdict};
use crate::decide::status::whole_seconds;
use crate::karpenter::Class;
use crate::{NAME, text};

/// None while no node is held or replaced in waves.
pub fn outlook(rollout: &Rollout, desired: &DesiredNodeClass, verdict: &Verdict, facts: Facts) -> Option<WaveStatus> {
    let (waves, plan, name) = (&rollout.waves, &desired.spec.rollout.waves, desired.name());
    let is_held = |claim: &_| facts.pod_view.node(claim).is_some_and(|node| node.hold.reasons.waves.is_some());
    let held = facts.usage.claims().filter(|claim| is_held(claim)).count();
    if held == 0 && !waves.are_under_way() {
        return None;
    }
    let bake_ends = |position: &Position| match position.activity {
        Activity::Baking(since) => Some(later(since, plan.get(position.wave)?.bake())),
        _ => None,
    };
    let slowest = waves.groups.iter().min_by_key(|(_, it)| {
        (it.is_blocked, it.wave, it.activity == Activity::Rest, bake_ends(it).map(Reverse), it.activity)
    });
    let roster = Roster::take(rollout, facts);
    let judged = slowest.and_then(|(id, position)| Some((position, roster.get(id)?)));
    let (state, message) = match (&waves.halt, judged) {
        (Some(halt), _) => {
            let abort = if rollout.is_open() { format!(", `{NAME} abort {name}`") } else { String::new() };
            let way_on = format!("until `{NAME} retry {name}`{abort} or a change that mends it");
            (WaveState::Halted, format!("{} No node is released {way_on}.", halt.why))
        }
        _ if desired.is_paused() => (WaveState::Paused, "No node is released while the resource is paused.".into()),
        _ if facts.class.is_some_and(Class::is_frozen) => {
            (WaveState::Frozen, format!("No node is released until `{NAME} thaw {name}`."))
        }
        (_, None) => (WaveState::Pending, "Nodes are held until Karpenter has compared them with the class.".into()),
        _ if facts.pod_view.cache().is_none() => {
            (WaveState::Pending, "Nodes are held until their pods are read.".into())
        }
        (_, Some((position, members))) => {
            describe(position, members, bake_ends(position), waves.unapproved(plan), desired, verdict, facts)
        }
    };
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    Some(WaveStatus {
        wave: number(slowest.map_or(0, |(_, it)| it.wave).min(plan.len()) + 1),
        waves: number(plan.len() + 1),
        bake_ends: slowest.and_then(|(_, it)| bake_ends(it)).map(whole_seconds),
        held: number(held),
        message: text::clip(&message, 2048),
        state,
    })
}

fn describe(
    position: &Position,
    members: &Members,
    bake_ends: Option<Timestamp>,
    unapproved: Option<usize>,
    desired: &DesiredNodeClass,
    verdict: &Verdict,
    facts: Facts,
) -> (WaveState, String) {
    let (group, name) = (members.group.describe(), desired.name());
    let Some(wave) = desired.spec.rollout.waves.get(position.wave).filter(|_| position.activity != Activity::Rest)
    else {
        return (WaveState::Replacing, format!("The rest of {group} is free to go."));
    };
    let tally = format!("{} of {} replaced in {group}", position.gone, text::count(position.size, "node"));
    let awaited = |moment| match trial::judge(&members.group, position, moment, verdict, facts) {
        Trial::Awaiting(what) => what,
        Trial::NoPod | Trial::Running => "If no pod comes to a new node, one more is released.".into(),
    };
    match (position.activity, bake_ends) {
        (Activity::Waiting, _) if unapproved == Some(position.wave) => {
            let message = format!("{tally}. Going on to {} waits for `{NAME} approve {name}`.", wave.describe());
            (WaveState::AwaitingApproval, message)
        }
        (Activity::Arriving(since), _) => (WaveState::AwaitingPods, format!("{tally}. {}", awaited(since))),
        (_, Some(end)) if end < facts.now && verdict.awaited_pods.is_some() => {
            (WaveState::AwaitingPods, format!("{tally}. {}", awaited(end)))
        }
        (_, Some(end)) => (WaveState::Baking, format!("{tally}. The bake ends at {}.", end.strftime("%F %T UTC"))),
        _ if position.is_blocked => {
            (WaveState::Blocked, format!("{tally}, and no other can go now. `{NAME} status {name}` says why."))
        }
        _ => (WaveState::Replacing, format!("{tally}. This wave ends at {}.", position.quota(wave))),
    }
}
