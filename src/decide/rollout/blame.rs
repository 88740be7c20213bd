//! Which change is a failure down to? Undoing the wrong one mends nothing, and may replace every node.

use jiff::Timestamp;

use super::evidence::{Evidence, Group};
use super::workloads::Regression;
use super::{Facts, Rollout};
use crate::NAME;
use crate::karpenter::{NodeClaim, NodePool, Stage};
use crate::meta::LastWrite;

#[derive(Clone, Debug, PartialEq)]
pub enum Suspect {
    /// The change that the operator wrote at this time. It is the only suspect that an abort takes back.
    Change(Timestamp),
    /// Someone else's write of the class.
    ClassEdit(LastWrite),
    PoolEdit {
        pool: String,
        write: LastWrite,
    },
    /// The class resolves to this AMI now, with no change of its spec.
    NewAmi(String),
    /// A change that has been taken back, and whose nodes have yet to go.
    TakenBack,
}

impl Suspect {
    pub fn describe(&self) -> String {
        let at = |time: &Timestamp| time.strftime("%F %R UTC").to_string();
        match self {
            Self::Change(time) => format!("the template's change of {}", at(time)),
            Self::ClassEdit(write) => format!("the write of the class by {} at {}", write.manager, at(&write.time)),
            Self::PoolEdit { pool, write } => {
                format!("the write of NodePool {pool} by {} at {}", write.manager, at(&write.time))
            }
            Self::NewAmi(ami) => format!("{ami}, which the class has come to resolve to with no change of its spec"),
            Self::TakenBack => "a change that has been taken back, and ends when its nodes have gone".into(),
        }
    }
}

/// A rollout as the verdict has just found it.
pub(super) struct Inquiry<'a> {
    pub rollout: &'a Rollout,
    /// Most of the class's nodes have joined from it.
    pub is_proven: bool,
    pub evidence: &'a Evidence,
    pub facts: Facts<'a>,
}

