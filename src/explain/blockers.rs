//! What keeps Karpenter from replacing each drifted node, or from draining one that leaves for another cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::inventory::{ClassView, Inventory};
use super::objects::{Claim, Event, Pool};
use super::pools::NO_CAPACITY;
use super::report::{Blocker, BlockerReason as Reason};
use super::{few, unschedulable};
use crate::health::eviction::{PodBlock, Shortage};
use crate::health::{Holder, Node};
use crate::karpenter::budget::{self, Limit, Opening};
use crate::karpenter::{NodePool, Stage};
use crate::rollout::holds::HoldReason;
use crate::text;

/// A launch takes a few seconds.
const SLOW_LAUNCH: SignedDuration = SignedDuration::from_secs(30);
pub const SLOW_TERMINATION: SignedDuration = SignedDuration::from_mins(15);

/// One thing that holds one node. Blocks that differ only in their objects are told together.
#[derive(Clone)]
struct Block {
    reason: Reason,
    /// Words that go before and after the names of the objects.
    phrase: (String, String),
    objects: Vec<String>,
    until: Option<Timestamp>,
}

impl Block {
    fn new(reason: Reason, before: &str, object: &str, after: impl Into<String>) -> Self {
        Self { reason, phrase: (before.into(), after.into()), objects: vec![object.into()], until: None }
    }
}

pub struct Blocked {
    /// Those that hold the most nodes first.
    pub blockers: Vec<Blocker>,
    /// How many drifted nodes have at least one.
    pub drifted: usize,
    /// And how many others.
    pub leaving: usize,
}

pub fn blocked(view: &ClassView) -> Blocked {
    let inventory = view.inventory;
    let cluster_block = unlaunched(inventory);
    let mut pool_blocks = BTreeMap::new();
    let mut groups = BTreeMap::<_, (BTreeSet<&str>, BTreeSet<String>)>::new();
    let stuck: Vec<_> =
        view.claims.iter().copied().filter(|it| it.drift.is_none() && is_stuck_draining(it, view)).collect();
    for claim in view.drifted().chain(stuck.iter().copied()) {
        let mut blocks = own_blocks(claim, view);
        if !is_leaving(claim, inventory) {
            let pool = claim.pool.as_deref().unwrap_or_default();
            blocks.extend(cluster_block.clone());
            blocks.extend(pool_blocks.entry(pool).or_insert_with(|| pool_block(pool, view)).clone());
            if blocks.is_empty() {
                blocks.extend(unschedulable(claim, view));
            }
        }
        for Block { reason, phrase, objects, until } in blocks {
            let (claims, all_objects) = groups.entry((reason, phrase, until)).or_default();
            claims.insert(&claim.name);
            all_objects.extend(objects);
        }
    }
    let nodes = groups.values().flat_map(|(claims, _)| claims).collect::<BTreeSet<_>>().len();
    let mut blockers = Vec::new();
    for ((reason, (before, after), until), (claims, objects)) in groups {
        let message = format!("{before} {}{after}", few(&objects));
        blockers.push(Blocker { reason, count: claims.len(), objects: objects.into_iter().collect(), message, until });
    }
    // Failing pods come first: they are the cause, and the budgets that they use up only look like it.
    let is_spent = |blocker: &Blocker| blocker.objects.iter().any(|name| view.stuck.spent_budgets.contains_key(name));
    blockers.sort_by_key(|blocker| Reverse((is_spent(blocker), blocker.count)));
    Blocked { blockers, drifted: nodes.saturating_sub(stuck.len()), leaving: stuck.len() }
}

/// In any drain a PodDisruptionBudget waits for the pods that have just been evicted. That alone is not being stuck.
fn is_stuck_draining(claim: &Claim, view: &ClassView) -> bool {
    let is_passing =
        |block: &PodBlock| matches!(block, PodBlock::Budget { shortage: Shortage::OtherPods | Shortage::ThisPod, .. });
    let mut pods = view.inventory.workloads.pod_blocks.get(node_name(claim)).into_iter().flatten();
    claim
        .deleted_at
        .is_some_and(|deleted| view.inventory.now.duration_since(deleted) > SLOW_TERMINATION || !pods.all(is_passing))
}

/// Whether Karpenter is launching its replacement, or draining it.
pub fn is_leaving(claim: &Claim, inventory: &Inventory) -> bool {
    claim.deleted_at.is_some() || claim.is("DisruptionReason") || node(claim, inventory).is_some_and(Node::is_chosen)
}

