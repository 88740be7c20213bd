//! From a snapshot to a report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::SignedDuration;

use super::objects::{Claim, Write};
use super::report::{Change, ClassReport, Counts, Group, Held, PoolReport, Report, State};
use super::snapshot::{Snapshot, Subject};
use super::state::{self, Findings};
use super::{Request, blockers, causes};
use crate::api::{Impact, NodeFailure, Outcome, RolloutSpec};
use crate::cli::Failure;
use crate::karpenter::health::{self, Health, Standing, Terms};
use crate::karpenter::{self, Stage, Usage};
use crate::{NAME, text};

pub fn report(snapshot: &Snapshot, request: &Request) -> Result<Report, Failure> {
    // A pre-flight's objects come and go, and its verdict is shown with the class that it is for.
    let classes = snapshot.classes.values().filter(|class| class.preflight_of.is_none()).map(|class| &class.name);
    let claims = snapshot.claims.iter().filter(|claim| claim.preflight_of.is_none());
    let used = claims.flat_map(|claim| &claim.class).chain(snapshot.pools.values().flat_map(|pool| &pool.class));
    let known: BTreeSet<_> = classes.chain(used).chain(snapshot.desired.keys()).collect();
    if let Some(name) = request.names.iter().find(|name| !known.contains(name)) {
        let others = if known.is_empty() { "none".into() } else { text::list(&known) };
        return Err(format!("{}: there is no {} {name}. It has {others}", snapshot.cluster, karpenter::KIND));
    }
    let asked_for = known.into_iter().filter(|name| request.includes(name));
    let mut classes: Vec<_> = asked_for.map(|name| class_report(&Subject::new(name, snapshot), request)).collect();
    classes.sort_by_key(|class| class.state);
    let not_read = [&snapshot.not_read[..], &snapshot.workloads.not_read].concat();
    Ok(Report { cluster: snapshot.cluster.clone(), time: snapshot.now, classes, not_read })
}

fn class_report(subject: &Subject, request: &Request) -> ClassReport {
    let declared = subject.desired.map(|desired| desired.spec.rollout.join_timeout());
    let join_timeout = request.join_timeout.or(declared).unwrap_or_else(|| RolloutSpec::default().join_timeout());
    let health = assess(subject, join_timeout);
    let nodes = count(subject, subject.claims.iter().copied(), join_timeout);
    let blocked = blockers::blocked(subject);
    let not_joining = health.as_ref().is_some_and(|health| health.not_joining.is_some());
    let (state, message) = state::state(subject, &Findings { nodes, not_joining, blocked: blocked.nodes });

    let is_overdue = |claim: &&&Claim| {
        let age = subject.snapshot.now.duration_since(claim.created);
        claim.stage != Stage::Initialized && claim.deleted_at.is_none() && age >= join_timeout
    };
    let overdue: Vec<_> = subject.claims.iter().filter(is_overdue).map(|claim| claim.name.clone()).collect();
    let remove = || format!("kubectl{} delete nodeclaim {}", request.cluster_flags, overdue.join(" "));
    ClassReport {
        name: subject.name.into(),
        state,
        message,
        nodes,
        node_pools: pools(subject, join_timeout),
        failures: failures(subject, health.as_ref(), join_timeout),
        causes: causes::causes(subject),
        blockers: blocked.blockers,
        remove_command: (!overdue.is_empty()).then(remove),
        never_initialized: overdue,
        held: held(subject),
        changes: changes(subject),
        advice: advice(subject, state, request),
    }
}

fn assess(subject: &Subject, join_timeout: SignedDuration) -> Option<Health> {
    let claims = subject.claims.iter().map(|claim| Arc::new(claim.base.clone())).collect();
    let terms = Terms {
        since: subject.history().iter().find(|change| change.impact != Impact::None).map(|change| change.time.0),
        join_timeout,
        earlier: subject.desired.and_then(|desired| desired.status.nodes.as_ref()),
        now: subject.snapshot.now,
    };
    health::assess(&Usage { claims: Some(claims), ..Usage::default() }, subject.class.map(|class| &class.base), terms)
}

fn count<'a>(subject: &Subject, claims: impl Iterator<Item = &'a Claim>, join_timeout: SignedDuration) -> Counts {
    let mut counts = Counts::default();
    for claim in claims {
        counts.total += 1;
        *match health::standing(claim, join_timeout, subject.snapshot.now) {
            _ if claim.drift.is_some() => &mut counts.drifted,
            Standing::Joined => &mut counts.current,
            Standing::Failed => &mut counts.failed,
            Standing::Joining(_) | Standing::Withdrawn => &mut counts.joining,
        } += 1;
    }
    counts
}