impl Inquiry<'_> {
    /// For a class that is not ready. Once most nodes have joined from a change, that has another cause: one stubborn pod
    /// can keep a rollout open for months, and a passing fault in AWS must not then send the whole fleet back.
    pub fn of_class(&self) -> Vec<Suspect> {
        let was_ready = self.rollout.last_good.as_ref().is_none_or(|good| good.was_ready);
        let change = self.change().filter(|_| was_ready && !self.is_proven);
        change.into_iter().chain(self.class_edit(self.newest_joined(|_| true))).collect()
    }

    /// For a NodePool that can launch nothing. The change is to blame only if the NodePool, as it is now, could before.
    pub fn of_pool(&self, pool: &NodePool) -> Vec<Suspect> {
        let could = self.rollout.last_good.as_ref().is_none_or(|good| good.pools.contains(&pool.template));
        let group = Group { pool: Some(pool.name.clone()), ..Group::default() };
        let suspects = self.suspects(&group, could && self.answers_for(&group));
        // An edit that strands a NodePool need not drift a node.
        let newest_joined = self.newest_joined(|other| other.pool == group.pool);
        let write = pool.last_write.clone().filter(|write| suspects.is_empty() && Some(write.time) > newest_joined);
        write.map_or(suspects, |write| vec![Suspect::PoolEdit { pool: pool.name.clone(), write }])
    }

    /// For a group whose nodes do not join.
    pub fn of_group(&self, group: &Group) -> Vec<Suspect> {
        let mut failed_before = self.rollout.last_good.iter().flat_map(|good| &good.failing);
        let is_new = !failed_before.any(|earlier| earlier.includes(group) || group.includes(earlier));
        self.suspects(group, is_new && self.answers_for(group) && !self.rollout.leaves_alone(group, self.facts))
    }

    /// For a workload that fails on a group's nodes. That those have joined proves nothing of their pods.
    pub fn of_regression(&self, Regression { group, was_proven, .. }: &Regression) -> Vec<Suspect> {
        let is_unproven = self.rollout.own_watch().is_some() && !was_proven && self.is_in_scope(group);
        let older = self.claims(group).filter(|claim| claim.drift.is_some()).map(|claim| claim.created).max();
        let watched_from = self.rollout.watch.as_ref().map(|watch| watch.older_until);
        let last_good_node = older.or(watched_from).or_else(|| self.newest_joined(|_| true));
        self.suspects_since(last_good_node, group, is_unproven && !self.rollout.leaves_alone(group, self.facts))
    }

    /// Whatever has changed for the group, and is not yet proven in it.
    fn suspects(&self, group: &Group, may_be_the_change: bool) -> Vec<Suspect> {
        let any_ami = group.of_any_ami();
        self.suspects_since(self.newest_joined(|other| any_ami.includes(other)), group, may_be_the_change)
    }

    /// Someone's write of the class counts only if no good node has been launched since.
    fn suspects_since(
        &self,
        last_good_node: Option<Timestamp>,
        group: &Group,
        may_be_the_change: bool,
    ) -> Vec<Suspect> {
        let change = self.change().filter(|_| may_be_the_change);
        let of_class: Vec<_> = change.into_iter().chain(self.class_edit(last_good_node)).collect();
        let has_moved = of_class.is_empty() && self.claims(group).any(|it| it.drift.as_deref() == Some("AMIDrift"));
        let new_ami = group.ami.clone().filter(|_| has_moved).map(Suspect::NewAmi);
        self.pool_edit(group).into_iter().chain(of_class).chain(new_ami).collect()
    }

    fn change(&self) -> Option<Suspect> {
        self.rollout.since.filter(|_| !self.facts.is_edited).map(Suspect::Change)
    }

    fn is_in_scope(&self, group: &Group) -> bool {
        !self.is_proven || self.evidence.scope.as_ref().is_some_and(|it| it.has(group, self.facts))
    }

    fn answers_for(&self, group: &Group) -> bool {
        self.is_in_scope(group) && !self.evidence.proven.iter().any(|proven| group.includes(proven))
    }

    fn class_edit(&self, newest_joined: Option<Timestamp>) -> Option<Suspect> {
        let write = self.facts.class?.last_change()?;
        (write.manager != NAME && Some(write.time) >= newest_joined).then_some(Suspect::ClassEdit(write))
    }

    /// managedFields does not tell an edit of the template from one of the budgets, but drifted nodes do. Otherwise a
    /// write counts that is newer than the class's, if the NodePool has no node or is known to have another template.
    fn pool_edit(&self, group: &Group) -> Option<Suspect> {
        let pool = self.facts.usage.pool(group.pool.as_deref())?;
        let write = pool.last_write.clone()?;
        let has_drifted = self.claims(group).any(NodeClaim::is_drifted_by_pool);
        let class_changed = self.rollout.since.or_else(|| Some(self.facts.class?.last_write()?.time));
        let mut known = self.rollout.last_good.iter().flat_map(|good| &good.pools).peekable();
        let is_another = known.peek().is_some() && known.all(|template| *template != pool.template);
        let newest_joined = self.newest_joined(|other| other.pool == group.pool);
        let is_untried = newest_joined.is_none_or(|time| is_another && time < write.time);
        (has_drifted || (is_untried && Some(write.time) > class_changed))
            .then(|| Suspect::PoolEdit { pool: pool.name.clone(), write })
    }

    /// Those of the group's NodePool, of any spec.
    fn claims(&self, group: &Group) -> impl Iterator<Item = &NodeClaim> {
        self.facts.usage.claims().filter(move |claim| claim.pool == group.pool)
    }

    fn newest_joined(&self, is_wanted: impl Fn(&Group) -> bool) -> Option<Timestamp> {
        let joined = self.facts.usage.claims().filter(|claim| claim.stage == Stage::Initialized);
        joined.filter(|claim| is_wanted(&Group::of(claim, self.facts.class))).map(|claim| claim.created).max()
    }
}