/// The budget that decides for a NodePool now.
pub fn limit<'a>(pool: &'a Pool, inventory: &Inventory) -> Option<Limit<'a>> {
    budget::limit(&pool.budgets, budgeted(pool, inventory).map(|_| 1).sum(), inventory.now)
}

/// The nodes that a NodePool's budgets count, whichever class they were launched from.
fn budgeted<'a>(pool: &Pool, inventory: &'a Inventory) -> impl Iterator<Item = &'a Claim> {
    let own = inventory.claims.iter().filter(|claim| claim.pool.as_ref() == Some(&pool.name));
    own.filter(|claim| claim.stage == Stage::Initialized && !claim.is("InstanceTerminating"))
}

fn node<'a>(claim: &Claim, inventory: &'a Inventory) -> Option<&'a Node> {
    inventory.workloads.node(claim)
}

/// Karpenter neither provisions nor disrupts while any NodeClaim, of any class, has no instance.
fn unlaunched(inventory: &Inventory) -> Option<Block> {
    let is_stuck = |claim: &&Claim| {
        let is_slow = inventory.now.duration_since(claim.created) > SLOW_LAUNCH;
        claim.stage == Stage::Pending && (is_slow || claim.obstacle.is_some())
    };
    let objects: Vec<_> = inventory.claims.iter().filter(is_stuck).map(|claim| claim.name.clone()).collect();
    let block =
        Block::new(Reason::NodeClaimNotLaunched, "Karpenter disrupts nothing while NodeClaim", "", " cannot launch");
    (!objects.is_empty()).then_some(Block { objects, ..block })
}

fn pool_block(name: &str, view: &ClassView) -> Option<Block> {
    let Some(pool) = view.inventory.pools.get(name) else {
        return Some(Block::new(Reason::NodePoolMissing, "NodePool", name, " does not exist"));
    };
    let at_limit = || Block::new(Reason::NodePoolAtLimit, "NodePool", name, format!(" {}", NodePool::AT_LIMIT));
    budget_block(pool, view).or_else(|| pool.is_static_at_limit.then(at_limit)).or_else(|| no_capacity(pool, view))
}

fn budget_block(pool: &Pool, view: &ClassView) -> Option<Block> {
    let inventory = view.inventory;
    let Limit { nodes, budget } = limit(pool, inventory)?;
    let block =
        |reason, after: &str| Block::new(reason, "the budget of NodePool", &pool.name, format!(" ({budget}) {after}"));
    if !budget.is_readable() {
        return Some(block(Reason::BudgetInvalid, "is not valid cron to Karpenter, which then allows none"));
    }
    let closed = match budget::next_opening(&pool.budgets, inventory.now) {
        Opening::At(time) if time <= inventory.now => None,
        Opening::At(time) => Some(Block { until: Some(time), ..block(Reason::Budget, "allows none") }),
        Opening::Never => Some(block(Reason::Budget, "allows none, and no window ever opens")),
        Opening::Unknown => Some(block(Reason::Budget, "allows none")),
    };
    // Nodes that are on their way out use the budget too, but that is a rollout at its pace.
    let is_stuck = |claim: &&Claim| match claim.deleted_at {
        Some(_) => !own_blocks(claim, view).is_empty(),
        None => !is_leaving(claim, inventory) && node(claim, inventory).is_some_and(|node| !node.is_ready()),
    };
    let stuck: Vec<_> = budgeted(pool, inventory).filter(is_stuck).map(node_name).collect();
    let used_up = || block(Reason::BudgetUsedUp, &format!("is used up by NotReady or draining {}", few(&stuck)));
    closed.or_else(|| (!stuck.is_empty() && stuck.len() >= nodes as usize).then(used_up))
}

/// Karpenter deletes such a NodeClaim at once, so all that is left is an Event that bears its generated name.
fn no_capacity(pool: &Pool, view: &ClassView) -> Option<Block> {
    let inventory = view.inventory;
    let is_ours = |event: &&Event| event.involved_object.name.rsplit_once('-').is_some_and(|(of, _)| of == pool.name);
    let event =
        inventory.workloads.recent(NO_CAPACITY, inventory.now).filter(is_ours).max_by_key(|it| it.last_timestamp)?;
    let mut own = inventory.claims.iter().filter(|claim| claim.pool.as_ref() == Some(&pool.name));
    if own.any(|claim| claim.stage >= Stage::Launched && Some(claim.created) >= event.last_timestamp) {
        return None;
    }
    let why = event.message.split_once(" event: ").map_or(event.message.as_str(), |(_, why)| why);
    let why = view.scrub(why);
    Some(Block::new(
        Reason::InsufficientCapacity,
        "no capacity for NodePool",
        &pool.name,
        format!(": {}", text::clip(&why, 160)),
    ))
}

