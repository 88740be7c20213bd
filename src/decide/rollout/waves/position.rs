//! How far one group has come through the waves.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::roster::{Members, Old};
use super::trial::{self, Trial};
use super::{Context, Needs, choice};
use crate::api::Wave;
use crate::decide::backoff::later;
use crate::decide::rollout::Facts;
use crate::karpenter::{Stage, budget};

/// Karpenter may have chosen a node just before its hold, and shows that only a moment later.
const SETTLING: SignedDuration = SignedDuration::from_secs(5);
/// Karpenter collects pending pods for up to ten seconds before it makes a NodeClaim for them.
const RESCHEDULING: SignedDuration = SignedDuration::from_secs(15);
/// The least and the most time that Karpenter gets to begin on a released node. It looks every ten seconds.
const PATIENCE: (SignedDuration, SignedDuration) = (SignedDuration::from_secs(20), SignedDuration::from_mins(2));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    /// An index into `spec.rollout.waves`, or past its end for the rest.
    pub wave: usize,
    pub activity: Activity,
    /// No old node was launched after this. Only a later one can show that the new ones work.
    pub old_until: Timestamp,
    /// How many old nodes it has had, and how many have gone for whatever reason. New nodes count in neither.
    pub size: usize,
    pub gone: usize,
    /// So many must go even if the wave is smaller, because those before them tried no pod.
    at_least: usize,
    /// The NodeClaims that are free to go.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    released: BTreeSet<String>,
    /// Those that were, and that Karpenter did not begin on.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    passed_over: BTreeSet<String>,
    /// Since when Karpenter has been free to begin on one, and has not.
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_since: Option<Timestamp>,
    /// None of its nodes can go.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_blocked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Activity {
    /// For the other groups to end the wave before, or for approval.
    #[default]
    Waiting,
    Replacing,
    /// The wave's old nodes have been gone since then, and their pods are on their way.
    Arriving(Timestamp),
    Baking(Timestamp),
    /// Every old node is free to go.
    Rest,
}

impl Position {
    pub fn first(old_until: Timestamp) -> Self {
        Self { old_until, ..Self::default() }
    }

    pub fn has_released(&self, claim: &str) -> bool {
        self.activity == Activity::Rest || self.released.contains(claim)
    }

    /// One stubborn pod can keep a group at the rest for months. Drift that comes in that time has waves of its own.
    pub fn is_outlived(&self, members: &Members) -> bool {
        self.activity == Activity::Rest && members.old.iter().any(|old| old.claim.created > self.old_until)
    }

    pub fn is_within_wave(&self) -> bool {
        !matches!(self.activity, Activity::Waiting | Activity::Rest)
    }

    /// Whether this wave has had to release more nodes for that.
    pub fn has_tried_no_pod(&self) -> bool {
        self.at_least > 0
    }

    /// How many are to have gone when the wave ends.
    pub fn quota(&self, wave: &Wave) -> usize {
        wave.share_of(self.size).max(self.at_least)
    }

    /// Karpenter marks nodes one by one, so the group may grow while a released one goes.
    pub fn count(&mut self, members: &Members) {
        if self.activity == Activity::Rest {
            return;
        }
        let left: BTreeSet<_> = members.old.iter().map(|old| &old.claim.name).collect();
        let went = self.released.extract_if(.., |name| !left.contains(name)).count();
        self.gone = self.gone.saturating_add(went).max(self.size.saturating_sub(left.len()));
        self.size = self.gone.saturating_add(left.len());
    }

    /// Takes back what is released. A bake that was under way starts again.
    pub fn stop(&mut self) {
        (self.released, self.passed_over, self.idle_since, self.is_blocked) = Default::default();
        if self.is_within_wave() {
            self.activity = Activity::Replacing;
        }
    }

    pub fn for_mark(&self) -> Self {
        let activity = if let Activity::Arriving(_) = self.activity { Activity::Replacing } else { self.activity };
        let (wave, old_until, size, at_least) = (self.wave, self.old_until, self.size, self.at_least.min(1));
        Self { wave, activity, old_until, size, at_least, ..Self::default() }
    }

    /// `written` is when the class was.
    pub fn follow(&mut self, members: &Members, written: Option<Timestamp>, context: Context, needs: &mut Needs) {
        let facts = context.facts;
        let Some(wave) = context.plan.get(self.wave).filter(|_| self.is_within_wave()) else {
            // The wave that it was in has been taken out of the spec.
            if self.is_within_wave() {
                self.stop();
                self.activity = Activity::Waiting;
            }
            return;
        };
        let trial = |moment| trial::judge(&members.group, self, moment, context.verdict, facts);
        match self.activity {
            Activity::Waiting | Activity::Rest => {}
            Activity::Replacing => self.replace(wave, members, written, context, needs),
            Activity::Arriving(since) => match trial(since) {
                Trial::Running => self.activity = Activity::Baking(facts.now),
                Trial::NoPod if members.old.is_empty() && needs.wait_for(later(since, RESCHEDULING), facts) => {
                    self.end_wave()
                }
                Trial::NoPod if needs.wait_for(later(since, RESCHEDULING), facts) => {
                    (self.at_least, self.activity) = (self.gone.saturating_add(1), Activity::Replacing);
                }
                Trial::NoPod | Trial::Awaiting(_) => {}
            },
            Activity::Baking(since) => match trial(later(since, wave.bake())) {
                Trial::NoPod => self.activity = Activity::Arriving(facts.now),
                Trial::Running if needs.wait_for(later(since, wave.bake()), facts) => self.end_wave(),
                Trial::Running | Trial::Awaiting(_) => {}
            },
        }
    }

