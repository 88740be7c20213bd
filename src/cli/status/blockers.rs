//! What keeps Karpenter from replacing each drifted node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::few;
use super::objects::{Claim, Event, Node, Pool};
use super::pods::PodBlock;
use super::report::{Blocker, BlockerReason as Reason};
use super::snapshot::{Snapshot, Subject};
use crate::karpenter::Stage;
use crate::karpenter::budget::{self, Limit, Opening};
use crate::spec::redact;
use crate::text;

/// A launch takes a few seconds.
const SLOW_LAUNCH: SignedDuration = SignedDuration::from_secs(30);
const SLOW_TERMINATION: SignedDuration = SignedDuration::from_mins(15);
/// Karpenter repeats an Event while its cause lasts, and its client lets one through every five minutes.
const EVENTS_LAST: SignedDuration = SignedDuration::from_mins(8);

/// One thing that holds one node. Holds that differ only in their objects are told together.
#[derive(Clone)]
struct Hold {
    reason: Reason,
    /// Words that go before and after the names of the objects.
    phrase: (String, String),
    objects: Vec<String>,
    until: Option<Timestamp>,
}

impl Hold {
    fn new(reason: Reason, before: &str, object: &str, after: impl Into<String>) -> Self {
        Self { reason, phrase: (before.into(), after.into()), objects: vec![object.into()], until: None }
    }
}

pub struct Blocked {
    /// Those that hold the most nodes first.
    pub blockers: Vec<Blocker>,
    /// How many drifted nodes have at least one.
    pub nodes: usize,
}

pub fn blocked(subject: &Subject) -> Blocked {
    let snapshot = subject.snapshot;
    let cluster_hold = unlaunched(snapshot);
    let mut pool_holds = BTreeMap::new();
    let mut groups = BTreeMap::<_, (BTreeSet<&str>, BTreeSet<String>)>::new();
    for claim in subject.drifted() {
        let mut holds = own_holds(claim, snapshot);
        if !is_leaving(claim, snapshot) {
            let pool = claim.pool.as_deref().unwrap_or_default();
            holds.extend(cluster_hold.clone());
            holds.extend(pool_holds.entry(pool).or_insert_with(|| pool_hold(pool, subject)).clone());
            if holds.is_empty() {
                holds.extend(unschedulable(claim, snapshot));
            }
        }
        for Hold { reason, phrase, objects, until } in holds {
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
    blockers.sort_by_key(|blocker| Reverse(blocker.count));
    Blocked { blockers, nodes }
}

/// Whether Karpenter is launching its replacement, or draining it.
pub fn is_leaving(claim: &Claim, snapshot: &Snapshot) -> bool {
    claim.deleted_at.is_some() || claim.is("DisruptionReason") || node(claim, snapshot).is_some_and(|n| n.is_tainted)
}

/// The budget that decides for a NodePool now.
pub fn limit<'a>(pool: &'a Pool, snapshot: &Snapshot) -> Option<Limit<'a>> {
    budget::limit(pool.budgets(), budgeted(pool, snapshot).map(|_| 1).sum(), snapshot.now)
}

/// The nodes that a NodePool's budgets count, whichever class they were launched from.
fn budgeted<'a>(pool: &Pool, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Claim> {
    let own = snapshot.claims.iter().filter(|claim| claim.pool.as_ref() == Some(&pool.name));
    own.filter(|claim| claim.stage == Stage::Initialized && !claim.is("InstanceTerminating"))
}

fn node<'a>(claim: &Claim, snapshot: &'a Snapshot) -> Option<&'a Node> {
    snapshot.workloads.nodes.get(claim.node.as_ref()?)
}

/// Karpenter neither provisions nor disrupts while any NodeClaim, of any class, has no instance.
fn unlaunched(snapshot: &Snapshot) -> Option<Hold> {
    let is_stuck = |claim: &&Claim| {
        let is_slow = snapshot.now.duration_since(claim.created) > SLOW_LAUNCH;
        claim.stage == Stage::Pending && (is_slow || claim.obstacle.is_some())
    };
    let objects: Vec<_> = snapshot.claims.iter().filter(is_stuck).map(|claim| claim.name.clone()).collect();
    let hold =
        Hold::new(Reason::NodeClaimNotLaunched, "Karpenter disrupts nothing while NodeClaim", "", " cannot launch");
    (!objects.is_empty()).then_some(Hold { objects, ..hold })
}

fn pool_hold(name: &str, subject: &Subject) -> Option<Hold> {
    let Some(pool) = subject.snapshot.pools.get(name) else {
        return Some(Hold::new(Reason::NodePoolMissing, "NodePool", name, " does not exist"));
    };
    budget_hold(pool, subject.snapshot).or_else(|| no_capacity(pool, subject))
}

fn budget_hold(pool: &Pool, snapshot: &Snapshot) -> Option<Hold> {
    let Limit { nodes, budget } = limit(pool, snapshot)?;
    let hold =
        |reason, after: &str| Hold::new(reason, "the budget of NodePool", &pool.name, format!(" ({budget}) {after}"));
    if !budget.is_readable() {
        return Some(hold(Reason::BudgetInvalid, "is not valid cron to Karpenter, which then allows none"));
    }
    let closed = match budget::next_opening(pool.budgets(), snapshot.now) {
        Opening::At(time) if time <= snapshot.now => None,
        Opening::At(time) => Some(Hold { until: Some(time), ..hold(Reason::Budget, "allows none") }),
        Opening::Never => Some(hold(Reason::Budget, "allows none, and no window ever opens")),
        Opening::Unknown => Some(hold(Reason::Budget, "allows none")),
    };
    // Nodes that are on their way out use the budget too, but that is a rollout at its pace.
    let is_stuck = |claim: &&Claim| match claim.deleted_at {
        Some(_) => !own_holds(claim, snapshot).is_empty(),
        None => !is_leaving(claim, snapshot) && node(claim, snapshot).is_some_and(|node| !node.is_ready),
    };
    let stuck: Vec<_> = budgeted(pool, snapshot).filter(is_stuck).map(node_name).collect();
    let used_up = || hold(Reason::BudgetUsedUp, &format!("is used up by NotReady or draining {}", few(&stuck)));
    closed.or_else(|| (!stuck.is_empty() && stuck.len() >= nodes as usize).then(used_up))
}

