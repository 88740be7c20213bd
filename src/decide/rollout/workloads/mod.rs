//! Do the workloads run on a change's nodes?
//!
//! An AMI with a lower file limit joins the cluster like any other, and then every Java pod on it crashes. But pods also
//! crash for a bad release of their own, or in an outage. So one counts only as a *regression*: it fails on a new node,
//! and the same revision works on older nodes, or did.
//!
//! | | Asks |
//! |---|---|
//! | `watch` | For how long are pods read, and which nodes are the new ones? |
//! | `presence` | How does each workload do on the new nodes, and on the older ones? |
//! | `precedent` | How did it do when it was last seen on those? |
//! | `regression` | How is a failure told, and when does it end? |

mod precedent;
mod presence;
mod regression;
#[cfg(test)]
mod tests;
pub(super) mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use self::precedent::{Past, Precedent};
use self::presence::Tally;
pub(super) use self::regression::Regression;
use super::{Facts, Rollout, RolloutState};
use crate::decide::backoff::later;
use crate::health::{Key, PodCache, PodView};
use crate::karpenter::NodeClaim;

/// How long a workload must run on a change's nodes to be proven there.
const PROOF: SignedDuration = SignedDuration::from_mins(10);

/// What the pods on a change's nodes have shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Shown {
    /// The workloads that are proven, each with its group.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    proven: BTreeSet<Key>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regressions: Vec<Regression>,
    /// Since when no old node has been left, and every pod that moved has been ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    settled: Option<Timestamp>,
}

impl Shown {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

/// What has moved to the new nodes, and has yet to get ready.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Awaited {
    /// Since when, if it is merely starting.
    pub starting_since: Option<Timestamp>,
    pub message: String,
}

#[derive(Default)]
pub(super) struct Workloads {
    pub shown: Shown,
    pub precedent: Arc<Precedent>,
    /// One that is down, or else the one that has been starting for longest.
    pub awaited: Option<Awaited>,
    /// Workloads that fail on new nodes, and have never been seen on an older one.
    pub uncompared: BTreeSet<String>,
    pub next_deadline: Option<Timestamp>,
}

pub(super) fn judge(rollout: &Rollout, shown: Shown, facts: Facts) -> Workloads {
    let precedent = rollout.watch.as_ref().map(|watch| watch.precedent.clone()).unwrap_or_default();
    let mut found = Workloads { shown, precedent, ..Workloads::default() };
    match facts.pod_view {
        // The operator reads pods for some other class, and may stop before it has seen a regression end.
        PodView::Read(pod_cache) if rollout.watch.is_none() && pod_cache.taken.is_none() => {}
        PodView::Read(pod_cache) if facts.usage.claims.is_some() => found.compare(rollout, pod_cache, facts),
        PodView::Denied => {}
        _ if found.are_moving(rollout) && facts.usage.claims().any(rollout.new_nodes(facts)) => {
            let message = "The pods on the new nodes have yet to be read.".into();
            found.awaited = Some(Awaited { starting_since: None, message });
        }
        _ => {}
    }
    found
}

/// What it means that some of a workload's pods on new nodes are not well.
enum Outcome {
    Harmless,
    Uncompared,
    Awaited,
    Regressed,
}

fn outcome(tally: Tally, past: Past, are_moving: bool) -> Outcome {
    let unready = tally.down() + if are_moving { tally.starting } else { 0 };
    match past {
        Past::None if tally.failing > 0 => Outcome::Uncompared,
        Past::Worked { failed } if tally.failing > failed => Outcome::Regressed,
        Past::Worked { failed } if unready > failed => Outcome::Awaited,
        Past::Unclear(_) if unready > 0 => Outcome::Awaited,
        Past::None | Past::Broken | Past::Worked { .. } | Past::Unclear(_) => Outcome::Harmless,
    }
}

impl Workloads {
    /// Once all have arrived, a pod that starts is a scale-up.
    fn are_moving(&self, rollout: &Rollout) -> bool {
        rollout.watch.is_some() && (self.shown.settled.is_none() || rollout.waves.are_under_way())
    }

