//! Do the workloads run on a rollout's nodes?
//!
//! An AMI with a lower file limit joins the cluster like any other, and then every Java pod on it crashes. But pods also
//! crash for a bad release of their own, or in an outage. So a workload fails only if it fails on a new node, and the same
//! revision works on stable nodes, or did.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::SignedDuration;

use super::LISTED;
use super::baseline::Past;
use super::presence::{self, Case, Present, Tally};
use crate::api::{Baseline, Evidence, Group, Source};
use crate::health::{HealthState, Key, PodCache, PodView};
use crate::karpenter::NodeClaim;
use crate::karpenter::label::ARCH;
use crate::rollout::{Fleet, Rollout};
use crate::text;
use crate::time::{Alarm, later};

/// For this long after a rollout has ended and its last pod has moved, a failure on its nodes is still reported.
const AFTERWARDS: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub(super) struct Workloads {
    /// The failures come first, and then the workload that has been awaited for longest.
    pub evidence: Vec<Evidence>,
    /// The latest rollout's baseline, with what the stable nodes show now. None means that pods are not being judged.
    pub baseline: Option<Arc<Baseline>>,
    /// Workloads that fail on new nodes, and have never been seen on an older one.
    pub uncompared: BTreeSet<String>,
}

pub(super) fn judge(fleet: Fleet, alarm: &mut Alarm) -> Workloads {
    let facts = fleet.facts;
    let rollout = fleet.history.latest().filter(|rollout| is_judged(rollout, alarm));
    let remembered = rollout.into_iter().flat_map(Rollout::failures).filter(|it| it.workload.is_some());
    let baseline = rollout.map(|rollout| rollout.status.baseline.clone().unwrap_or_default());
    let mut found = Workloads { evidence: remembered.cloned().collect(), baseline, ..Workloads::default() };
    match facts.pod_view {
        PodView::Denied => {}
        PodView::Read(cache) if facts.usage.claims.is_some() => {
            // A command has no later look, so it compares what it has read even at rest.
            let is_compared = cache.taken.is_some() || (rollout.is_some() && !facts.is_edited);
            if is_compared {
                found.compare(fleet, rollout, cache, alarm);
            }
        }
        _ if rollout.is_some_and(awaits_pods) && facts.usage.claims().any(|claim| fleet.is_new(claim)) => {
            let message = "The pods on the new nodes have yet to be read.".into();
            found.evidence.push(Evidence { subject: "pods".into(), message, ..Evidence::default() });
        }
        _ => {}
    }
    found
}

fn is_judged(rollout: &Rollout, alarm: &mut Alarm) -> bool {
    let Some((ended, rolled_out)) = rollout.status.ended_at.zip(rollout.status.rolled_out_at) else { return true };
    let is_failing = rollout.failures().any(|failure| failure.workload.is_some());
    rollout.status.baseline.is_some() && (is_failing || !alarm.has_passed(later(ended.max(rolled_out), AFTERWARDS)))
}

fn awaits_pods(rollout: &Rollout) -> bool {
    rollout.is_under_way() || rollout.status.rolled_out_at.is_none()
}

/// What it means that some of a workload's pods on new nodes are not well.
enum Outcome {
    Harmless,
    Uncompared,
    Awaited,
    Failed,
}

fn outcome(tally: Tally, past: Past, are_moving: bool) -> Outcome {
    let unready = tally.down() + if are_moving { tally.starting } else { 0 };
    match past {
        Past::None if tally.failing > 0 => Outcome::Uncompared,
        Past::Worked { failed } if tally.failing > failed => Outcome::Failed,
        Past::Worked { failed } | Past::Outage { failed } if unready > failed => Outcome::Awaited,
        Past::Unclear(_) if unready > 0 => Outcome::Awaited,
        Past::None | Past::Broken | Past::Worked { .. } | Past::Outage { .. } | Past::Unclear(_) => Outcome::Harmless,
    }
}

impl Workloads {
    fn compare(&mut self, fleet: Fleet, rollout: Option<&Rollout>, cache: &PodCache, alarm: &mut Alarm) {
        let (facts, clock) = (fleet.facts, fleet.facts.clock());
        let (new, rest): (Vec<_>, Vec<_>) = facts.usage.claims().partition(|claim| fleet.is_new(claim));
        let older = presence::on_older(rest.into_iter().filter(|claim| fleet.is_stable(claim)), cache, facts);
        let present = presence::on_new(&new, cache, facts);
        let mut baseline = self.baseline.as_deref().cloned().unwrap_or_default();
        baseline.note(&older, facts.now);
        let first_launch = new.iter().map(|claim| claim.created).min().unwrap_or_default();
        // Once all pods have arrived, one that starts is a scale-up.
        let are_moving = rollout.is_some_and(|rollout| rollout.status.rolled_out_at.is_none());

        let (mut failures, mut awaited) = (Vec::new(), Vec::new());
        for (group, workloads) in &present {
            let arch = presence::arch_key(group.arch.as_deref());
            for (&workload, presence) in workloads {
                let Some(case) = &presence.worst else { continue };
                let (tally, name) = (presence.tally, case.trouble.workload.as_deref());
                let went_down = |name| cache.went_down(name, first_launch, later(presence.last_launch, AFTERWARDS));
                let past = match baseline.of(workload.and(arch), clock) {
                    Past::None if name.is_some_and(went_down) => Past::Worked { failed: 0 },
                    past => past,
                };
                alarm.set(presence.next_change);
                alarm.set(past.unclear_until());
                let subject = name.unwrap_or("A node");
                match outcome(tally, past, are_moving) {
                    Outcome::Failed => {
                        let message = describe(case, group, tally, older.get(&workload.and(arch)));
                        failures.push(Evidence {
                            group: Some(group.clone()),
                            nodes: presence.failing_on.clone(),
                            workload: Some(workload),
                            unrelated: fleet.leaves_alone(group),
                            ..Evidence::failing(Source::Workloads, subject, message)
                        });
                    }
                    Outcome::Awaited if rollout.is_some_and(awaits_pods) => {
                        let message = format!("{subject} has yet to get ready on {}.", group.describe());
                        awaited.push(Evidence {
                            subject: subject.into(),
                            starting_since: presence.starting_since.filter(|_| tally.down() == 0),
                            ..Evidence::unknown(Source::Workloads, group, message)
                        });
                    }
                    Outcome::Uncompared => self.uncompared.extend(name.map(String::from)),
                    Outcome::Awaited | Outcome::Harmless => {}
                }
            }
        }

        // If its pods have merely left the new nodes, a halted rollout keeps its failure while that revision runs at all.
        let runs = |key| facts.usage.claims().flat_map(|it| presence::members(it, cache)).any(|it| it.workload == key);
        let is_halted = rollout.is_some_and(Rollout::is_halted);
        self.evidence.retain(|it| is_down(it, &present).unwrap_or_else(|| is_halted && it.workload.is_some_and(runs)));
        merge(&mut self.evidence, failures);
        self.evidence.extend(awaited.into_iter().min_by_key(|it| (it.starting_since, it.message.clone())));
        if self.baseline.as_deref().is_some_and(|stored| *stored != baseline) {
            self.baseline = Some(baseline.into());
        }
    }
}

