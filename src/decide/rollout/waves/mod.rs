//! Waves: which drifted nodes may go now. All others are held.
//!
//! Each group goes through the waves by itself, and starts its next one only when the others have ended theirs:
//!
//! ```text
//!   Waiting ─► Replacing ─► Arriving ─► Baking ─► Waiting ─► … ─► Rest
//!                  ▲            │
//!                  └────────────┘ no pod was tried, so one more node
//! ```
//!
//! A group is known by what its new nodes are launched from. So after a second change, a new AMI or an edit of its
//! NodePool it is another group, and starts from the first wave.
//!
//! | | Asks |
//! |---|---|
//! | `roster` | Which groups are there, and which old nodes has each? |
//! | `position` | How far has one group come? |
//! | `choice` | Which of its nodes go next? |
//! | `trial` | Do its new nodes run their pods? |
//! | `outlook` | What are people told? |
//!
//! Every later release must read what this one stores: add only optional fields.

mod choice;
mod outlook;
mod position;
mod roster;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::outlook::outlook;
use self::position::{Activity, Position};
pub use self::roster::Roster;
use super::evidence::Group;
use super::{Facts, Failure, Rollout, Verdict};
use crate::api::{Approval, Wave};
use crate::decide::backoff::later;
use crate::decide::clearing::Readings;
use crate::health::PodView;
use crate::karpenter::Class;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Waves {
    /// By [`roster::ids`].
    groups: BTreeMap<String, Position>,
    /// When the newest group began. No approval from before that counts.
    began: Timestamp,
    /// How many waves, from the first, a person has let start.
    approved: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    halt: Option<Halt>,
}

/// It outlasts the failure: a crashing pod that has moved back to an old node has not shown that the new ones are good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Halt {
    since: Timestamp,
    why: String,
    /// It ends by itself once none of these has an old node left.
    groups: BTreeSet<String>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub plan: &'a [Wave],
    pub verdict: &'a Verdict,
    pub readings: &'a Readings,
    pub facts: Facts<'a>,
}

/// What the waves need in order to go on.
#[derive(Debug, Default)]
pub struct Needs {
    /// The nodes that may be released next, once it is known what keeps their pods from being evicted.
    pub unread: Vec<String>,
    /// When they may next move with no event.
    pub recheck: Option<Timestamp>,
}

impl Needs {
    /// Whether `time` has come. If not, there is another look when it does.
    fn wait_for(&mut self, time: Timestamp, facts: Facts) -> bool {
        self.recheck = self.recheck.into_iter().chain((time > facts.now).then_some(time)).min();
        time <= facts.now
    }
}

/// Moves the waves on.
pub fn follow(rollout: &mut Rollout, context: Context) -> Needs {
    let (facts, mut needs) = (context.facts, Needs::default());
    let roster = Roster::take(rollout, facts);
    // After a way back, the nodes that it spares look drifted until Karpenter has compared them again.
    let way_back = rollout.since.filter(|_| rollout.is_going_back());
    let is_compared = way_back.is_none_or(|since| needs.wait_for(later(since, facts.release.notices_within), facts));
    let knows_old_nodes = is_compared && rollout.knows_its_leftovers(facts);
    if knows_old_nodes {
        enrol(rollout, &roster, context);
    }
    let (since, waves) = (rollout.since, &mut rollout.waves);
    waves.end_outdated_halt(&roster, context.verdict);
    waves.halt_at_failure(context.verdict, context.plan, facts.now);
    let may_move = waves.halt.is_none() && !facts.class.is_some_and(Class::is_frozen);
    if knows_old_nodes && may_move && facts.pod_view.cache().is_some() {
        waves.start_due(context.plan, facts.now);
        for (position, members) in waves.groups.iter_mut().filter_map(|(id, it)| Some((it, roster.get(id)?))) {
            position.follow(members, since, context, &mut needs);
        }
    }
    if knows_old_nodes {
        waves.drop_finished(&roster, facts);
    }
    needs
}

/// Counts the old nodes of each group, and starts the waves of one that is new.
fn enrol(rollout: &mut Rollout, roster: &Roster, Context { plan, verdict, facts, .. }: Context) {
    rollout.waves.groups.retain(|id, position| roster.get(id).is_some_and(|members| !position.is_outlived(members)));
    for (id, members) in roster.iter() {
        // Holds can outlast the waves that they were for, and are lifted with the same care.
        let is_paced = !plan.is_empty() || members.old.iter().any(|old| old.held_since().is_some());
        let newest = members.old.iter().map(|old| old.claim.created).max();
        if let Some(newest) = newest.filter(|_| is_paced && !rollout.waves.groups.contains_key(id)) {
            let is_failing = rollout.waves.halt.is_some() || !verdict.failures.is_empty();
            rollout.watch_replacement_of(members.group.pool.as_deref().unwrap_or_default(), newest, is_failing);
            rollout.waves.groups.insert(id.clone(), Position::first(newest));
            (rollout.waves.began, rollout.waves.approved) = (facts.now, 0);
        }
        rollout.waves.groups.get_mut(id).into_iter().for_each(|position| position.count(members));
    }
}