fn pools(subject: &Subject, join_timeout: SignedDuration) -> Vec<PoolReport> {
    let snapshot = subject.snapshot;
    let mut by_pool: BTreeMap<_, _> = subject.pools.iter().map(|pool| (pool.name.as_str(), Vec::new())).collect();
    for claim in &subject.claims {
        by_pool.entry(claim.pool.as_deref().unwrap_or_default()).or_default().push(*claim);
    }
    let pool_report = |(name, claims): (&str, Vec<&Claim>)| {
        let limit = snapshot.pools.get(name).and_then(|pool| blockers::limit(pool, snapshot));
        let replacing = claims.iter().filter(|claim| claim.drift.is_some() && blockers::is_leaving(claim, snapshot));
        PoolReport {
            name: name.into(),
            replacing: replacing.map(|_| 1).sum(),
            nodes: count(subject, claims.into_iter(), join_timeout),
            budget: limit.as_ref().map(|limit| limit.budget.to_string()),
            budget_allows: limit.map(|limit| limit.nodes),
        }
    };
    by_pool.into_iter().map(pool_report).collect()
}

/// By Karpenter's reason, each with the message of its newest NodeClaim.
fn failures(subject: &Subject, health: Option<&Health>, join_timeout: SignedDuration) -> Vec<Group> {
    let has_failed = |claim: &&&Claim| {
        claim.drift.is_none() && health::standing(claim, join_timeout, subject.snapshot.now) == Standing::Failed
    };
    let class = subject.class.map(|class| &class.base);
    let present = subject.claims.iter().rev().filter(has_failed).map(|claim| health::failure(claim, class));
    let remembered = health.into_iter().flat_map(|health| &health.nodes.failures);
    let gone = remembered.filter(|failure| subject.claims.iter().all(|claim| claim.name != failure.name));
    let mut groups = BTreeMap::<String, Group>::new();
    for NodeFailure { reason, message, .. } in present.chain(gone.cloned()) {
        let message = format!("{} ({reason})", text::clip(&message, 300)).trim_start().to_owned();
        groups.entry(reason.clone()).or_insert(Group { reason, count: 0, message }).count += 1;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}

fn held(subject: &Subject) -> Option<Held> {
    let synced = state::withheld(subject)?;
    let change = subject.desired?.status.change.as_ref();
    let is_applied = |hash: &String| subject.history().first().is_some_and(|last| last.hash == *hash);
    let hash = change.map(|change| change.hash.clone()).filter(|hash| !is_applied(hash));
    Some(Held { reason: synced.reason.clone(), message: synced.message.clone(), hash })
}

/// Those of the class, and the latest of each NodePool whose edit has drifted nodes.
fn changes(subject: &Subject) -> Vec<Change> {
    let written = |kind, name: &str, write: &Write| Change {
        time: write.time,
        kind,
        name: name.into(),
        manager: write.manager.clone(),
        paths: Vec::new(),
        hash: None,
        impact: None,
        outcome: None,
    };
    let recorded = subject.history().iter().map(|past| Change {
        time: past.time.0,
        kind: karpenter::KIND,
        name: subject.name.into(),
        manager: past.manager.clone(),
        paths: past.paths.clone(),
        hash: Some(past.hash.clone()),
        impact: Some(past.impact),
        outcome: Some(past.outcome),
    });
    let mut changes: Vec<_> = recorded.collect();
    changes.extend(subject.unrecorded_change().map(|write| written(karpenter::KIND, subject.name, write)));
    let by_pool_edit =
        |claim: &&Claim| matches!(claim.drift.as_deref(), Some("NodePoolDrifted" | "RequirementsDrifted"));
    let edited: BTreeSet<_> = subject.drifted().filter(by_pool_edit).flat_map(|claim| &claim.pool).collect();
    for pool in subject.pools.iter().filter(|pool| edited.contains(&pool.name)) {
        changes.extend(pool.more.metadata.last_change().map(|write| written("NodePool", &pool.name, write)));
    }
    changes.sort_by_key(|change| Reverse(change.time));
    changes
}

fn advice(subject: &Subject, state: State, request: &Request) -> Option<String> {
    let command = |verb| format!("`{NAME} {verb} {}{}`", subject.name, request.cluster_flags);
    let is_rolling_out = subject.history().first().is_some_and(|last| last.outcome == Outcome::RollingOut);
    let exists = subject.class.is_some_and(|class| class.deleted_at.is_none());
    let is_paused = subject.desired.is_some_and(|it| it.status.warnings.iter().any(|one| one.reason == "Paused"));
    Some(match (state, state::withheld(subject).map(|synced| synced.reason.as_str())) {
        _ if is_paused => {
            format!("it is paused, so nothing is repaired, applied or aborted until {}", command("resume"))
        }
        (State::NodesNotJoining | State::NotReady, _) if is_rolling_out && exists => {
            format!("{} goes back to the previous spec, as does a revert in Git", command("abort"))
        }
        (State::NodesNotJoining, _) if subject.drifted().next().is_some() => {
            "undo what made the nodes drift; until then a NodePool budget of nodes: \"0\" keeps the old ones".into()
        }
        (_, Some("Aborted" | "PreflightFailed")) => format!("correct the template, or {}", command("retry")),
        (_, Some("AwaitingApproval")) => format!("{} shows the change and lets it through", command("approve")),
        _ => return None,
    })
}