/// Whether the workload is still down on such nodes. None means that it has no pod there that tells.
fn is_down(failure: &Evidence, present: &Present) -> Option<bool> {
    let (like, workload) = (failure.group.as_ref()?.of_any_ami(), failure.workload?);
    let there = present.iter().filter(|(group, _)| like.includes(group));
    let tallies = there.filter_map(|(_, workloads)| Some(workloads.get(&workload)?.tally));
    tallies.filter(|tally| tally.well + tally.down() > 0).map(|tally| tally.down() > 0).max()
}

/// The earliest failures come first, in the latest words. A broken AMI has hundreds, and unrelated ones crowd out none.
fn merge(all: &mut Vec<Evidence>, mut current: Vec<Evidence>) {
    current.sort_by(|a, b| a.message.cmp(&b.message));
    for failure in all.iter_mut() {
        if let Some(index) = current.iter().position(|new| new.is_like(failure)) {
            *failure = current.remove(index);
        }
    }
    all.extend(current);
    all.sort_by_key(|failure| failure.unrelated);
    all.truncate(LISTED);
}

fn describe(Case { trouble, node, .. }: &Case, group: &Group, new: Tally, older: Option<&Tally>) -> String {
    let (failing, total, group) = (new.failing, new.total() as usize, group.describe());
    let before = |they| match older {
        Some(older) => format!("{} of {} well on older nodes", older.well, older.total()),
        None => format!("{they} worked before the change"),
    };
    let finding = match &trouble.workload {
        Some(workload) => {
            let pods = text::count(total, "pod");
            format!("{workload} fails on new nodes of {group}: {failing} of {pods} failing there, and {}", before("it"))
        }
        None => {
            format!("New nodes of {group} join and then break: {failing} of {total} failing, and {}", before("nodes"))
        }
    };
    trouble.told(node, &finding)
}

impl Fleet<'_> {
    /// Whether a pod is down on this node although its workload has worked on stable nodes. A workload that has failed
    /// in the rollouts which were undone gets no time to recover, and any other gets all of it.
    pub fn has_failing_workload(&self, claim: &NodeClaim) -> bool {
        let baseline = self.history.latest().and_then(|rollout| rollout.status.baseline.as_deref());
        let (Some(baseline), Some(cache)) = (baseline, self.facts.pod_view.cache()) else { return false };
        let (arch, clock) = (presence::arch_key(claim.label(ARCH)), self.facts.clock());
        let has_worked = |key: Key| !matches!(baseline.of(key.and(arch), clock), Past::None | Past::Broken);
        let undone = || {
            self.history.started().iter().rev().take_while(|rollout| !rollout.has_succeeded() || rollout.is_rollback())
        };
        let has_failed = |key: Key| undone().flat_map(|it| it.own_failures()).any(|it| it.workload == Some(key));
        presence::members(claim, cache).filter(|member| has_worked(member.workload)).any(|member| {
            let state = member.state(clock).0;
            state == HealthState::Failing || (state == HealthState::Unwell && has_failed(member.workload))
        })
    }
}

/// Returns the failure of pods that are still down on the nodes of a bad rollout.
pub(super) fn on_leftovers(fleet: Fleet) -> Option<Evidence> {
    let (cache, clock) = (fleet.facts.pod_view.cache()?, fleet.facts.clock());
    let mut bad = fleet.leftovers();
    bad.retain(|claim| fleet.is_bad_leftover(claim));
    let nodes = bad.iter().filter_map(|claim| cache.node(claim)).filter(|node| node.is_ready());
    let pods = nodes.flat_map(|node| cache.pods_on(&node.name).map(move |health| (health, &node.name)));
    let failing = pods.filter(|(health, _)| health.state(clock).0 == HealthState::Failing);
    let troubles: Vec<_> = failing.filter_map(|(health, node)| Some((health.trouble.clone()?, node))).collect();
    let (first, node) = troubles.iter().min_by_key(|(trouble, _)| (trouble.budget.is_none(), &trouble.name))?;
    let (workload, pods) = (first.workload.as_deref()?, text::count(troubles.len(), "pod"));
    let finding = format!("{workload} still fails on nodes of the change that was undone, with {pods} failing there");
    Some(Evidence::failing(Source::Leftovers, "nodes left over", first.told(node, &finding)))
}