impl Waves {
    /// Stops them if anything fails. With no `plan`, someone has decided to let the nodes go.
    pub fn halt_at_failure(&mut self, verdict: &Verdict, plan: &[Wave], now: Timestamp) {
        let failure = verdict.failures.iter().find(|failure| !failure.is_left_over());
        if let Some(failure) = failure.filter(|_| !plan.is_empty() && self.are_under_way() && self.halt.is_none()) {
            let why = format!("{} {}", failure.sentence(), failure.cause());
            self.halt = Some(Halt { since: now, why, groups: self.groups.keys().cloned().collect() });
            self.groups.values_mut().for_each(Position::stop);
        }
    }

    fn end_outdated_halt(&mut self, roster: &Roster, verdict: &Verdict) {
        let is_left = |id: &String| self.groups.contains_key(id) && roster.may_have_old(id);
        self.halt
            .take_if(|halt| verdict.failures.iter().all(Failure::is_left_over) && !halt.groups.iter().any(is_left));
    }

    /// A group that is blocked holds up no other: its NodePool's budget may be closed until the weekend.
    fn start_due(&mut self, plan: &[Wave], now: Timestamp) {
        let slowest =
            self.groups.values().filter(|it| !it.is_blocked && it.activity != Activity::Rest).map(|it| it.wave).min();
        let is_due = |it: &&mut Position| it.activity == Activity::Waiting && Some(it.wave) <= slowest;
        for position in self.groups.values_mut().filter(is_due) {
            match plan.get(position.wave) {
                None => (position.activity, position.old_until) = (Activity::Rest, now),
                Some(wave) if wave.approval == Approval::Manual && self.approved <= position.wave => {}
                Some(_) => position.activity = Activity::Replacing,
            }
        }
    }

    /// A group with no old node left still has its bake, unless nothing can come of that.
    fn drop_finished(&mut self, roster: &Roster, facts: Facts) {
        let can_bake = self.halt.is_none() && !matches!(facts.pod_view, PodView::Denied);
        self.groups.retain(|id, position| roster.may_have_old(id) || (can_bake && position.is_within_wave()));
        if self.groups.is_empty() {
            *self = Self::default();
        }
    }

    pub fn are_under_way(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    /// The NodeClaims that are to be held, and those that are free to go. Nothing is said yet of any other old one.
    pub fn sort<'a>(&self, roster: &Roster<'a>, plan: &[Wave]) -> (BTreeSet<&'a str>, BTreeSet<&'a str>) {
        let (mut held, mut released) = Default::default();
        for (id, members) in roster.iter().filter(|(id, _)| !plan.is_empty() || self.groups.contains_key(*id)) {
            let position = self.groups.get(id).filter(|_| self.halt.is_none());
            for name in members.old.iter().map(|old| old.claim.name.as_str()) {
                let set: &mut BTreeSet<_> =
                    if position.is_some_and(|it| it.has_released(name)) { &mut released } else { &mut held };
                set.insert(name);
            }
        }
        (held, released)
    }

    /// Until its last bake has ended, no workload is proven on a group's new nodes.
    pub(super) fn has_bake_ahead(&self, group: &Group, facts: Facts) -> bool {
        self.are_under_way()
            && self.groups.get(&roster::ids(facts)(group)).is_some_and(|it| it.activity != Activity::Rest)
    }

    /// The first wave that a group waits to have approved.
    fn unapproved(&self, plan: &[Wave]) -> Option<usize> {
        let is_manual = |wave: &usize| plan.get(*wave).is_some_and(|it| it.approval == Approval::Manual);
        let waiting = self.groups.values().filter(|it| it.activity == Activity::Waiting).map(|it| it.wave);
        waiting.filter(|wave| *wave >= self.approved).filter(is_manual).min()
    }

    /// What `approve` names that wave by.
    pub fn awaited_approval(&self, plan: &[Wave]) -> Option<String> {
        Some(format!("{}-{}", self.unapproved(plan)? + 1, self.began.as_millisecond()))
    }

    pub fn approve(&mut self, plan: &[Wave]) {
        self.approved = self.unapproved(plan).map_or(self.approved, |wave| wave + 1);
    }

    /// What `retry` names the halt by.
    pub fn halted(&self) -> Option<String> {
        Some(self.halt.as_ref()?.since.as_millisecond().to_string())
    }

    pub fn resume(&mut self) {
        self.halt = None;
    }

    /// What the next resource of this name needs in order to release nothing early. It has no name and no value of the
    /// spec, and does not change with each node.
    pub fn for_mark(&self) -> Self {
        let halt = self.halt.clone().map(|halt| Halt { why: "A failure has stopped the waves.".into(), ..halt });
        Self { groups: self.groups.iter().map(|(id, it)| (id.clone(), it.for_mark())).collect(), halt, ..*self }
    }
}