    fn end_wave(&mut self) {
        (self.wave, self.activity, self.at_least) = (self.wave.saturating_add(1), Activity::Waiting, 0);
    }

    /// Keeps as many nodes free to go as the wave has yet to replace. One that goes unasked takes the place of one that
    /// was released, unless its drain hangs.
    fn replace(
        &mut self,
        wave: &Wave,
        members: &Members,
        written: Option<Timestamp>,
        context: Context,
        needs: &mut Needs,
    ) {
        let (facts, due) = (context.facts, self.quota(wave).saturating_sub(self.gone));
        let counts = |old: &&Old| !old.lingers(facts.now) || self.released.contains(&old.claim.name);
        let (leaving, staying): (Vec<&Old>, Vec<_>) =
            members.old.iter().filter(counts).partition(|old| old.is_leaving());
        let (released, others): (Vec<&Old>, Vec<_>) =
            staying.into_iter().partition(|old| self.released.contains(&old.claim.name));
        let room = due.saturating_sub(leaving.len());
        released.iter().skip(room).for_each(|old| _ = self.released.remove(&old.claim.name));
        if due == 0 && leaving.is_empty() {
            self.stop();
            self.activity = Activity::Arriving(facts.now);
            return;
        }

        let last_hold = others.iter().filter_map(|old| old.held_since()).chain(written).max();
        let is_settled = !others.iter().any(|old| old.is_unheld())
            && last_hold.is_none_or(|time| needs.wait_for(later(time, SETTLING), facts));
        let candidates: Vec<_> = others.into_iter().filter(|old| old.can_be_released()).collect();
        let wanted = room.saturating_sub(released.len()).min(candidates.len());
        if wanted == 0 {
            self.swap_if_idle(members, &candidates, context, needs);
        } else if is_settled {
            match choice::choose(&candidates, wanted, &self.passed_over, members, context) {
                Ok(chosen) => {
                    self.released.extend(chosen);
                    self.idle_since = None;
                }
                Err(unread) => needs.unread.extend(unread),
            }
        }
    }

    /// Only Karpenter's own simulation knows all that can keep a node, so one that it leaves be makes way for another.
    fn swap_if_idle(&mut self, members: &Members, candidates: &[&Old], context: Context, needs: &mut Needs) {
        let facts = context.facts;
        let is_moving = members.old.iter().any(|old| old.is_leaving() && !old.lingers(facts.now));
        let hangs = members.old.iter().any(|old| old.lingers(facts.now) && self.released.contains(&old.claim.name));
        let pace = pool_pace(members.group.pool.as_deref(), facts);
        if is_moving || hangs || pace != PoolPace::Free {
            (self.idle_since, self.is_blocked) = (None, !is_moving && (hangs || pace == PoolPace::Closed));
            return;
        }
        let patience = facts.join_timeout.clamp(PATIENCE.0, PATIENCE.1);
        if !needs.wait_for(later(*self.idle_since.get_or_insert(facts.now), patience), facts) {
            return;
        }
        let is_untried = |old: &&Old| !self.passed_over.contains(&old.claim.name) && !choice::is_blocked(old, context);
        if !candidates.iter().any(is_untried) {
            (self.is_blocked, self.passed_over) = (true, BTreeSet::new());
        }
        if !candidates.is_empty() {
            self.idle_since = None;
            self.passed_over.append(&mut self.released);
        }
    }
}

/// Whether Karpenter could begin on one more node of a NodePool.
#[derive(PartialEq)]
enum PoolPace {
    Free,
    /// Those that are leaving use up its budget.
    Busy,
    Closed,
}

fn pool_pace(name: Option<&str>, facts: Facts) -> PoolPace {
    let nodes = facts.usage.claims().filter(|claim| claim.pool.as_deref() == name && claim.stage == Stage::Initialized);
    let leaving = nodes.clone().map(|claim| Old { claim, node: facts.pod_view.node(claim) });
    let leaving = leaving.filter(|old| old.is_leaving() && !old.lingers(facts.now));
    let limit = facts.usage.pool(name).and_then(|pool| budget::limit(&pool.budgets, nodes.map(|_| 1).sum(), facts.now));
    match limit.map(|limit| limit.nodes) {
        Some(0) => PoolPace::Closed,
        Some(limit) if limit <= leaving.map(|_| 1).sum() => PoolPace::Busy,
        _ => PoolPace::Free,
    }
}
