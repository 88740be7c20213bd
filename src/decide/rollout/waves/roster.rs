//! The groups of a class, each with its old nodes: those that are drifted.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::decide::rollout::evidence::Group;
use crate::decide::rollout::{Facts, Rollout, lag};
use crate::health::{Holder, Node};
use crate::karpenter::{NodeClaim, Stage};
use crate::spec;

pub struct Roster<'a> {
    /// By their [`ids`].
    groups: BTreeMap<String, Members<'a>>,
}

pub(super) struct Members<'a> {
    pub group: Group,
    pub old: Vec<Old<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Old<'a> {
    pub claim: &'a NodeClaim,
    pub node: Option<&'a Node>,
}

/// Gives each group its id: a digest of the group and of all that its new nodes are launched from. A new subnet makes no
/// node different.
pub(super) fn ids(facts: Facts) -> impl Fn(&Group) -> String {
    let security_groups: BTreeSet<_> =
        facts.class.iter().flat_map(|class| &class.resolved.security_groups).map(|it| &it.id).collect();
    let spec = facts.class.map(|class| lag::hashed_part(&class.spec));
    move |group| {
        let template = facts.usage.pool(group.pool.as_deref()).map(|pool| &pool.template);
        spec::digest(json!([group, template, security_groups, spec]))
    }
}

impl<'a> Roster<'a> {
    pub fn take(rollout: &Rollout, facts: Facts<'a>) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for claim in facts.usage.pooled().filter(|claim| !rollout.is_rid_of(claim, facts.class)) {
            let old = claim.drift_reason(facts.class).map(|_| Old { claim, node: facts.pod_view.node(claim) });
            groups.entry(Group::of(claim, facts.class)).or_default().extend(old);
        }
        let id = ids(facts);
        let groups = groups.into_iter().map(|(group, old)| (id(&group), Members { group, old }));
        Self { groups: groups.collect() }
    }

    pub(super) fn get(&self, id: &str) -> Option<&Members<'a>> {
        self.groups.get(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Members<'a>)> {
        self.groups.iter()
    }

    /// A group is missing while its NodeClaims cannot be read, or its class is damaged.
    pub(super) fn may_have_old(&self, id: &str) -> bool {
        self.get(id).is_none_or(|members| !members.old.is_empty())
    }
}

impl Old<'_> {
    /// Karpenter has begun on it, and no hold stops that.
    pub fn is_leaving(&self) -> bool {
        self.claim.deleted_at.is_some() || self.node.is_some_and(Node::is_chosen)
    }

    /// Its drain has taken so long that something is in the way.
    pub fn lingers(&self, now: Timestamp) -> bool {
        self.claim.deleted_at.is_some_and(|time| now.duration_since(time) > SignedDuration::from_mins(15))
    }

    pub fn is_unheld(&self) -> bool {
        self.node.is_some_and(|node| !node.hold.is_on())
    }

    pub fn held_since(&self) -> Option<Timestamp> {
        self.node?.hold.reasons.waves
    }

    /// Whether Karpenter would look at it once the waves let go.
    pub fn can_be_released(&self) -> bool {
        let is_ours = |node: &Node| node.hold.holder == Holder::Us && node.hold.reasons.freeze.is_none();
        self.claim.stage == Stage::Initialized && !self.is_leaving() && self.node.is_some_and(is_ours)
    }
}