    fn compare(&mut self, rollout: &Rollout, pod_cache: &PodCache, facts: Facts) {
        let (is_new, clock) = (rollout.new_nodes(facts), facts.clock());
        let (new, rest): (Vec<_>, Vec<_>) = facts.usage.claims().partition(|claim| is_new(claim));
        let is_older = |claim: &&NodeClaim| rollout.watch.as_ref().is_none_or(|it| claim.created <= it.older_until);
        let older = presence::on_older(rest.into_iter().filter(is_older), pod_cache, facts);
        let present = presence::on_new(&new, pod_cache, facts);
        let is_late = rollout.state == RolloutState::Proven && !self.shown.proven.is_empty();
        let precedent = self.precedent.noting(&older, is_late, facts.now);
        let first_launch = new.iter().map(|claim| claim.created).min().unwrap_or_default();

        let (mut regressions, mut deadlines) = (Vec::new(), Vec::new());
        for (group, workloads) in &present {
            let (arch, place) = (presence::arch_key(group.arch.as_deref()), Key::of(&[&group.describe()]));
            let has_run_there = workloads.keys().any(|workload| self.shown.proven.contains(&workload.and(place)));
            let has_bake_ahead = rollout.waves.has_bake_ahead(group, facts);
            for (&workload, presence) in workloads {
                let (tally, past) = (presence.tally, precedent.of(workload.and(arch), clock));
                let was_proven = self.shown.proven.contains(&workload.and(place))
                    || (has_run_there && precedent.is_latecomer(workload.and(arch)));
                let may_be_proven = tally.down() == 0 && !was_proven && past != Past::None && !has_bake_ahead;
                let proof = presence.well_since.filter(|_| may_be_proven);
                let proof = proof.map(|since| later(since.max(rollout.since.unwrap_or(since)), PROOF));
                self.shown.proven.extend(proof.filter(|time| *time <= clock.now).map(|_| workload.and(place)));
                deadlines.extend([proof, presence.next_change, past.unclear_until()]);

                let Some(case) = &presence.worst else { continue };
                let name = case.trouble.workload.as_deref();
                let went_down = |name| pod_cache.went_down(name, first_launch, later(presence.last_launch, PROOF));
                let past = match past {
                    Past::None if name.is_some_and(went_down) => Past::Worked { failed: 0 },
                    _ => past,
                };
                match outcome(tally, past, self.are_moving(rollout)) {
                    Outcome::Regressed => {
                        let message = regression::describe(case, group, tally, older.get(&workload.and(arch)));
                        regressions.push(Regression { workload, group: group.clone(), message, was_proven });
                    }
                    Outcome::Awaited if (!was_proven || has_bake_ahead) && rollout.watch.is_some() => {
                        let awaited = Awaited {
                            starting_since: presence.starting_since.filter(|_| tally.down() == 0),
                            message: format!(
                                "{} has yet to get ready on {}.",
                                name.unwrap_or("A node"),
                                group.describe()
                            ),
                        };
                        self.awaited = self.awaited.take().into_iter().chain([awaited]).min();
                    }
                    Outcome::Uncompared => self.uncompared.extend(name.map(String::from)),
                    Outcome::Awaited | Outcome::Harmless => {}
                }
            }
        }

        // If its pods have merely left the new nodes, a change that has failed stays so while that revision runs at all.
        let runs =
            |key| facts.usage.claims().flat_map(|it| presence::members(it, pod_cache)).any(|it| it.workload == key);
        let mut remembered = std::mem::take(&mut self.shown.regressions);
        remembered.retain(|it| {
            it.lasts(&present).unwrap_or_else(|| rollout.state == RolloutState::Failed && runs(it.workload))
        });
        self.shown.regressions = regression::merged(remembered, regressions);
        self.next_deadline = deadlines.into_iter().flatten().filter(|time| *time > facts.now).min();
        if precedent != *self.precedent {
            self.precedent = precedent.into();
        }
    }
}
