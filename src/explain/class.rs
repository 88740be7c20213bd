//! The report on one class.

use std::collections::BTreeMap;

use super::inventory::ClassView;
use super::objects::Claim;
use super::pools::Pools;
use super::report::{ClassReport, Counts, Failing, Held, PoolReport, RolloutReport, State, Tally};
use super::{Query, advice, blockers, causes, changes, holds, leaving, state, tally};
use crate::api::{PAUSED, Warning, WaveState};
use crate::decide::rollout::Failure;
use crate::karpenter::join::{self, JoinState};
use crate::karpenter::{Class, warnings};
use crate::{NAME, text};

pub fn report(view: &ClassView, query: &Query) -> ClassReport {
    let nodes = count(view, view.claims.iter().copied());
    let blocked = blockers::blocked(view);
    let node_pools = pools(view);
    let (state, message) = state::state(view, nodes, &node_pools, &blocked);
    let (claims, arguments) = (view.claims.iter().map(|it| &it.base), format!("{}{}", view.name, query.cluster_flags));

    ClassReport {
        name: view.name.into(),
        state,
        message,
        nodes,
        node_pools,
        failing: view.verdict.failures.iter().map(failing).collect(),
        failures: failures(view),
        causes: causes::causes(view),
        leaving: leaving::causes(view),
        blockers: blocked.blockers,
        remove_command: view.stuck.command(&query.cluster_flags),
        never_initialized: view.stuck.never_initialized.clone(),
        held_by_failure: view.stuck.held_by_failure.clone(),
        not_compared: super::not_compared(&view.verdict, view.changed(), view.inventory.now),
        held: held(view),
        changes: changes::changes(view),
        rollout: rollout(view),
        wave: view.waves().cloned(),
        holds: holds::find(view.class, claims, view.keeper(), &view.inventory.workloads.pod_view, &arguments),
        releases: view.status().and_then(|status| status.releases.clone()),
        warnings: warnings(view),
        advice: next_step(view, state, &arguments),
    }
}

fn warnings(view: &ClassView) -> Vec<Warning> {
    let minor = view.inventory.kubernetes_minor;
    let pin = view.class.and_then(|class| warnings::pin_not_resolving(class, &class.spec, minor));
    pin.into_iter().chain(super::relayed_warnings(view.desired).cloned()).collect()
}

fn failing(failure: &Failure) -> Failing {
    Failing {
        reason: failure.kind.reason(),
        place: failure.place.clone(),
        message: failure.sentence(),
        cause: failure.cause(),
    }
}

fn rollout(view: &ClassView) -> Option<RolloutReport> {
    let state = &view.rollout.state;
    let no_way_back = view.rollout.way_back(&view.inventory.api_version()).err().filter(|_| view.rollout.is_open());
    let no_way_back = no_way_back.map(|why| format!(". It cannot be aborted: {why}")).unwrap_or_default();
    let message = format!("the latest change {}{no_way_back}", state.describe());
    view.rollout.since.map(|since| RolloutReport { state: state.name(), since, message })
}

fn count<'a>(view: &ClassView, claims: impl Iterator<Item = &'a Claim>) -> Counts {
    let mut counts = Counts::default();
    for claim in claims {
        counts.total += 1;
        *match standing(view, claim) {
            _ if claim.drift.is_some() => &mut counts.drifted,
            JoinState::Joined if blockers::is_leaving(claim, view.inventory) => &mut counts.leaving,
            JoinState::Joined => &mut counts.current,
            JoinState::Failed => &mut counts.failed,
            JoinState::Joining(_) | JoinState::Deleted(_) => &mut counts.joining,
        } += 1;
    }
    counts
}

fn standing(view: &ClassView, claim: &Claim) -> JoinState {
    join::state(claim, view.join_timeout, view.inventory.now)
}