fn unschedulable(claim: &Claim, view: &ClassView) -> Option<Block> {
    let events = view.inventory.workloads.recent("DisruptionBlocked", view.inventory.now);
    let event = events.filter(|event| event.involved_object.name == claim.name).max_by_key(|it| it.last_timestamp)?;
    let name = claim.pool.as_deref()?;
    let (pod, why) = unschedulable::read(&event.message, view.inventory.pools.get(name).map(|pool| &pool.base))?;
    let why =
        why.map_or("compare what it asks for with that NodePool's requirements".into(), |why| text::clip(why, 160));
    let after = format!(", nor could a new one of NodePool {name}: {why}");
    Some(Block::new(Reason::PodsUnschedulable, "no other node could take pod", pod, after))
}

/// What is wrong with the node itself, or runs on it.
fn own_blocks(claim: &Claim, view: &ClassView) -> Vec<Block> {
    let (name, inventory) = (node_name(claim), view.inventory);
    let pods = inventory.workloads.pod_blocks.get(name).into_iter().flatten().map(|it| pod_block(it, view));
    let grace = claim.termination_grace_period();
    match claim.deleted_at {
        // A drain waits for its pods until the grace period, if there is one, has passed.
        Some(deleted) => {
            let forced = claim.drain_ends();
            let pods = pods.map(|Block { reason, phrase: (before, after), objects, until }| {
                let phrase = (format!("draining, but {before}"), after);
                Block { reason, phrase, objects, until: until.into_iter().chain(forced).min() }
            });
            let mut blocks: Vec<_> = pods.collect();
            if blocks.is_empty() && inventory.now.duration_since(deleted) > SLOW_TERMINATION {
                blocks.push(Block::new(
                    Reason::NodeTerminating,
                    "node",
                    name,
                    " is still terminating after 15 minutes",
                ));
            }
            blocks
        }
        None if is_leaving(claim, inventory) => Vec::new(),
        None if claim.is_rebooting => {
            let after = " is rebooting for repair, and Karpenter replaces it only afterwards";
            vec![Block::new(Reason::NodeNotInitialized, "NodeClaim", &claim.name, after)]
        }
        None if claim.stage != Stage::Initialized => {
            let after = " is not initialized, so Karpenter does not replace it";
            vec![Block::new(Reason::NodeNotInitialized, "NodeClaim", &claim.name, after)]
        }
        // With a grace period, pods do not keep Karpenter from starting on a node.
        None => {
            pods.filter(|_| grace.is_none()).chain(node(claim, inventory).and_then(|it| hold_block(it, view))).collect()
        }
    }
}

/// A node that merely waits for its wave is not blocked.
fn hold_block(node: &Node, view: &ClassView) -> Option<Block> {
    let (reason, before) = match (node.hold.holder, HoldReason::of(node.hold, view.keeper().keeps()).next()) {
        (Holder::Others, _) => (Reason::NodeDoNotDisrupt, "karpenter.sh/do-not-disrupt is on node"),
        (Holder::Us, Some(HoldReason::Freeze)) => (Reason::Frozen, "a freeze holds node"),
        (Holder::Us, Some(HoldReason::Abandoned)) => {
            (Reason::HoldAbandoned, "a deleted or paused DesiredNodeClass has left a hold on node")
        }
        (Holder::Us | Holder::Nobody, _) => return None,
    };
    Some(Block::new(reason, before, &node.name, ""))
}

fn pod_block(block: &PodBlock, view: &ClassView) -> Block {
    let (before, objects, after) = block.phrase();
    let plain = |reason, until| Block { reason, phrase: (before.into(), after.clone()), objects, until };
    match block {
        PodBlock::DoNotDisrupt { until, .. } => plain(Reason::PodDoNotDisrupt, *until),
        PodBlock::OverlappingBudgets { .. } => plain(Reason::OverlappingPodDisruptionBudgets, None),
        PodBlock::Budget { name, shortage, .. } => {
            let Some(pod) = view.stuck.spent_budgets.get(name) else { return plain(Reason::PodDisruptionBudget, None) };
            let way_out = match shortage {
                Shortage::Deadlock { .. } => ", not even of its failing pods, so delete those on drifted nodes",
                _ => "",
            };
            let before = format!("pod {} is failing: {}. It uses up {before}", pod.name, pod.reason);
            Block::new(Reason::PodDisruptionBudget, &before, name, format!(", which{after}{way_out}"))
        }
    }
}

fn node_name(claim: &Claim) -> &str {
    claim.node.as_deref().unwrap_or(&claim.name)
}