/// Karpenter deletes such a NodeClaim at once, so all that is left is an Event that bears its generated name.
fn no_capacity(pool: &Pool, subject: &Subject) -> Option<Hold> {
    let snapshot = subject.snapshot;
    let is_ours = |event: &&Event| event.involved_object.name.rsplit_once('-').is_some_and(|(of, _)| of == pool.name);
    let event = recent(snapshot, "InsufficientCapacityError").filter(is_ours).max_by_key(|e| e.last_timestamp)?;
    let mut own = snapshot.claims.iter().filter(|claim| claim.pool.as_ref() == Some(&pool.name));
    if own.any(|claim| claim.stage >= Stage::Launched && Some(claim.created) >= event.last_timestamp) {
        return None;
    }
    let why = event.message.split_once(" event: ").map_or(event.message.as_str(), |(_, why)| why);
    let why = redact::message(why, subject.class.map(|class| &class.spec).as_slice());
    Some(Hold::new(
        Reason::InsufficientCapacity,
        "no capacity for NodePool",
        &pool.name,
        format!(": {}", text::clip(&why, 160)),
    ))
}

/// Only Karpenter's own simulation can tell, and it says so in an Event.
fn unschedulable(claim: &Claim, snapshot: &Snapshot) -> Option<Hold> {
    let events = recent(snapshot, "DisruptionBlocked").filter(|event| event.involved_object.name == claim.name);
    let (_, pods) = events.max_by_key(|event| event.last_timestamp)?.message.split_once("all pods would schedule, ")?;
    let (pod, errors) = pods.split_once(" => ")?;
    // There is an error for each NodePool, and most only say that the pod was never meant for that one.
    let is_telling = |error: &&str| !error.contains("incompatible requirements") && !error.contains("did not tolerate");
    let why = errors.split("; ").find(is_telling).unwrap_or(errors);
    Some(Hold::new(
        Reason::PodsUnschedulable,
        "no other node could take pod",
        pod,
        format!(": {}", text::clip(why.trim(), 160)),
    ))
}

fn recent<'a>(snapshot: &'a Snapshot, reason: &'a str) -> impl Iterator<Item = &'a Event> {
    let is_recent = |time| snapshot.now.duration_since(time) < EVENTS_LAST;
    snapshot.workloads.events.iter().filter(move |e| e.reason == reason && e.last_timestamp.is_some_and(is_recent))
}

/// What is wrong with the node itself, or runs on it.
fn own_holds(claim: &Claim, snapshot: &Snapshot) -> Vec<Hold> {
    let name = node_name(claim);
    let pods = snapshot.workloads.pod_blocks.get(name).into_iter().flatten().map(pod_hold);
    let grace = claim.termination_grace_period();
    match claim.deleted_at {
        // A drain waits for its pods until the grace period, if there is one, has passed.
        Some(deleted) => {
            let forced = grace.and_then(|grace| deleted.checked_add(grace).ok());
            let pods = pods.map(|Hold { reason, phrase: (before, after), objects, until }| {
                let phrase = (format!("draining, but {before}"), after);
                Hold { reason, phrase, objects, until: until.into_iter().chain(forced).min() }
            });
            let mut holds: Vec<_> = pods.collect();
            if holds.is_empty() && snapshot.now.duration_since(deleted) > SLOW_TERMINATION {
                holds.push(Hold::new(Reason::NodeTerminating, "node", name, " is still terminating after 15 minutes"));
            }
            holds
        }
        None if is_leaving(claim, snapshot) => Vec::new(),
        None if claim.stage != Stage::Initialized => {
            let after = " is not initialized, so Karpenter does not replace it";
            vec![Hold::new(Reason::NodeNotInitialized, "NodeClaim", &claim.name, after)]
        }
        // With a grace period, pods do not keep Karpenter from starting on a node.
        None => {
            let marked = node(claim, snapshot).is_some_and(|node| node.do_not_disrupt);
            let own =
                marked.then(|| Hold::new(Reason::NodeDoNotDisrupt, "karpenter.sh/do-not-disrupt is on node", name, ""));
            pods.filter(|_| grace.is_none()).chain(own).collect()
        }
    }
}

fn pod_hold(block: &PodBlock) -> Hold {
    match block {
        PodBlock::DoNotDisrupt { pod, until } => Hold {
            until: *until,
            ..Hold::new(Reason::PodDoNotDisrupt, "karpenter.sh/do-not-disrupt is on pod", pod, "")
        },
        PodBlock::Budget { name, healthy, required } => {
            let after = format!(" allows no eviction ({healthy} healthy, {required} required)");
            Hold::new(Reason::PodDisruptionBudget, "PodDisruptionBudget", name, after)
        }
        PodBlock::OverlappingBudgets { names } => {
            let after = " select the same pod, which then cannot be evicted";
            Hold {
                objects: names.clone(),
                ..Hold::new(Reason::OverlappingPodDisruptionBudgets, "PodDisruptionBudgets", "", after)
            }
        }
    }
}

fn node_name(claim: &Claim) -> &str {
    claim.node.as_deref().unwrap_or(&claim.name)
}