fn pools(view: &ClassView) -> Vec<PoolReport> {
    let inventory = view.inventory;
    let mut by_pool: BTreeMap<_, _> = view.pools.iter().map(|pool| (pool.name.as_str(), Vec::new())).collect();
    for claim in &view.claims {
        by_pool.entry(claim.pool.as_deref().unwrap_or_default()).or_default().push(*claim);
    }
    let allow = &view.allow;
    let own =
        Pools { class: view.class, usage: &view.usage, allow, workloads: &inventory.workloads, now: inventory.now };
    let pool_report = |(name, claims): (&str, Vec<&Claim>)| {
        let limit = inventory.pools.get(name).and_then(|pool| blockers::limit(pool, inventory));
        let replacing = claims.iter().filter(|claim| claim.drift.is_some() && blockers::is_leaving(claim, inventory));
        PoolReport {
            name: name.into(),
            replacing: replacing.map(|_| 1).sum(),
            nodes: count(view, claims.into_iter()),
            budget: limit.as_ref().map(|limit| limit.budget.to_string()),
            budget_allows: limit.map(|limit| limit.nodes),
            launching: view.usage.pool(Some(name)).map(|pool| own.launching(pool)).unwrap_or_default(),
        }
    };
    by_pool.into_iter().map(pool_report).collect()
}

/// By Karpenter's reason, each with the message of its newest NodeClaim.
fn failures(view: &ClassView) -> Vec<Tally> {
    let has_failed = |claim: &&&Claim| claim.drift.is_none() && standing(view, claim) == JoinState::Failed;
    let present: Vec<_> = view.claims.iter().rev().filter(has_failed).collect();
    let remembered = view.verdict.nodes.iter().flat_map(|nodes| &nodes.failures);
    let gone = remembered.filter(|failure| present.iter().all(|claim| claim.name != failure.name));
    let reasons = present.iter().map(|claim| join::why_not_joined(claim));
    tally(reasons.chain(gone.map(|failure| (&*failure.reason, &*failure.message))), |reason, messages| {
        let message = view.scrub(messages.first().copied().unwrap_or_default());
        format!("{} ({reason})", text::clip(&message, 300)).trim_start().to_owned()
    })
}

fn held(view: &ClassView) -> Option<Held> {
    let synced = state::withheld(view)?;
    let change = view.status()?.change.as_ref();
    let is_applied = |hash: &String| view.history().first().is_some_and(|last| last.hash == *hash);
    let hash = change.map(|change| change.hash.clone()).filter(|hash| !is_applied(hash));
    Some(Held { reason: synced.reason.clone(), message: synced.message.clone(), hash })
}

fn next_step(view: &ClassView, state: State, arguments: &str) -> Option<String> {
    let command = |verb| format!("`{NAME} {verb} {arguments}`");
    let is_paused = view.desired.is_some_and(|desired| desired.annotation(PAUSED).is_some());
    let failure = view.verdict.own_failure().or(view.verdict.failures.first());
    Some(match (state, failure, state::withheld(view).map(|synced| synced.reason.as_str())) {
        _ if is_paused => {
            format!("it is paused, so nothing is repaired, applied or aborted until {}", command("resume"))
        }
        (State::NodesNotJoining | State::WorkloadsFailing | State::NotReady, Some(failure), _) => {
            let advice = advice::for_failure(failure, &view.rollout, &view.inventory.api_version(), arguments);
            let is_held = view.waves().is_some() || view.class.is_some_and(Class::is_frozen);
            let is_spreading = !failure.is_the_changes() && !failure.is_left_over() && !is_held;
            match is_spreading && view.drifted().next().is_some() {
                true => format!("{advice}; until then {} keeps the old nodes", command("freeze")),
                false => advice,
            }
        }
        (.., Some("Aborted" | "PreflightFailed")) => format!("correct the template, or {}", command("retry")),
        (.., Some("PreflightInconclusive")) => "mend what it names, and the pre-flight goes on by itself".into(),
        (.., Some("AwaitingApproval")) => format!("{} shows the change and lets it through", command("approve")),
        _ => match view.waves()?.state {
            WaveState::AwaitingApproval => format!("{} lets the wave start", command("approve")),
            WaveState::Halted => format!("find the cause, and then {}", command("retry")),
            _ => return None,
        },
    })
}
